"""Resample planes, one at a time or a whole batch of them.

That is quicker than `warp`. A row passes through the interior of its source once, and needs no
test there. And the next plane of a batch can be fetched in order, not along slanted rows.
"""

from typing import Any

import numpy as np

from patchmill.engine.kernels.fields import DenseField, FieldRow, displacement, field_row
from patchmill.engine.kernels.functions import absolute
from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import aligned_floats, item_size, load, prefetch, store, stride
from patchmill.engine.kernels.simd import (
    ALL_LANES,
    LANES,
    Lanes,
    any_lane,
    floats,
    integers,
    lane_bits,
    lane_of,
    like,
    ramp,
    reinterpret,
    where,
)
from patchmill.engine.kernels.taps import (
    Limits,
    Taps,
    axis_limits,
    decode,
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
Box = tuple[Pair, Pair]
"""The middle and the radius of some positions, along y and x."""

_CACHE_LINE = 64
# What float32 may add to a displacement, as a share of it.
_ROUNDING = 1e-5


@kernel
def warp_planes(
    sources: Array,
    out: Array,
    samples: Array,
    matrices: Array,
    no_field: DenseField,
    borders: tuple[Array, Array],
    fill: Any,
    taps: Taps,
    tiebreak: int | None,
) -> None:
    """`warp_plane` for some `samples` of contiguous batches `(b, c, y, x)`, each by its matrix."""
    # Of a source far larger than the output, most would be fetched in vain.
    following = sources[0].size if sources[0].size <= 4 * out[0].size else 0
    for sample in samples:
        source, target, matrix = sources[sample], out[sample], matrices[sample]
        warp_plane(
            source, target, matrix, no_field, (), borders, fill, None, taps, tiebreak, following
        )


@kernel
def warp_plane(
    source: Array,
    out: Array,
    matrix: Array,
    field: DenseField,
    may_bend: tuple[int, ...],
    borders: tuple[Array, Array],
    fill: Any,
    rescaling: Array | None,
    taps: Taps,
    tiebreak: int | None,
    following: int,
) -> None:
    """Fill a contiguous `out` from a `source` with contiguous rows. Both are `(c, y, x)`.

    `matrix` is `(3, 3)`, and `borders` has a table of one row for each axis. The rest is as in
    `warp`, for `(y, 1, x)`. Meanwhile, `following` elements beyond the source are fetched.
    An empty `may_bend` leaves the field out when compiling, which frees registers.
    """
    channels, height, width = out.shape
    limits = (
        axis_limits(borders[0], 0, source.shape[1], taps),
        axis_limits(borders[1], 0, source.shape[2], taps),
    )
    reach_y, reach_x = _reach(field[0], 0), _reach(field[0], 2)
    core = _core(limits[0], reach_y, taps), _core(limits[1], reach_x, taps)
    halo_y, halo_x = _halo(limits[0], reach_y), _halo(limits[1], reach_x)
    per_y, per_x = 1 / matrix[0, 1], 1 / matrix[1, 1]
    offsets = aligned_floats(width + LANES).view(np.int32)
    fractions = aligned_floats(2 * (width + LANES))
    step, filled = stride(source, 1), like(fill, out)
    slope = floats(matrix[0, 1]), floats(matrix[1, 1])
    fetched_per_row = -(-following // height)
    for i in range(height):
        for at in range(0, fetched_per_row, _CACHE_LINE // item_size(source)):
            prefetch(source, source.size + i * fetched_per_row + at)
        y0, x0 = matrix[0, 0] * i + matrix[0, 2], matrix[1, 0] * i + matrix[1, 2]
        low, high = _crossing(y0, per_y, halo_y, 0.0, float(width))
        low, high = _crossing(x0, per_x, halo_x, low, high)
        # Vectors before `begin` and from `end` on show only the fill.
        begin, end = int(low) // LANES * LANES, (int(high) + LANES - 1) // LANES * LANES
        if low == high:
            begin = end = 0
        for channel in range(channels):
            row = (channel * height + i) * width
            for k in range(0, begin, LANES):
                store(out, row + k, filled, width - k)
            for k in range(end, width, LANES):
                store(out, row + k, filled, width - k)
        if begin == end:
            continue
        line, bend = ((floats(y0), floats(x0)), slope), field_row(field, i, 0)
        first, stop = _span_within(line, core, begin, end)

        # A row is located first and then read: one loop would not fit the registers.
        for k in range(first, stop, LANES):
            y, x = _displaced(_positions(line, k), field[0], bend, k, may_bend)
            top, down = locate_interior(y, taps)
            left, across = locate_interior(x, taps)
            store(offsets, k, top * step + left, LANES)
            prefetch(out, (i + 1) * width + k)
            if len(taps) > 1:
                store(fractions, 2 * k, down, LANES)
                store(fractions, 2 * k + LANES, across, LANES)

        for channel in range(channels):
            base, row = channel * stride(source, 0), (channel * height + i) * width
            for k in range(first, stop, LANES):
                shares = load(fractions, 2 * k), load(fractions, 2 * k + LANES)
                found = _read(source, base, step, load(offsets, k), shares, taps, tiebreak)
                store(out, row + k, decode(found, rescaling, channel, out), width - k)
            for count in range(begin, end - (stop - first), LANES):
                k = count if count < first else count + stop - first
                y, x = _displaced(_positions(line, k), field[0], bend, k, may_bend)
                top, down, is_within_rows = locate(y, limits[0], taps)
                left, across, is_within_columns = locate(x, limits[1], taps)
                is_inside, value = is_within_rows & is_within_columns, filled
                if any_lane(is_inside):
                    cells, shares = top * step + left, (down, across)
                    found = _read(source, base, step, cells, shares, taps, tiebreak)
                    value = where(is_inside, decode(found, rescaling, channel, out), filled)
                store(out, row + k, value, width - k)


@inline
def _reach(values: Array, axis: int) -> Lanes:
    """A bound on one component of a dense field. It is NaN if any value is."""
    # Magnitudes are ordered as their bits are, with NaN above all others.
    highest = integers(0)
    for row in range(values.shape[1]):
        start = axis * stride(values, 0) + row * stride(values, 1)
        for k in range(0, values.shape[3], LANES):
            bits = reinterpret(absolute(load(values, start + k)))
            highest = where(bits > highest, bits, highest)
    largest = lane_of(highest, 0)
    for lane in range(LANES):
        largest = max(largest, lane_of(highest, lane))
    return reinterpret(integers(largest)) * (1 + _ROUNDING)


@inline
def _core(limits: Limits, reach: Lanes, taps: Taps) -> Pair:
    """The positions that no displacement takes out of the interior."""
    middle, radius = interior(limits, taps)
    return middle, where(radius > reach, radius - reach, 0)


@inline
def _halo(limits: Limits, reach: Lanes) -> tuple[float, float]:
    """Bounds on the positions that a displacement may take to where the fill does not apply."""
    _, _, _, inside_from, inside_to, _, _, _ = limits
    margin = lane_of(reach, 0) + 1.0
    return inside_from - margin, inside_to + margin


@inline
def _crossing(
    start: float, per_unit: float, bounds: tuple[float, float], low: float, high: float
) -> tuple[float, float]:
    """The part of a row from `low` to `high` that lies within bounds. NaN cuts nothing off."""
    entry, exit_ = (bounds[0] - start) * per_unit, (bounds[1] - start) * per_unit
    if per_unit < 0:
        entry, exit_ = exit_, entry
    if entry > low:
        low = min(entry, high)
    if exit_ + 1 < high:
        high = max(exit_ + 1, low)
    return low, high


@inline
def _positions(line: Line, k: int) -> Pair:
    start, slope = line
    along = floats(ramp() + k)
    return start[0] + slope[0] * along, start[1] + slope[1] * along


@inline
def _displaced(
    positions: Pair, values: Array, bend: FieldRow, k: int, may_bend: tuple[int, ...]
) -> Pair:
    y, x = positions
    if len(may_bend) and values.size:
        return y + displacement(values, bend, 0, k), x + displacement(values, bend, 2, k)
    return y, x


@inline
def _span_within(line: Line, box: Box, first: int, stop: int) -> tuple[int, int]:
    """Of some vectors of a row, the first that lies wholly in a box, and the end of the last."""
    while first < stop and not _is_within(_positions(line, first), box):
        first += LANES
    while first < stop and not _is_within(_positions(line, stop - LANES), box):
        stop -= LANES
    return first, stop


@inline
def _is_within(positions: Pair, box: Box) -> bool:
    signs = excess(positions[0], box[0]) & excess(positions[1], box[1])
    return bool(lane_bits(signs < 0) == ALL_LANES)


@inline
def _read(
    source: Array,
    base: int,
    step: int,
    offsets: Lanes,
    fractions: Pair,
    taps: Taps,
    tiebreak: int | None,
) -> Lanes:
    weights = tap_weights(fractions[0], taps), (floats(1),), tap_weights(fractions[1], taps)
    return read_taps(source, base, offsets, (step, 0), weights, tiebreak)
