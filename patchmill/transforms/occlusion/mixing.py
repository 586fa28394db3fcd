"""Transforms that combine the samples of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.transforms.base import RandomTransform
from patchmill.transforms.occlusion.regions import editable_kinds, random_box, scaled
from patchmill.utils.regions import Region
from patchmill.utils.seeds import below, uniform
from patchmill.utils.settings import Positive, Probability, ShareRange


class Paste(NamedTuple):
    """Which box of which sample goes where."""

    partner: int
    source: Region
    box: Region


@dataclass(repr=False)
class CutMixTransform(RandomTransform[Paste]):
    """Paste a box from anywhere in another sample of the batch, with its labels and targets.

    `size` is one fraction of all sides. With `instances`, pasted ids are raised above the others.
    """

    size: ShareRange = (0.2, 0.4)
    instances: bool = False
    p_per_sample: Probability = 1
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Paste | None]:
        shapes = draft.shapes(self.data_key)
        drawn: list[Paste | None] = []
        if len(shapes) < 2:
            raise ValueError("CutMixTransform needs a batch of two samples or more")
        for sample, shape in enumerate(shapes):
            partner = (sample + 1 + below(rng, len(shapes) - 1)) % len(shapes)
            size = uniform(rng, self.size)
            boxes = (random_box(rng, shape, [size * side for side in shape]) for _ in range(2))
            drawn.append(Paste(partner, *boxes) if rng.random() < self.p_per_sample else None)
        return drawn

    def apply(self, draft: Draft, drawn: Sequence[Paste | None]) -> None:
        shape = draft.read(self.data_key).shape[2:]
        pastes = {sample: paste for sample, paste in enumerate(drawn) if paste}
        for key, kind in editable_kinds(draft, self.data_key, self.label_key).items():
            renumbers = self.instances and kind == "label"
            dtype = np.dtype(np.float32) if kind == "image" else draft.read(key).dtype
            array = draft.writable(key, np.promote_types(dtype, np.int32) if renumbers else dtype)
            pieces = [
                array[paste.partner][:, *scaled(paste.source, shape, array)].copy()
                for paste in pastes.values()
            ]
            for (sample, paste), piece in zip(pastes.items(), pieces, strict=True):
                if renumbers:
                    piece[piece > 0] += max(array[sample].max(), 0)
                array[sample][:, *scaled(paste.box, shape, array)] = piece


@dataclass(repr=False)
class MixupTransform(RandomTransform[float]):
    """Halve the batch: each pair of neighbours becomes λ · first + (1 − λ) · second.

    λ comes from Beta(`alpha`, `alpha`), labels become fractions, and an odd sample stays as it is.
    Of the keys in `per_sample_keys`, a pair keeps the first's entry.
    """

    alpha: Positive = 0.2
    per_sample_keys: tuple[str, ...] = ("pid",)
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[float | None]:
        pairs = len(draft.shapes(self.data_key)) // 2
        return [rng.beta(self.alpha, self.alpha) for _ in range(pairs)]

    def apply(self, draft: Draft, drawn: Sequence[float | None]) -> None:
        for key in editable_kinds(draft, self.data_key, self.label_key):
            array = draft.read(key)
            mixed = draft.allocate(array[::2].shape, np.dtype(np.float32))
            mixed[...] = array[::2]
            for first, second, share in zip(mixed, array[1::2], drawn, strict=False):
                if share is not None:
                    first += np.float32(1 - share) * (second.astype(np.float32) - first)
            draft.put(key, mixed)
        for key in self.per_sample_keys:
            if key in draft.batch:
                draft.batch[key] = draft.batch[key][::2]
