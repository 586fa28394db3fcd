"""Blank out boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from pydantic import FiniteFloat

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of
from patchmill.transforms.base import RandomTransform
from patchmill.transforms.occlusion.regions import random_box, scaled
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.regions import Region
from patchmill.utils.seeds import between, log_uniform, new_seed, uniform
from patchmill.utils.settings import (
    CountRange,
    Positive,
    PositiveRange,
    Probability,
    ShareRange,
    per_axis,
)
from patchmill.utils.types import Shape


class Erasure(NamedTuple):
    """A box, and the seed of its filling."""

    box: Region
    seed: int


@dataclass(repr=False)
class EraseTransform(RandomTransform[tuple[Erasure, ...]]):
    """Overwrite random boxes in each image: cutout, or random erasing.

    Parameters
    ----------
    count
        The range of the number of boxes.
    size
        The range of a box's sides, as one fraction of all the sample's sides. With `aspect`, it is
        a fraction of a slice's area, and the box reaches through all slices.
    aspect
        The range of height over width, sampled log-uniformly.
    fill
        A number, "uniform" for one value from [0, 1) per box, or "noise" for one per value.
    erase_targets
        Also set labels and weights to zero there.
    resolution
        The voxel spacing along each axis. A box's sides are then multiplied by the spacing along x
        over their own.

    Examples
    --------
    >>> cutout = EraseTransform(count=(1, 1), size=(0.5, 0.5), fill=7)
    >>> int((cutout(data=np.ones((1, 1, 8, 8)))["data"] == 7).sum())  # a box of 4 × 4
    16
    """

    count: CountRange = (1, 3)
    size: ShareRange = (0.05, 0.3)
    aspect: PositiveRange | None = None
    fill: FiniteFloat | Literal["uniform", "noise"] = 0
    erase_targets: bool = False
    resolution: tuple[Positive, ...] | None = None
    p_per_sample: Probability = 1
    data_key: str = "data"
    label_key: str | None = "seg"

    axis_order = SLICES_FIRST
    per_axis_settings = ("resolution",)

    def draw_batch(
        self, draft: Draft, rng: np.random.Generator
    ) -> Sequence[tuple[Erasure, ...] | None]:
        drawn: list[tuple[Erasure, ...] | None] = []
        for shape in self.shapes(draft):
            if rng.random() < self.p_per_sample:
                count = between(rng, self.count)
                drawn.append(tuple([self._random_erasure(rng, shape) for _ in range(count)]))
            else:
                drawn.append(None)
        return drawn

    def apply(self, draft: Draft, drawn: Sequence[tuple[Erasure, ...] | None]) -> None:
        shape = self.transposition.permute(draft.read(self.data_key).shape[2:])
        erased_kinds = ("image", "label", "weight") if self.erase_targets else ("image",)
        for key, kind in kinds_of(draft.batch, self.data_key, self.label_key).items():
            if kind not in erased_kinds:
                continue
            array = draft.writable(key, np.float32 if kind == "image" else None)
            array = self.transposition.view(array)
            for sample, erasures in zip(array, drawn, strict=True):
                for box, seed in erasures or ():
                    inside = sample[:, *scaled(box, shape, array)]
                    inside[...] = self._filling(seed, inside.shape) if kind == "image" else 0

    def _random_erasure(self, rng: np.random.Generator, shape: Shape) -> Erasure:
        size = uniform(rng, self.size)
        sides = [size * side for side in shape]
        if self.aspect is not None:
            area, aspect = size * shape[-2] * shape[-1], log_uniform(rng, self.aspect)
            sides = [*shape[:-2], math.sqrt(area * aspect), math.sqrt(area / aspect)]
        if self.resolution is not None:
            spacing = per_axis(self.resolution, len(shape), "resolution")
            sides = [side * spacing[-1] / own for side, own in zip(sides, spacing, strict=True)]
        return Erasure(random_box(rng, shape, sides), new_seed(rng))

    def _filling(self, seed: int, shape: Shape) -> object:
        if self.fill == "noise":
            return np.random.default_rng(seed).random(shape, np.float32)
        return seed / 2**53 if self.fill == "uniform" else self.fill
