"""The part of a volume that a warp reads, and what happens at its borders."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.engine.cpu.padding import PAD_MODES, copy_region
from patchmill.engine.cpu.route import Route
from patchmill.engine.kernels import spline
from patchmill.engine.kernels.copy import copy, suits_kernels
from patchmill.engine.kernels.simd import LANES
from patchmill.engine.kernels.taps import MIRROR, NO_FOLD, WRAP
from patchmill.engine.plan import BorderMode, Order, Sampling
from patchmill.utils.regions import Region, whole
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

MAX_OFFSET = 2**31 - 1
"""Kernels count the elements of a channel in 32 bits."""

_WHOLE = Sampling()
# Positions in float32 are good to a ten-thousandth of a voxel up to here.
_LARGEST_WHOLE_SIDE = 1024

# How each mode folds positions back, and by how much its period exceeds the outermost centres.
_FOLDS = {
    "mirror": (MIRROR, 0),
    "reflect": (MIRROR, 1),
    "grid-mirror": (MIRROR, 1),
    "wrap": (WRAP, 0),
    "grid-wrap": (WRAP, 1),
}
# How many voxels of padding an order and a mode need where positions pass an edge.
_OVERHANGS = {
    (0, "grid-wrap"): 1,
    (1, "grid-wrap"): 1,
    (1, "grid-constant"): 1,
    (3, "nearest"): spline.MARGIN,
    (3, "grid-constant"): spline.MARGIN,
    **{(3, mode): 1 for mode in _FOLDS},
}


class Window(NamedTuple):
    """Stored values, ready for a kernel, with their spatial axes in the order `axes`."""

    array: Array
    axes: Shape
    corner: Shape
    """The position of the first element in the volume, in the order `axes`."""
    borders: Array
    rescaling: Array | None
    is_support: bool = False
    """Whether the volume is zero all around the window."""


class _Layout(NamedTuple):
    """How an array (c, n0, n1, n2) lies in memory."""

    shape: Shape
    strides: Shape
    itemsize: int
    suits_kernels: bool

    @classmethod
    def of(cls, array: Array) -> "_Layout":
        return cls(array.shape, array.strides, array.itemsize, suits_kernels(array))

    def is_ready(self, axes: Shape, sampling: Sampling, column: int | None) -> bool:
        """Whether a kernel can read it with its axes in this order."""
        sizes, steps = self.shape[1:], self.strides[1:]
        outer, middle, inner = axes
        if not self.suits_kernels or steps[inner] != self.itemsize:
            return False
        if steps[outer] < 0 or steps[middle] < 0:
            return False
        span = steps[outer] * sizes[outer] + steps[middle] * sizes[middle]
        blends_short_columns = column is not None and sampling.order > 0 and sizes[inner] < LANES
        return span < MAX_OFFSET * self.itemsize and not blends_short_columns


def open_window(volume: Volume, route: Route, sampling: Sampling, dtype: np.dtype) -> Window | None:
    """Fetch what a route reads, or return None if all results would be zero.

    The axis of a stack of planes comes in the middle, and that of columns last. Stored values are
    copied only if they have to be filtered, padded, converted or rearranged.
    """
    return _whole_window(volume, route, sampling) or _open_footprint(volume, route, sampling, dtype)


def is_whole_plane_ready(array: Array, sampling: Sampling) -> bool:
    """Whether the kernels for planes can read a whole `(c, y, x)` array as it is."""
    return _is_plane_ready(array.shape, array.strides, array.dtype, array.flags.aligned, sampling)


@functools.lru_cache(1024)
def _is_plane_ready(
    shape: Shape, strides: Shape, dtype: np.dtype, is_aligned: bool, sampling: Sampling
) -> bool:
    is_readable = is_aligned and suits_kernels(np.empty(0, dtype))
    layout = _Layout((*shape, 1), (*strides, 0), dtype.itemsize, is_readable)
    found = _arrange_whole(layout, sampling, 2, None)
    return found is not None and found[0] == (0, 2, 1)


def ready_plane(array: Array, dtype: np.dtype) -> Array:
    """A `(c, y, x)` array, or a copy if the kernels for planes cannot read it."""
    _, row_bytes, step = array.strides
    has_plain_rows = step == array.itemsize and 0 <= row_bytes * array.shape[1] < MAX_OFFSET
    return array if has_plain_rows and suits_kernels(array) else _staged(array, dtype)


@functools.lru_cache(4096)
def axis_borders(size: int, order: Order, mode: BorderMode) -> Array:
    """The kernels' `borders` for one axis of a whole array."""
    return np.array([_border(0, size, 0, Sampling(order, mode))], np.float32)


def _whole_window(volume: Volume, route: Route, sampling: Sampling) -> Window | None:
    """A whole array as it is, if a kernel can read it so. That spares finding a footprint."""
    if (array := volume.in_memory) is None:
        return None
    array = array if array.ndim == 4 else array[..., None]
    found = _arrange_whole(_Layout.of(array), sampling, route.plane_axis, route.column_axis)
    if found is None:
        return None
    axes, order, borders = found
    return Window(array.transpose(order), axes, (0, 0, 0), borders, volume.rescaling)


@functools.lru_cache(1024)
def _arrange_whole(
    layout: _Layout, sampling: Sampling, plane: int | None, column: int | None
) -> tuple[Shape, Shape, Array] | None:
    axes, sizes = _order_axes(layout.strides, plane, column), layout.shape[1:]
    if max(sizes) > _LARGEST_WHOLE_SIDE or (plane is not None and sizes[plane] > 1):
        return None
    for axis, size in enumerate(sizes):
        needs_padding = _span(-1, size, size, sampling) != slice(0, size)
        if needs_padding and axis != plane:
            return None
    if not layout.is_ready(axes, sampling, column):
        return None
    borders = np.array([_border(0, sizes[axis], 0, sampling) for axis in axes], np.float32)
    return axes, (0, *(axis + 1 for axis in axes)), borders


def _open_footprint(
    volume: Volume, route: Route, sampling: Sampling, dtype: np.dtype
) -> Window | None:
    spans, needs_padding = [], sampling.order == 3
    for axis, ((low, high), size) in enumerate(zip(route.footprint(), volume.shape, strict=True)):
        span = _span(low, high, size, _WHOLE if axis == route.plane_axis else sampling)
        if span.start < 0 or span.stop > size:
            needs_padding = True
        spans.append(span)
    region, extent = tuple(spans), whole(volume.shape)

    if needs_padding:
        axes = _order_axes(None, route.plane_axis, route.column_axis)
        array = _read_padded(volume, region, sampling, dtype, axes)
        if sampling.order == 3:
            spline.prefilter(array, route.plane_axis is not None)
        return _window(array, axes, region, extent, sampling, None)

    support = volume.support(region)
    is_support = support != region and _may_shrink(route, volume, sampling)
    if is_support:
        if support is None or _is_only_rim(support, region):
            return None
        region = extent = support
        sampling = sampling._replace(mode="constant")
    array, axes = _read_stored(volume, region, route, sampling, dtype)
    window = _window(array, axes, region, extent, sampling, volume.rescaling)
    return window._replace(is_support=True) if is_support else window


def _window(
    array: Array,
    axes: Shape,
    region: Region,
    extent: Region,
    sampling: Sampling,
    rescaling: Array | None,
) -> Window:
    """The window onto a `region` of an image that covers `extent`."""
    corner, borders = [], []
    for axis in axes:
        if axis < len(region):
            start, first, stop = region[axis].start, extent[axis].start, extent[axis].stop
        else:
            start, first, stop = 0, 0, 1
        corner.append(start)
        borders.append(_border(first, stop, start, sampling))
    return Window(array, axes, tuple(corner), np.array(borders, np.float32), rescaling)


def _read_stored(
    volume: Volume, region: Region, route: Route, sampling: Sampling, dtype: np.dtype
) -> tuple[Array, Shape]:
    """A region's stored values as a kernel can read them, and the order of their axes."""
    if volume.in_memory is None and _stays_in_outline(route, volume, sampling):
        array = volume.read_outlined(region, route.outline())
    else:
        array = volume.read(region)
    array = array if array.ndim == 4 else array[..., None]
    axes = _order_axes(array.strides, route.plane_axis, route.column_axis)
    is_ready = _Layout.of(array).is_ready(axes, sampling, route.column_axis)
    array = array.transpose(0, axes[0] + 1, axes[1] + 1, axes[2] + 1)
    return array if is_ready else _staged(array, dtype), axes


def _staged(array: Array, dtype: np.dtype) -> Array:
    """A contiguous copy, which is of `dtype` if kernels cannot read the array's own."""
    staged = _allocate(array.shape, array.dtype if suits_kernels(array) else dtype)
    copy(array, staged)
    return staged


def _span(low: float, high: float, size: int, sampling: Sampling) -> slice:
    """The voxels along an axis that positions from `low` to `high` need, padding included."""
    order, mode = sampling.order, sampling.mode
    if order < 3 and 0 <= low < high <= size - 1:
        return slice(math.floor(low), math.ceil(high) + 1)
    if mode in _FOLDS and (low < 0 or high > size - 1):
        if _FOLDS[mode][0] == MIRROR:
            low, high = min(low, 2 * size - 2 - high), max(high, -low)
        else:
            low, high = -1, size
    overhang = _OVERHANGS.get((order, mode), 0)
    first = min(max(math.floor(low), -overhang), size - 1 + overhang)
    last = min(max(math.ceil(high), -overhang), size - 1 + overhang)
    # Linear interpolation reads two voxels even where one has all the weight.
    if order == 1 and first == last:
        if first > 0:
            first -= 1
        else:
            last += 1
    margin = spline.MARGIN + 1 if order == 3 else 0
    return slice(first - margin, last + 1 + margin)


def _may_shrink(route: Route, volume: Volume, sampling: Sampling) -> bool:
    """Whether to read only the volume's support: the borders must bring in nothing but zeros."""
    if sampling.fill != 0 or route.plane_axis not in (None, len(volume.shape)):
        return False
    return _stays_in_outline(route, volume, sampling)


def _is_only_rim(support: Region, region: Region) -> bool:
    """Such a support is all zeros, and too thin for a kernel to interpolate in."""
    pairs = zip(support, region, strict=True)
    return any(part.stop - part.start == 1 < all_.stop - all_.start for part, all_ in pairs)


def _stays_in_outline(route: Route, volume: Volume, sampling: Sampling) -> bool:
    """Whether no position beyond the volume is folded or clamped to somewhere else in it."""
    return sampling.mode == "constant" or all(route.plan.inside_along(volume.shape))


def _border(first: int, stop: int, corner: int, sampling: Sampling) -> tuple[float, ...]:
    """A row of the kernels' `borders` for an image from `first` to `stop`."""
    low, high = first - corner, stop - 1 - corner
    mode = sampling.mode
    if mode == "grid-constant" and sampling.order == 0:
        return NO_FOLD, 0, 0, low - 0.5, high + 0.5 - 2e-7 * (high + 4)
    if mode == "constant":
        # float32's rounding must not push the outermost voxels of a 180° rotation outside.
        tolerance = 2e-7 * (high + 4)
        return NO_FOLD, 0, 0, low - tolerance, high + tolerance
    fold, extra = _FOLDS.get(mode, (NO_FOLD, 0))
    length = high - low + extra
    return fold if length else NO_FOLD, low - extra / 2, length, -math.inf, math.inf


@functools.lru_cache(256)
def _order_axes(strides: Shape | None, plane: int | None, column: int | None) -> Shape:
    """Order the axes as the kernel needs them, and otherwise as they lie in memory."""
    axes = [axis for axis in (0, 1, 2) if axis != plane and axis != column]
    if strides is not None:
        axes.sort(key=lambda axis: -abs(strides[axis + 1]))
    if plane is not None:
        return axes[0], plane, axes[1]
    return tuple(axes) if column is None else (*axes, column)


def _allocate(shape: Sequence[int], dtype: np.dtype) -> Array:
    """A contiguous array, after whose end a kernel may read one more vector."""
    if math.prod(shape[1:]) > MAX_OFFSET:
        raise ValueError(
            f"this warp reads a region of {' × '.join(map(str, shape[1:]))} voxels, over the limit "
            f"of {MAX_OFFSET:,}: use a smaller patch or scale"
        )
    size = math.prod(shape)
    buffer = np.empty(size + LANES, dtype)
    buffer[size:] = 0
    return buffer[:size].reshape(shape)


def _read_padded(
    volume: Volume, region: Region, sampling: Sampling, dtype: np.dtype, axes: Shape
) -> Array:
    sizes = [*(part.stop - part.start for part in region), 1]
    array = _allocate([volume.channel_count, *(sizes[axis] for axis in axes)], dtype)
    view = array.transpose(0, *[axes.index(axis) + 1 for axis in range(3)])
    # Where these two modes end, scipy continues the spline as a mirror image.
    pad_mode = "reflect" if sampling.mode in ("constant", "wrap") else PAD_MODES[sampling.mode]
    copy_region(volume, region, pad_mode, sampling.fill, view if len(region) == 3 else view[..., 0])
    return array
