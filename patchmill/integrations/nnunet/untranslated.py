"""Run steps of batchgeneratorsv2 as nnU-Net's loader does."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from patchmill.engine.draft import Draft
from patchmill.transforms.base import Transform
from patchmill.utils.generators import seeded
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Array


@dataclass(repr=False)
class Untranslated(Transform):
    """Call a step on each sample's tensors, whose shapes and dtypes it may change.

    It may also make a list of the segmentation, or leave further keys for a later such step.
    """

    step: Any
    name: str
    """Of the step, or of the part of it that has no translation."""

    def process(self, draft: Draft, seed: Seed) -> None:
        images, seg = draft.writable("data"), draft.writable("seg")
        levels = draft.batch.get("seg_scales")
        results = draft.batch.get("further_keys", [{}] * len(images)).copy()
        with seeded(seed, self.step), torch.no_grad():
            for sample, image in enumerate(images):
                labels: Any = torch.from_numpy(seg[sample])
                if levels is not None:
                    labels = [torch.from_numpy(level[sample]) for level in levels]
                given = {"image": torch.from_numpy(image), "segmentation": labels}
                results[sample] = self.step(**given, **results[sample])

        draft.put(
            "data", _stack([result.pop("image").float() for result in results], images, draft)
        )
        labels = [result.pop("segmentation") for result in results]
        if isinstance(labels[0], list):
            by_level = zip(*labels, strict=True)
            draft.batch["seg_scales"] = [_stack(level, seg, draft) for level in by_level]
        else:
            draft.put("seg", _stack(labels, seg, draft))
            draft.batch.pop("seg_scales", None)
        draft.batch["further_keys"] = results


def _stack(tensors: Any, given: Array, draft: Draft) -> Array:
    """The samples as one array: the given one, if the step has at most changed it in place."""
    arrays = [tensor.numpy() for tensor in tensors]
    pairs = zip(arrays, given, strict=True)
    if all(new.__array_interface__ == old.__array_interface__ for new, old in pairs):
        return given
    return np.stack(arrays, out=draft.allocate((len(arrays), *arrays[0].shape), arrays[0].dtype))
