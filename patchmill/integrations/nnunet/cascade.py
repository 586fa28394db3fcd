"""The cascade's steps, which spoil the previous stage's masks among the image's channels."""

import functools
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage
from skimage import measure, morphology

from patchmill.transforms.intensity.base import InPlaceTransform
from patchmill.utils.seeds import below, uniform
from patchmill.utils.settings import NonNegativeRange, Probability
from patchmill.utils.types import Array, Shape

Operation = Literal["dilation", "erosion", "closing", "opening"]


class Reshaping(NamedTuple):
    """What happens to one mask, with the radius of the ball in voxels."""

    channel: int
    operation: Operation
    radius: float


@dataclass(repr=False)
class ReshapeMasks(InPlaceTransform[tuple[Reshaping, ...]]):
    """Dilate, erode, close or open masks in a random order. What one gains, the others lose."""

    channels: tuple[int, ...]
    operations: tuple[Operation, ...]
    radius: NonNegativeRange
    p_per_channel: Probability
    p_per_sample: Probability = 1
    data_key: str = "data"

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> tuple[Reshaping, ...]:
        reshapings = []
        for channel in _choose(rng, self.channels, self.p_per_channel):
            operation = self.operations[below(rng, len(self.operations))]
            reshapings.append(Reshaping(channel, operation, uniform(rng, self.radius)))
        return tuple(reshapings)

    def change_in_place(self, values: Array, parameters: tuple[Reshaping, ...]) -> None:
        for channel, operation, radius in parameters:
            before = after = values[channel] != 0
            ball = morphology.ball if before.ndim == 3 else morphology.disk
            for step in _STEPS[operation]:
                after = step(after, ball(radius))
            is_gained = after > before
            for other in self.channels:
                np.copyto(values[other], 0, where=is_gained)
            values[channel] = after


class Removal(NamedTuple):
    """A mask, a number from [0, 1) that picks its component, and the mask that gains that."""

    channel: int
    pick: float
    heir: int | None


@dataclass(repr=False)
class RemoveComponents(InPlaceTransform[tuple[Removal, ...]]):
    """Take a connected component from masks, of those under `largest_share` of the patch."""

    channels: tuple[int, ...]
    largest_share: float
    p_other_class: Probability
    p_per_channel: Probability
    p_per_sample: Probability = 1
    data_key: str = "data"

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> tuple[Removal, ...]:
        removals = []
        for channel in _choose(rng, self.channels, self.p_per_channel):
            others, heir = [other for other in self.channels if other != channel], None
            if others and rng.random() < self.p_other_class:
                heir = others[below(rng, len(others))]
            removals.append(Removal(channel, rng.random(), heir))
        return tuple(removals)

    def change_in_place(self, values: Array, parameters: tuple[Removal, ...]) -> None:
        for channel, pick, heir in parameters:
            mask = values[channel] != 0
            if not mask.any():
                continue
            (box,) = ndimage.find_objects(mask.view(np.uint8))
            components = measure.label(mask[box])
            sizes = np.bincount(components.ravel())[1:]
            small = 1 + np.flatnonzero(sizes < self.largest_share * mask.size)
            if len(small):
                removed = components == small[int(pick * len(small))]
                values[channel][box][removed] = 0
                if heir is not None:
                    values[heir][box][removed] = 1


def _choose(rng: np.random.Generator, channels: tuple[int, ...], chance: float) -> list[int]:
    return [channel for channel in rng.permutation(channels).tolist() if rng.random() < chance]


def _dilate(mask: Array, footprint: Array) -> Array:
    """Join shifted copies of the mask, eight voxels to a byte. Equal rows share their work."""
    padded = np.pad(mask, [((side - 1) // 2, side // 2) for side in footprint.shape])
    width = mask.shape[-1]
    shifted = [np.packbits(padded[..., x : x + width], -1) for x in range(footprint.shape[-1])]

    @functools.cache
    def widened(shifts: Shape) -> Array:
        return functools.reduce(np.bitwise_or, [shifted[x] for x in shifts])

    joined = np.zeros((*mask.shape[:-1], shifted[0].shape[-1]), np.uint8)
    for row in np.argwhere(footprint.any(axis=-1)):
        window = [slice(at, at + size) for at, size in zip(row, mask.shape, strict=False)]
        joined |= widened(tuple(np.flatnonzero(footprint[*row]).tolist()))[*window]
    return np.unpackbits(joined, -1, width).view(bool)


def _erode(mask: Array, footprint: Array) -> Array:
    return ~_dilate(~mask, footprint)


_STEPS = {
    "dilation": [_dilate],
    "erosion": [_erode],
    "closing": [_dilate, _erode],
    "opening": [_erode, _dilate],
}
