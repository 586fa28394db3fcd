"""Damage to parts of an image."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchmill.engine import stencils
from patchmill.engine.kernels.noise import add_noise
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.engine.kernels.stripes import keep_stripes
from patchmill.transforms.intensity.base import InPlaceTransform
from patchmill.transforms.intensity.noise import Noise
from patchmill.transforms.occlusion.regions import random_box
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.regions import Region
from patchmill.utils.seeds import between, new_seed, uniform
from patchmill.utils.settings import (
    CountRange,
    NonNegative,
    NonNegativeRange,
    Probability,
    ShareRange,
)
from patchmill.utils.types import Array, Shape


class BlurredBox(NamedTuple):
    """A box, a factor of shrinking, and whether it is the box that suffers or all else."""

    box: Region
    factor: int
    is_inside: bool


@dataclass(repr=False)
class CutBlurTransform(InPlaceTransform[BlurredBox]):
    """Lower the resolution of a random box (CutBlur).

    Within each slice, the box is downsampled, and upsampled again by nearest neighbour.

    Parameters
    ----------
    size
        The range of the box's sides, as one fraction of all the sample's sides.
    down
        The range of the whole factor by which it is downsampled.
    inside
        If false, half of the samples keep only the box sharp instead.

    Examples
    --------
    >>> stripes = np.tile([0.0, 1.0], (1, 1, 16, 8))
    >>> blurred = CutBlurTransform((0.5, 0.5), (4, 4)).run({"data": stripes}, seed=0)["data"]
    >>> int((blurred != stripes).sum())  # a box of 8 × 8
    64
    """

    size: ShareRange = (0.2, 0.4)
    down: CountRange = (2, 8)
    inside: bool = True
    p_per_sample: Probability = 1
    data_key: str = "data"

    axis_order = SLICES_FIRST

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> BlurredBox:
        box = random_box(rng, shape, np.multiply(shape, uniform(rng, self.size)).tolist())
        return BlurredBox(box, between(rng, self.down), self.inside or rng.random() < 0.5)

    def change_in_place(self, values: Array, parameters: BlurredBox) -> None:
        box = values[:, *parameters.box]
        sharp = box.copy()
        source, target = (sharp, box) if parameters.is_inside else (values, values)
        shrinking, enlarging = [], []
        for side in source.shape[-2:]:
            small = max(side // parameters.factor, 1)
            shrinking.append(stencils.resizing(side, small, "linear", True))
            enlarging.append(stencils.resizing(small, side, "nearest"))
        target[...] = apply_stencils(apply_stencils(source, shrinking), enlarging)
        if not parameters.is_inside:
            box[...] = sharp


@dataclass(repr=False)
class CutNoiseTransform(InPlaceTransform[tuple[tuple[Region, Noise], ...]]):
    """Add Gaussian noise within random boxes, in one pattern for all channels.

    Parameters
    ----------
    count
        The range of the number of boxes.
    size
        The range of a box's sides, as one fraction of all the sample's sides.
    scale
        The range of the noise's standard deviation, as a fraction of each channel's maximum.
    white
        The most that counts as that maximum, so that a hot pixel does not set the noise.

    Examples
    --------
    >>> noisy = CutNoiseTransform((1, 1), (0.5, 0.5)).run({"data": np.ones((1, 1, 8, 8))}, seed=0)
    >>> int((noisy["data"] != 1).sum())  # a box of 4 × 4
    16
    """

    count: CountRange = (1, 3)
    size: ShareRange = (0.2, 0.4)
    scale: NonNegativeRange = (0.05, 0.1)
    p_per_sample: Probability = 1
    data_key: str = "data"
    white: NonNegative | None = None

    def draw(
        self, rng: np.random.Generator, channels: int, shape: Shape
    ) -> tuple[tuple[Region, Noise], ...]:
        sizes = [uniform(rng, self.size) for _ in range(between(rng, self.count))]
        boxes = [random_box(rng, shape, [size * side for side in shape]) for size in sizes]
        return tuple((box, Noise(uniform(rng, self.scale), new_seed(rng))) for box in boxes)

    def change_in_place(self, values: Array, parameters: tuple[tuple[Region, Noise], ...]) -> None:
        highest = values.max(axis=tuple(range(1, values.ndim)), keepdims=True)
        if self.white is not None:
            highest = np.minimum(highest, self.white)
        for box, (scale, seed) in parameters:
            noise = np.zeros(values[0][box].shape, np.float32)
            add_noise(noise.ravel(), noise.ravel(), 0.0, scale**2, 0.0, seed)
            values[:, *box] += np.abs(highest) * noise


class MissingLine(NamedTuple):
    """A line across a slice: where it meets two opposite edges, as shares, and its reach."""

    depth: int
    is_vertical: bool
    ends: tuple[float, float]
    reach: int


@dataclass(repr=False)
class MissingSectionsTransform(InPlaceTransform[tuple[MissingLine, ...]]):
    """Simulate torn sections: fill a band between two opposite edges with its slice's mean.

    A 2D image always gets one. A volume's slices do with probability 0.5, but never the two after
    one that did.

    Parameters
    ----------
    iterations
        The range of the number of times that a line is dilated to the band: its half-width in
        pixels.

    Examples
    --------
    >>> stripes = np.tile([0.0, 1.0], (1, 1, 32, 16))
    >>> torn = MissingSectionsTransform((2, 2)).run({"data": stripes}, seed=0)["data"]
    >>> np.unique(torn).tolist()
    [0.0, 0.5, 1.0]
    """

    iterations: CountRange = (10, 30)
    p_per_sample: Probability = 1
    data_key: str = "data"

    axis_order = SLICES_FIRST

    def draw(
        self, rng: np.random.Generator, channels: int, shape: Shape
    ) -> tuple[MissingLine, ...]:
        lines: list[MissingLine] = []
        for depth in range(shape[0] if len(shape) == 3 else 1):
            is_spared = lines and depth - lines[-1].depth <= 2
            if len(shape) == 2 or (not is_spared and rng.random() < 0.5):
                ends = rng.random(), rng.random()
                is_vertical = rng.random() < 0.5
                lines.append(MissingLine(depth, is_vertical, ends, between(rng, self.iterations)))
        return tuple(lines)

    def change_in_place(self, values: Array, parameters: tuple[MissingLine, ...]) -> None:
        for depth, is_vertical, ends, reach in parameters:
            planes = values[:, depth] if values.ndim == 4 else values
            planes = planes if is_vertical else planes.swapaxes(1, 2)
            height, width = planes.shape[1:]
            line = np.linspace(*ends, height, dtype=np.float32) * (width - 1)
            # Dilating n times reaches n pixels along whichever axis crosses the line more steeply.
            steepness = max(1, abs(ends[1] - ends[0]) * width / height)
            distances = np.abs(np.arange(width, dtype=np.float32) - line[:, None])
            is_missing = distances <= (reach + 0.5) * steepness
            np.copyto(planes, planes.mean(axis=(1, 2), keepdims=True), where=is_missing)


class MaskGrid(NamedTuple):
    """A grid's period and phase in pixels, its angle in radians, and the slices that it covers."""

    period: int
    phase: tuple[int, int]
    angle: float
    slices: slice


@dataclass(repr=False)
class GridMaskTransform(InPlaceTransform[MaskGrid]):
    """Keep a grid of stripes, and set the squares between them to zero (GridMask).

    Parameters
    ----------
    ratio
        The width of a stripe, as a fraction of the grid's period.
    d_range
        The range of the period, as a fraction of a slice's shorter side. In a volume it is also the
        range of the share of slices, in one run, that the grid covers.
    rotate
        The grid's largest rotation, as a fraction of 360°.
    invert
        Set the stripes to zero instead.

    Examples
    --------
    >>> grid = GridMaskTransform(ratio=0.5, d_range=(0.25, 0.25), rotate=0)
    >>> float(grid.run({"data": np.ones((1, 1, 32, 32))}, seed=0)["data"].mean())
    0.75
    """

    ratio: Probability = 0.6
    d_range: ShareRange = (0.4, 1)
    rotate: Probability = 1
    invert: bool = False
    p_per_sample: Probability = 1
    data_key: str = "data"

    axis_order = SLICES_FIRST

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> MaskGrid:
        period = max(round(uniform(rng, self.d_range) * min(shape[-2:])), 1)
        phase = between(rng, (1, period)), between(rng, (1, period))
        (slices,) = random_box(rng, shape[:1], [uniform(rng, self.d_range) * shape[0]])
        return MaskGrid(period, phase, uniform(rng, (0, 2 * math.pi * self.rotate)), slices)

    def change_in_place(self, values: Array, parameters: MaskGrid) -> None:
        period, phase, angle, slices = parameters
        covered = values[:, slices] if values.ndim == 4 else values[:, None]
        planes = covered.reshape(*covered.shape[:2], -1)
        share = math.ceil(self.ratio * period) / period
        keep_stripes(planes, values.shape[-1], period, phase, angle, share, self.invert)
