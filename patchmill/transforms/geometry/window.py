"""The part of a volume that a warp reads, and what happens at its borders."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.transforms.geometry.padding import PAD_MODES, copy_region, is_inside
from patchmill.transforms.geometry.plan import Sampling
from patchmill.transforms.kernels import spline
from patchmill.transforms.kernels.copy import copy, suits_kernels
from patchmill.transforms.kernels.simd import LANES
from patchmill.transforms.kernels.taps import MIRROR, NO_FOLD, WRAP
from patchmill.utils.regions import Region
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_MAX_OFFSET = 2**31 - 1

# How each mode folds positions back, and by how much its period exceeds the outermost centres.
_FOLDS = {
    "mirror": (MIRROR, 0),
    "reflect": (MIRROR, 1),
    "grid-mirror": (MIRROR, 1),
    "wrap": (WRAP, 0),
    "grid-wrap": (WRAP, 1),
}


class Window(NamedTuple):
    """Stored values, ready for a kernel, with their spatial axes in the order `axes`."""

    array: Array
    axes: list[int]
    corner: list[int]
    """The position of the first element in the volume, in the order `axes`."""
    borders: Array
    coding: Array | None


def open_window(
    volume: Volume,
    footprint: Sequence[tuple[float, float]],
    sampling: Sampling,
    dtype: np.dtype,
    *,
    plane_axis: int | None = None,
    column_axis: int | None = None,
) -> Window | None:
    """Fetch what reading the footprint needs, or return None if all results would be zero.

    The window of a stack of planes has `plane_axis` in the middle, and a 2D volume counts as one
    plane along axis 2. A `column_axis` comes last. Stored values are copied only if they have to
    be filtered, padded, converted or rearranged.
    """
    whole = Sampling()
    region = tuple(
        _span(*footprint[axis], size, whole if axis == plane_axis else sampling)
        for axis, size in enumerate(volume.shape)
    )
    edges = [(0, size) for size in volume.shape]
    inside = sampling.order < 3 and is_inside(region, volume)
    if (
        inside
        and plane_axis in (None, len(region))
        and _is_zero_beyond(footprint, volume, sampling)
    ):
        support = volume.support(region)
        if support is None:
            return None
        if support != region:
            region, edges = support, [(part.start, part.stop) for part in support]
            sampling = sampling._replace(mode="constant", fill=0.0)

    if inside:
        array, coding = _as_3d(volume.read(region)), volume.coding
        axes = _order_axes(array, plane_axis, column_axis)
        array = array.transpose(0, *[axis + 1 for axis in axes])
        if not _is_ready(array, sampling, column_axis is not None):
            staged = _allocate(array.shape, array.dtype if suits_kernels(array) else dtype)
            copy(array, staged)
            array = staged
    else:
        axes, coding = _order_axes(None, plane_axis, column_axis), None
        array = _read_padded(volume, region, sampling, dtype, axes)
        if sampling.order == 3:
            spline.prefilter(array, plane_axis is not None)

    corner = [region[axis].start if axis < len(region) else 0 for axis in axes]
    borders = [
        _border(*(edges[axis] if axis < len(region) else (0, 1)), start, sampling.mode)
        for axis, start in zip(axes, corner, strict=True)
    ]
    return Window(array, axes, corner, np.array(borders, np.float32), coding)


def _span(low: float, high: float, size: int, sampling: Sampling) -> slice:
    """The voxels along an axis that positions from `low` to `high` need, padding included."""
    order, mode = sampling.order, sampling.mode
    if mode in _FOLDS and (low < 0 or high > size - 1):
        is_mirror = _FOLDS[mode][0] == MIRROR
        low, high = (min(low, 2 * size - 2 - high), max(high, -low)) if is_mirror else (-1, size)
    if order == 3:
        overhang = spline.MARGIN if mode in ("nearest", "grid-constant") else int(mode in _FOLDS)
    else:
        overhang = int(mode in ("grid-constant", "grid-wrap"))
    first = min(max(math.floor(low), -overhang), size - 1 + overhang)
    last = min(max(math.ceil(high), -overhang), size - 1 + overhang)
    if order == 1 and first == last:
        first, last = (first - 1, last) if first > 0 else (first, last + 1)
    margin = spline.MARGIN + 1 if order == 3 else 0
    return slice(first - margin, last + 1 + margin)


def _is_zero_beyond(
    footprint: Sequence[tuple[float, float]], volume: Volume, sampling: Sampling
) -> bool:
    """Whether the borders cannot bring in anything but zeros."""
    return (sampling.mode == "constant" and sampling.fill == 0) or (
        sampling.fill == 0
        and all(
            0 <= low <= high <= n - 1
            for (low, high), n in zip(footprint, volume.shape, strict=True)
        )
    )


def _border(first: int, stop: int, corner: int, mode: str) -> tuple[float, ...]:
    """A row of the kernels' `borders` for an image from `first` to `stop`."""
    low, high = first - corner, stop - 1 - corner
    if mode == "constant":
        # float32's rounding must not push the outermost voxels of a half turn outside.
        tolerance = 2e-7 * (high + 4)
        return NO_FOLD, 0, 0, low - tolerance, high + tolerance
    fold, extra = _FOLDS.get(mode, (NO_FOLD, 0))
    length = high - low + extra
    return fold if length else NO_FOLD, low - extra / 2, length, -math.inf, math.inf


def _as_3d(array: Array) -> Array:
    return array if array.ndim == 4 else array[..., None]


def _order_axes(array: Array | None, plane_axis: int | None, column_axis: int | None) -> list[int]:
    """Order the axes as the kernel needs them, and otherwise as they lie in memory."""
    axes = [axis for axis in range(3) if axis not in (plane_axis, column_axis)]
    if array is not None:
        axes.sort(key=lambda axis: -abs(array.strides[axis + 1]))
    if plane_axis is not None:
        axes.insert(1, plane_axis)
    return axes if column_axis is None else [*axes, column_axis]


def _is_ready(array: Array, sampling: Sampling, by_columns: bool) -> bool:
    _, step0, step1, step2 = array.strides
    return (
        suits_kernels(array)
        and step2 == array.itemsize
        and min(step0, step1) >= 0
        and step0 * array.shape[1] + step1 * array.shape[2] < _MAX_OFFSET * array.itemsize
        and not (by_columns and sampling.order and array.shape[3] < LANES)
    )


def _allocate(shape: Sequence[int], dtype: np.dtype) -> Array:
    """A contiguous array, after whose end a kernel may read one more vector."""
    if math.prod(shape[1:]) > _MAX_OFFSET:
        raise ValueError(
            f"this warp reads a region of {' × '.join(map(str, shape[1:]))} voxels, over the limit "
            f"of {_MAX_OFFSET:,}: use a smaller patch or scale"
        )
    size = math.prod(shape)
    buffer = np.empty(size + LANES, dtype)
    buffer[size:] = 0
    return buffer[:size].reshape(shape)


def _read_padded(
    volume: Volume, region: Region, sampling: Sampling, dtype: np.dtype, axes: list[int]
) -> Array:
    sizes = [*(part.stop - part.start for part in region), 1]
    array = _allocate([volume.channel_count, *(sizes[axis] for axis in axes)], dtype)
    view = array.transpose(0, *[axes.index(axis) + 1 for axis in range(3)])
    # Where these two modes end, scipy continues the spline as a mirror image.
    pad_mode = "reflect" if sampling.mode in ("constant", "wrap") else PAD_MODES[sampling.mode]
    copy_region(volume, region, pad_mode, sampling.fill, view if len(region) == 3 else view[..., 0])
    return array
