"""Blind spots for self-supervised denoising (Krull et al., arXiv:1811.10980)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import declare
from patchmill.transforms.base import RandomTransform
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.seeds import new_seed
from patchmill.utils.types import Array

Manipulator = Literal[
    "uniform_withCP",
    "uniform_withoutCP",
    "mean",
    "median",
    "normal_withoutCP",
    "normal_additive",
    "normal_fitted",
    "identity",
]

_STRUCTURE_REACH = 4
_OFFSET_SIGMA = 4


@dataclass(repr=False)
class Noise2VoidTransform(RandomTransform[int]):
    """Hide a few pixels of each channel, and add `target` and `weight` to learn them from.

    One pixel is picked in each cell of a grid. `target` is the image as it was, and `weight` is 1
    at the picks. This has to be the last step.

    Parameters
    ----------
    percent
        The percentage of pixels to pick.
    manipulator
        How a pick is replaced from its window: by a random pixel, with or without the centre; by
        the mean or median of the others; by a pixel at a Gaussian offset; by itself plus noise; by
        a sample of the window's Gaussian; or not at all.
    radius
        That of the window, in pixels.
    structured
        Also overwrite four neighbours on either side along x with noise from (−2, 2).

    Examples
    --------
    >>> int(Noise2VoidTransform(percent=1)(data=np.ones((1, 1, 40, 40)))["weight"].sum())
    16
    """

    percent: Annotated[float, Field(gt=0, le=100)] = 0.198
    manipulator: Manipulator = "uniform_withCP"
    radius: Annotated[int, Field(ge=1, le=32)] = 5
    structured: bool = False
    data_key: str = "data"

    axis_order = SLICES_FIRST

    def cell_size(self, dim: int) -> int:
        """The side of the grid's cells."""
        return round(float((100 / self.percent) ** (1 / dim)))

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[int | None]:
        return [new_seed(rng) for _ in draft.shapes(self.data_key)]

    def apply(self, draft: Draft, drawn: Sequence[int | None]) -> None:
        data = draft.writable(self.data_key, np.float32)
        target, weight = (draft.allocate(data.shape, data.dtype) for _ in range(2))
        target[...] = data
        weight[...] = 0
        views = map(self.transposition.view, (data, target, weight))
        for seed, images, originals, masks in zip(drawn, *views, strict=True):
            if seed is None:
                continue
            rng = np.random.default_rng(seed)
            for image, original, mask in zip(images, originals, masks, strict=True):
                picks = self._pick(rng, image.shape)
                image[*picks.T] = self._replacements(rng, original, picks)
                mask[*picks.T] = 1
                if self.structured:
                    _overwrite_neighbours(rng, image, picks, mask)
        draft.put("target", target)
        draft.put("weight", weight)
        declare(draft.batch, target="continuous", weight="weight")

    def _pick(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        side = self.cell_size(len(shape))
        cells = np.indices([-(-size // side) for size in shape]).reshape(len(shape), -1).T * side
        # A pick beyond a cut-off cell is dropped, so that the edges are no denser than the rest.
        picks: Array = cells + rng.integers(np.minimum(side, shape), size=cells.shape)
        inside: Array = picks[(picks < shape).all(axis=1)]
        return inside

    def _replacements(self, rng: np.random.Generator, image: Array, picks: Array) -> Array:
        own: Array = image[*picks.T]
        if self.manipulator == "identity" or image.size == 1:
            return own
        if self.manipulator == "normal_additive":
            return rng.normal(own, self.radius)
        if self.manipulator == "uniform_withCP":
            starts = np.maximum(picks - self.radius, 0)
            stops = np.minimum(picks + self.radius + 1, image.shape)
            return np.asarray(image[*rng.integers(starts, stops).T])
        return self._from_windows(rng, image, picks)

    def _from_windows(self, rng: np.random.Generator, image: Array, picks: Array) -> Array:
        reach = 3 * _OFFSET_SIGMA if self.manipulator == "normal_withoutCP" else self.radius
        offsets = np.indices([2 * reach + 1] * image.ndim).reshape(image.ndim, -1).T - reach
        if self.manipulator != "normal_fitted":
            offsets = offsets[offsets.any(axis=1)]
        places = picks[:, None] + offsets
        exists = ((places >= 0) & (places < image.shape)).all(axis=2)
        indices = np.ravel_multi_index(tuple(places.T), image.shape, "clip").T
        windows = np.where(exists, image.take(indices), np.nan)

        if self.manipulator == "normal_fitted":
            return np.asarray(rng.normal(np.nanmean(windows, axis=1), np.nanstd(windows, axis=1)))
        if self.manipulator == "mean":
            return np.asarray(np.nanmean(windows, axis=1))
        if self.manipulator == "median":
            return np.asarray(np.nanmedian(windows, axis=1))
        weights = exists
        if self.manipulator == "normal_withoutCP":
            weights = exists * np.exp(-(offsets**2).sum(axis=1) / (2 * _OFFSET_SIGMA**2))
        totals = np.cumsum(weights, axis=1)
        chosen = (totals <= rng.random((len(picks), 1)) * totals[:, -1:]).sum(axis=1)
        return np.asarray(windows[np.arange(len(picks)), chosen])


def _overwrite_neighbours(
    rng: np.random.Generator, image: Array, picks: Array, marks: Array
) -> None:
    places = np.repeat(picks, 2 * _STRUCTURE_REACH + 1, axis=0)
    places[:, -1] += np.tile(np.arange(-_STRUCTURE_REACH, _STRUCTURE_REACH + 1), len(picks))
    places = places[(places[:, -1] >= 0) & (places[:, -1] < image.shape[-1])]
    places = places[marks[*places.T] == 0]
    image[*places.T] = rng.uniform(-2, 2, len(places))
