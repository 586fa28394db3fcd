"""From a coordinate to the voxels that it reads ("taps") and their weights, along one axis.

A kernel learns its order of interpolation from the length of a tuple, `taps`: 1 for nearest
neighbour, 2 for linear, 4 for cubic. Lengths are known when compiling, so loops over them unroll.
"""

from typing import Any

import numpy as np
from numba import types

from patchmill.engine.kernels.functions import absolute
from patchmill.engine.kernels.jit import by_types, inline
from patchmill.engine.kernels.simd import Lanes, floats, floor, integers, like, reinterpret, where
from patchmill.utils.types import Array

Taps = tuple[int, ...]
Limits = tuple[Any, ...]

NO_FOLD, WRAP, MIRROR = range(3)


@inline
def axis_limits(borders: Array, axis: int, size: int, taps: Taps) -> Limits:
    """Unpack an axis's row of `borders` for `locate`.

    A row holds how coordinates fold back into the image (`NO_FOLD`, `WRAP` or `MIRROR`), where
    the image starts and its length for that purpose, and the range beyond which the fill applies.
    """
    first = 1 if len(taps) == 4 else 0
    return (
        borders[axis, 0],
        borders[axis, 1],
        borders[axis, 2],
        borders[axis, 3],
        borders[axis, 4],
        np.float32(first),
        np.float32(size - 1 - first),
        np.float32(size - len(taps) + first),
    )


@inline
def locate(position: Lanes, limits: Limits, taps: Taps) -> tuple[Lanes, Lanes, Lanes]:
    """Return the first tap, the position's fraction, and which lanes are inside the image.

    The taps are within the array for any position at all, so reading them is always safe.
    """
    fold, start, length, inside_from, inside_to, lowest, highest, last_cell = limits
    if fold != NO_FOLD:
        period = length * fold
        phase = position - start
        phase -= floor(phase / period) * period
        folded = start + where(phase > length, period - phase, phase)
        position = where((position < start) | (position > start + length), folded, position)
    inside = (position >= inside_from) & (position <= inside_to)
    position = where(position > lowest, position, lowest)
    position = where(position < highest, position, highest)
    cell = floor(position + 0.5 if len(taps) == 1 else position)
    cell = where(cell < last_cell, cell, last_cell)
    return integers(cell - lowest), position - cell, inside


@inline
def interior(limits: Limits, taps: Taps) -> tuple[Lanes, Lanes]:
    """The middle and the radius of the positions that `locate` does not fold, clamp or fill."""
    fold, start, length, inside_from, inside_to, lowest, highest, _ = limits
    low, high = max(lowest, inside_from), min(highest, inside_to)
    if fold != NO_FOLD:
        low, high = max(low, start), min(high, start + length)
    rounding = 1e-6 * high
    return floats((low + high) / 2), floats(max((high - low) / 2 - rounding, 0))


@inline
def excess(position: Lanes, interior: tuple[Lanes, Lanes]) -> Lanes:
    """Integers that are negative just where a position is in the `interior`, so never for NaN.

    Magnitudes are ordered as their bits are, and signs are cheaper to combine than masks.
    """
    middle, radius = interior
    return reinterpret(absolute(position - middle)) - reinterpret(radius)


@inline
def locate_interior(position: Lanes, taps: Taps) -> tuple[Lanes, Lanes]:
    """The first tap and the fraction of positions in the `interior`."""
    cell = floor(position + 0.5 if len(taps) == 1 else position)
    return integers(cell) - (1 if len(taps) == 4 else 0), position - cell


@inline
def source_distance(matrix: Array, steps: tuple[int, int], rows: int, lanes: int) -> int:
    """About how many source elements lie between voxels `rows` apart in n0 and `lanes` in n2."""
    distance = round(matrix[0, 0] * rows + matrix[0, 2] * lanes) * steps[0]
    distance += round(matrix[1, 0] * rows + matrix[1, 2] * lanes) * steps[1]
    return int(distance + round(matrix[2, 0] * rows + matrix[2, 2] * lanes))


@inline
def cubic_weights(fraction: Lanes) -> tuple[Lanes, ...]:
    """The cubic B-spline's weights, for lanes or for one number."""
    rest = 1 - fraction
    return (
        rest * rest * rest * (1 / 6),
        fraction * fraction * (fraction * 0.5 - 1) + 2 / 3,
        rest * rest * (rest * 0.5 - 1) + 2 / 3,
        fraction * fraction * fraction * (1 / 6),
    )


def tap_weights(fraction: Lanes, taps: Taps) -> tuple[Lanes, ...]:
    """The B-spline weight of each tap."""
    raise NotImplementedError("only kernels can call this")


@by_types(tap_weights)
def _tap_weights(fraction: Any, taps: Any) -> Any:
    def nearest(fraction: Any, taps: Any) -> Any:
        return (floats(1),)

    def linear(fraction: Any, taps: Any) -> Any:
        return 1 - fraction, fraction

    def cubic(fraction: Any, taps: Any) -> Any:
        return cubic_weights(fraction)

    return {0: nearest, 1: nearest, 2: linear, 4: cubic}[len(taps)]


def decode(value: Lanes, rescaling: Array | None, channel: int, out: Array) -> Lanes:
    """Convert to the dtype of `out`, through the channel's (scale, offset) if there are any."""
    raise NotImplementedError("only kernels can call this")


@by_types(decode)
def _decode(value: Any, rescaling: Any, channel: Any, out: Any) -> Any:
    def plain(value: Any, rescaling: Any, channel: Any, out: Any) -> Any:
        return like(value, out)

    def scaled(value: Any, rescaling: Any, channel: Any, out: Any) -> Any:
        return floats(value) * rescaling[channel, 0] + rescaling[channel, 1]

    return plain if rescaling == types.none else scaled
