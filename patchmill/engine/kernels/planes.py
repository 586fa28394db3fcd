"""Resample the planes of a batch under affine maps, in one call.

That is quicker than `warp` on each. A straight row passes through the interior of its source once,
and needs no test there. And the next plane can be fetched in order, not along slanted rows.
"""

from typing import Any

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import aligned_floats, item_size, load, prefetch, store
from patchmill.engine.kernels.simd import (
    ALL_LANES,
    LANES,
    Lanes,
    any_lane,
    floats,
    lane_bits,
    like,
    ramp,
    where,
)
from patchmill.engine.kernels.taps import (
    Limits,
    Taps,
    axis_limits,
    excess,
    interior,
    locate,
    locate_interior,
    tap_weights,
)
from patchmill.engine.kernels.warp import read_taps
from patchmill.utils.types import Array

Pair = tuple[Lanes, Lanes]
Line = tuple[Pair, Pair]
"""Where in the source a row starts, and its slope, along y and x."""

_CACHE_LINE = 64


@kernel
def warp_planes(
    sources: Array,
    out: Array,
    samples: Array,
    matrices: Array,
    borders: Array,
    fill: Any,
    taps: Taps,
    tiebreak: int | None,
) -> None:
    """Fill some `samples` of `out` from `sources`. Both are contiguous `(b, c, y, x)`.

    Each sample has its own matrix of shape `(3, 3)`. The rest is as in `warp`, for `(y, 1, x)`.
    """
    _, channels, height, width = out.shape
    step, plane = sources.shape[3], sources.shape[2] * sources.shape[3]
    limits = axis_limits(borders, 0, sources.shape[2], taps), axis_limits(borders, 2, step, taps)
    interiors = interior(limits[0], taps), interior(limits[1], taps)
    offsets = aligned_floats(width + LANES).view(np.int32)
    fractions = aligned_floats(2 * (width + LANES))
    # Of a source far larger than the output, most would be fetched in vain.
    fetched_per_row = -(-plane * channels // height) if plane <= 4 * height * width else 0
    for sample in samples:
        matrix = matrices[sample]
        slope = floats(matrix[0, 1]), floats(matrix[1, 1])
        for i in range(height):
            ahead = (sample + 1) * channels * plane + i * fetched_per_row
            for at in range(0, fetched_per_row, _CACHE_LINE // item_size(sources)):
                prefetch(sources, ahead + at)
            start = floats(matrix[0, 0] * i + matrix[0, 2]), floats(matrix[1, 0] * i + matrix[1, 2])
            line = start, slope
            first, stop = _interior_span(line, interiors, width)

            # A row is located first and then read: one loop would not fit the registers.
            for k in range(first, stop, LANES):
                y, x = _positions(line, k)
                top, down = locate_interior(y, taps)
                left, across = locate_interior(x, taps)
                store(offsets, k, top * step + left, LANES)
                if len(taps) > 1:
                    store(fractions, 2 * k, down, LANES)
                    store(fractions, 2 * k + LANES, across, LANES)

            for channel in range(sample * channels, (sample + 1) * channels):
                base, row = channel * plane, (channel * height + i) * width
                for k in range(first, stop, LANES):
                    shares = load(fractions, 2 * k), load(fractions, 2 * k + LANES)
                    found = _read(sources, base, load(offsets, k), shares, taps, tiebreak)
                    store(out, row + k, like(found, out), width - k)
                for count in range(0, width - (stop - first), LANES):
                    k = count if count < first else count + stop - first
                    positions = _positions(line, k)
                    value = _read_anywhere(
                        sources, base, positions, limits, like(fill, out), taps, tiebreak
                    )
                    store(out, row + k, value, width - k)


@inline
def _positions(line: Line, k: int) -> Pair:
    start, slope = line
    along = floats(ramp() + k)
    return start[0] + slope[0] * along, start[1] + slope[1] * along


@inline
def _interior_span(line: Line, interiors: tuple[Pair, Pair], width: int) -> tuple[int, int]:
    """From the first vector of a row that lies wholly in the interior to the end of the last."""
    first, stop = 0, -(-width // LANES) * LANES
    while first < stop and not _is_interior(_positions(line, first), interiors):
        first += LANES
    while first < stop and not _is_interior(_positions(line, stop - LANES), interiors):
        stop -= LANES
    return first, stop


@inline
def _is_interior(positions: Pair, interiors: tuple[Pair, Pair]) -> bool:
    signs = excess(positions[0], interiors[0]) & excess(positions[1], interiors[1])
    return bool(lane_bits(signs < 0) == ALL_LANES)


@inline
def _read(
    sources: Array, base: int, offsets: Lanes, fractions: Pair, taps: Taps, tiebreak: int | None
) -> Lanes:
    weights = tap_weights(fractions[0], taps), (floats(1),), tap_weights(fractions[1], taps)
    return read_taps(sources, base, offsets, (sources.shape[3], 0), weights, tiebreak)


@inline
def _read_anywhere(
    sources: Array,
    base: int,
    positions: Pair,
    limits: tuple[Limits, Limits],
    fill: Lanes,
    taps: Taps,
    tiebreak: int | None,
) -> Lanes:
    top, down, is_within_rows = locate(positions[0], limits[0], taps)
    left, across, is_within_columns = locate(positions[1], limits[1], taps)
    is_inside = is_within_rows & is_within_columns
    if not any_lane(is_inside):
        return fill
    found = _read(sources, base, top * sources.shape[3] + left, (down, across), taps, tiebreak)
    return where(is_inside, like(found, fill), fill)
