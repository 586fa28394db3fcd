"""Loss of sharpness."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from patchmill.engine import stencils
from patchmill.engine.cpu.render import render
from patchmill.engine.kernels import planar
from patchmill.engine.kernels.median import median_of_squares
from patchmill.engine.kernels.pointwise import rescale, statistics
from patchmill.engine.kernels.separable import Stencil, apply_stencils
from patchmill.engine.plan import Order, Plan, Resampling, Sampling
from patchmill.transforms.base import as_tuples
from patchmill.transforms.intensity.base import (
    ChannelTransform,
    IntensityTransform,
    VectorisedChannels,
)
from patchmill.transforms.transposition import SLICES_FIRST, AxisOrder
from patchmill.utils.seeds import between, uniform, uniforms
from patchmill.utils.settings import Axes, Natural, Ordered, Plain, Probability, per_axis
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_Sigma = Annotated[float, Field(ge=0, le=1000)]
_Side = Annotated[int, Field(ge=1, le=31)]
_Length = Annotated[int, Field(ge=1, le=1001)]
_Zoom = Annotated[float, Field(gt=0, le=4)]
_ZoomRange = Annotated[tuple[_Zoom, _Zoom], Ordered, Plain]

Sigmas = tuple[float, ...]


@dataclass(repr=False)
class GaussianBlurTransform(VectorisedChannels[Sigmas], ChannelTransform[Sigmas]):
    """Blur with a Gaussian filter of random width.

    Parameters
    ----------
    blur_sigma
        The range of the Gaussian's standard deviation, in voxels, or one value.
    different_sigma_per_channel
        Whether each channel gets its own sigma.
    different_sigma_per_axis
        Whether each axis may get its own sigma.
    p_isotropic
        With `different_sigma_per_axis`, the probability that the axes share one all the same.
    axes
        The spatial axes to blur along. 2D images ignore axis 2.

    Examples
    --------
    >>> point = np.zeros((1, 1, 9, 9), np.float32)
    >>> point[..., 4, 4] = 1
    >>> blurred = GaussianBlurTransform(1, axes=(1,))(data=point)["data"]
    >>> print(blurred[0, 0, 4, 2:7].round(2))
    [0.05 0.24 0.4  0.24 0.05]
    """

    blur_sigma: _Sigma | Annotated[tuple[_Sigma, _Sigma], Ordered, Plain] = (1, 5)
    different_sigma_per_channel: bool = True
    different_sigma_per_axis: bool = False
    p_isotropic: Probability = 0
    p_per_channel: Probability = 1
    p_per_sample: Probability = 1
    data_key: str = "data"
    _: KW_ONLY
    axes: Axes = (0, 1, 2)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.per_channel = self.different_sigma_per_channel

    def draw_values(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[Sigmas]:
        count, dim = len(shapes), len(shapes[0])
        sigmas = uniforms(rng, per_axis(self.blur_sigma, 2, "blur_sigma"), (count, dim))
        if self.different_sigma_per_axis:
            is_isotropic = rng.random((count, 1)) < self.p_isotropic
            sigmas = np.where(is_isotropic, sigmas[:, :1], sigmas)
        else:
            sigmas = sigmas[:, :1]
        is_blurred = [axis in self.axes for axis in range(dim)]
        return as_tuples(np.where(is_blurred, sigmas, 0.0))

    def change_channel(self, source: Array, out: Array, value: Sigmas, channel: int) -> None:
        apply_stencils(source, list(map(stencils.gaussian, source.shape, value)), out)


@dataclass(repr=False)
class SimulateLowResolutionTransform(ChannelTransform[Shape]):
    """Downsample by a random factor, and upsample to the old shape.

    Parameters
    ----------
    zoom_range
        The range of the low resolution over the image's, or one such range for each axis.
    channels
        The channels that may be changed. None stands for all.
    order_downsample, order_upsample
        The interpolation: 0 is nearest neighbour, 1 linear and 3 a cubic B-spline.
    ignore_axes
        The spatial axes that keep their resolution, such as that of thick slices.
    axis_order
        The order, such as "zyx", in which `ignore_axes` and the ranges count axes, whatever a
        batch's `axes` are. With None they count the array's axes.

    Examples
    --------
    >>> ramp = np.arange(6, dtype=np.float32).reshape(1, 1, 1, 6)
    >>> print(SimulateLowResolutionTransform((0.5, 0.5))(data=ramp)["data"][0, 0, 0])
    [0.5 0.5 2.5 2.5 4.5 4.5]
    """

    zoom_range: Annotated[_ZoomRange | tuple[_ZoomRange, ...], Plain] = (0.5, 1)
    per_channel: bool = False
    p_per_channel: Probability = 1
    channels: Annotated[tuple[Natural, ...], Plain] | None = None
    order_downsample: Order = 1
    order_upsample: Order = 0
    data_key: str = "data"
    p_per_sample: Probability = 1
    ignore_axes: Axes | None = None
    _: KW_ONLY
    axis_order: AxisOrder | None = None

    def draw(
        self, rng: np.random.Generator, channels: int, shape: Shape
    ) -> tuple[Shape | None, ...] | None:
        if max(self.channels or [0]) >= channels:
            raise ValueError(
                f"channels={self.channels} names a channel beyond the {channels} there are"
            )
        sizes = super().draw(rng, channels, shape)
        if sizes is None or self.channels is None:
            return sizes
        return tuple(size if c in self.channels else None for c, size in enumerate(sizes))

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Shape:
        if isinstance(self.zoom_range[0], tuple):
            ranges = per_axis(self.zoom_range, len(shape), "zoom_range")
            zooms = [uniform(rng, bounds) for bounds in ranges]
        else:
            zooms = [uniform(rng, per_axis(self.zoom_range, 2, "zoom_range"))] * len(shape)
        sides = list(shape)
        for axis, zoom in enumerate(zooms):
            if axis not in (self.ignore_axes or ()):
                sides[axis] = max(1, round(shape[axis] * zoom))
        return tuple(sides)

    def change_channel(self, source: Array, out: Array, value: Shape, channel: int) -> None:
        orders = self.order_downsample, self.order_upsample
        if max(orders) < 3:
            sizes = zip(source.shape, value, strict=True)
            apply_stencils(source, [_down_and_up(*pair, *orders) for pair in sizes], out)
            return
        small = np.empty(value, np.float32)
        _resize(source, small, self.order_downsample)
        _resize(small, out, self.order_upsample)


@dataclass(repr=False)
class MedianBlurTransform(IntensityTransform[int]):
    """Apply a median filter over a square, within each slice.

    Parameters
    ----------
    kernel
        The range of the square's side, in pixels. Its odd numbers are equally likely.

    Examples
    --------
    >>> speck = np.zeros((1, 1, 5, 5), np.float32)
    >>> speck[..., 2, 2] = 1
    >>> float(MedianBlurTransform((3, 3))(data=speck)["data"].max())
    0.0
    """

    kernel: Annotated[tuple[_Side, _Side], Ordered] = (3, 7)
    p_per_sample: Probability = 1
    data_key: str = "data"

    axis_order = SLICES_FIRST

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> int:
        low, high = self.kernel
        return 2 * between(rng, (low // 2, max(low, high - 1) // 2)) + 1

    def change(self, source: Array, out: Array, parameters: int, first_channel: int) -> None:
        median_of_squares(source, parameters, out)


class Streak(NamedTuple):
    """A line's length and angle, and the weight at its start, which slopes to 1 minus that."""

    length: int
    angle: float
    slope: float


@dataclass(repr=False)
class MotionBlurTransform(IntensityTransform[Streak]):
    """Blur along a centred line of any angle, within each slice.

    Parameters
    ----------
    kernel
        The range of the line's length, in pixels. An even length is raised by 1.

    Examples
    --------
    >>> point = np.zeros((1, 1, 21, 21), np.float32)
    >>> point[..., 10, 10] = 1
    >>> streak = MotionBlurTransform((9, 9)).run({"data": point}, seed=0)["data"]
    >>> bool(streak.max() < 0.5), round(float(streak.sum()), 3)
    (True, 1.0)
    """

    kernel: Annotated[tuple[_Length, _Length], Ordered] = (8, 12)
    p_per_sample: Probability = 1
    data_key: str = "data"

    axis_order = SLICES_FIRST

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> Streak:
        return Streak(between(rng, self.kernel) | 1, uniform(rng, (0, 2 * math.pi)), rng.random())

    def change(self, source: Array, out: Array, parameters: Streak, first_channel: int) -> None:
        length, angle, slope = parameters
        offsets = np.outer([math.sin(angle), math.cos(angle)], np.arange(length) - length // 2)
        pixels = np.rint(offsets).astype(int) + length // 2
        weights = np.linspace(slope, 1 - slope, length) if length > 1 else 1
        line = np.zeros((length, length))
        np.add.at(line, tuple(pixels), weights)
        out[...] = planar.correlate(source, line / line.sum())


def _resizing(size: int, new_size: int, order: Order) -> Stencil | None:
    return stencils.resizing(size, new_size, "linear" if order else "nearest")


@functools.lru_cache(1024)
def _down_and_up(size: int, small: int, down: Order, up: Order) -> Stencil | None:
    shrinking, enlarging = _resizing(size, small, down), _resizing(small, size, up)
    return shrinking.then(enlarging) if shrinking and enlarging else None


def _resize(source: Array, out: Array, order: Order) -> None:
    if order < 3:
        sizes = zip(source.shape, out.shape, strict=True)
        apply_stencils(source, [_resizing(*pair, order) for pair in sizes], out)
        return
    plan = Plan.resize(source.shape, out.shape, Resampling())
    render(Volume(source[None]), plan, Sampling(3, "nearest"), out[None])
    rescale(out.ravel(), out.ravel(), 1.0, 0.0, *statistics(source.ravel())[:2])
