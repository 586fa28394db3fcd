"""Derive what a loss needs from a binary mask."""

from dataclasses import dataclass

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import declare
from patchmill.transforms.base import Transform
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import NonNegative, Probability


@dataclass(repr=False)
class LossWeightTransform(Transform):
    """Set `weight` to `foreground` where `seg` exceeds 0.5, and else to `background`.

    Where the batch has a weight of 0 already, as on padding, it becomes `padding`. Ignored
    pixels get 0.

    Parameters
    ----------
    foreground, background, padding
        The weight of each kind of pixel.

    Examples
    --------
    >>> LossWeightTransform(foreground=3)(seg=np.array([[[[0, 1]]]]))["weight"].tolist()
    [[[[1.0, 3.0]]]]
    """

    foreground: NonNegative = 1
    background: NonNegative = 1
    padding: NonNegative = 0

    def process(self, draft: Draft, seed: Seed) -> None:
        seg = draft.read("seg")
        weight = draft.allocate(seg.shape, np.dtype(np.float32))
        weight[...] = self.background
        if self.foreground != self.background:
            np.copyto(weight, self.foreground, where=seg > 0.5)
        if "weight" in draft.batch:
            np.copyto(weight, self.padding, where=draft.read("weight") == 0)
        if seg.dtype.kind in "if" and seg.min() < 0:
            weight[seg < 0] = 0
        draft.put("weight", weight)
        declare(draft.batch, weight="weight")


@dataclass(repr=False)
class IgnoreTinyMasksTransform(Transform):
    """Multiply `weight` by 1 − `seg` in samples whose mask covers at most `coverage`.

    Every label over 0 counts as 1, and −1 as 0.

    Parameters
    ----------
    coverage
        A share of the sample's pixels.

    Examples
    --------
    >>> seg = np.array([[[[0, 0, 0, 1]]]])
    >>> IgnoreTinyMasksTransform(0.25)(seg=seg, weight=np.ones(seg.shape))["weight"].tolist()
    [[[[1.0, 1.0, 1.0, 0.0]]]]
    """

    coverage: Probability = 0.01

    def process(self, draft: Draft, seed: Seed) -> None:
        masks, weights = draft.read("seg"), draft.writable("weight", np.float32)
        for mask, weight in zip(masks, weights, strict=True):
            foreground = mask.clip(0, 1)
            if foreground.mean() <= self.coverage:
                weight *= 1 - foreground


@dataclass(repr=False)
class BinaryTargetsTransform(Transform):
    """Add `label`, whether a mask has any foreground, and `target`, mask and weight as channels.

    With both, `output_final` and `output_pixel` are that target, and `output_image` the label.

    Parameters
    ----------
    label
        Whether to add `label`.
    pack
        Whether to add `target`.

    Examples
    --------
    >>> BinaryTargetsTransform()(seg=np.array([[[[0, 0]]], [[[0, 1]]]]))["label"].tolist()
    [0, 1]
    """

    label: bool = True
    pack: bool = False

    def process(self, draft: Draft, seed: Seed) -> None:
        seg, batch = draft.read("seg"), draft.batch
        if self.label:
            batch["label"] = (seg.reshape(len(seg), -1) > 0).any(axis=1).astype(np.int64)
        if self.pack:
            batch["target"] = np.concatenate([seg, draft.read("weight")], axis=1, dtype=np.float32)
        if self.label and self.pack:
            batch |= dict.fromkeys(("output_final", "output_pixel"), batch["target"])
            batch["output_image"] = batch["label"]
