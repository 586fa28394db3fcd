"""Resample under any map, one vector of output voxels at a time."""

from typing import Any

import numpy as np
from numba import types

from patchmill.engine.kernels.fields import DenseField, displacement, field_row
from patchmill.engine.kernels.jit import by_types, inline, kernel
from patchmill.engine.kernels.memory import (
    aligned_floats,
    gather,
    gather_floats,
    item_size,
    load,
    load_one,
    prefetch,
    store,
    stride,
)
from patchmill.engine.kernels.simd import (
    ALL_LANES,
    LANES,
    Lanes,
    any_lane,
    floats,
    integers,
    lane_bits,
    like,
    ramp,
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
    source_distance,
    tap_weights,
)
from patchmill.utils.types import Array

TIEBREAKS = ("nearest", "lowest", "highest")
_NEAREST, _HIGHEST = TIEBREAKS.index("nearest"), TIEBREAKS.index("highest")

# Rows are visited in square bundles, so that neighbours find their source voxels in the cache.
_BUNDLE = 32
# The hardware cannot foresee slanted reads, so the source of later rows is fetched by hand.
_ROUNDS_AHEAD = 2
# Above this share, rounding cannot have made a label's majority.
_CLEAR_MAJORITY = 0.50001


@kernel
def warp(
    source: Array,
    out: Array,
    matrix: Array,
    field: DenseField,
    borders: Array,
    fill: Any,
    rescaling: Array | None,
    taps: Taps,
    middle_taps: Taps,
    tiebreak: int | None,
) -> None:
    """Fill `out` from `source`. Both are (c, n0, n1, n2) with a contiguous last axis.

    Voxel v reads the position `matrix @ (*v, 1)`, displaced by `field`. Without `middle_taps` the
    arrays are stacks of planes along n1, and each plane reads the source plane of its own index.
    With a `tiebreak` the source holds labels, and the linear taps vote for one.
    """
    is_stack = len(middle_taps) == 0
    limits = (
        axis_limits(borders, 0, source.shape[1], taps),
        axis_limits(borders, 1, source.shape[2], taps),
        axis_limits(borders, 2, source.shape[3], taps),
    )
    steps = stride(source, 1), 0 if is_stack else stride(source, 2)
    channels, size0, size1, size2 = out.shape
    # A row is located first and then read: in one loop, the two would not fit the registers.
    vectors = -(-size2 // LANES)
    located = (
        aligned_floats(vectors * LANES).view(np.int32),
        aligned_floats(3 * vectors * LANES),
        np.empty(vectors, np.int64),
    )
    offsets, fractions, inside = located
    # Each row fetches for lanes `spacing` apart, and the next rows for those between.
    spacing = 2 if item_size(source) >= 4 else 4
    if is_stack:
        spacing = 8
    lead = _ROUNDS_AHEAD * spacing
    leads = np.array([source_distance(matrix, steps, lead, lane) for lane in range(spacing)])
    width = 1 if is_stack else _BUNDLE
    across = (size1 + width - 1) // width
    for bundle in range((size0 + _BUNDLE - 1) // _BUNDLE * across):
        first0, first1 = bundle // across * _BUNDLE, bundle % across * width
        for i in range(first0, min(first0 + _BUNDLE, size0)):
            for j in range(first1, min(first1 + width, size1)):
                _locate_row(matrix, field, i, j, limits, steps, taps, middle_taps, located)
                for channel in range(channels):
                    base = channel * stride(source, 0) + (j * stride(source, 2) if is_stack else 0)
                    row = channel * stride(out, 0) + i * stride(out, 1) + j * stride(out, 2)
                    ahead = base + leads[(i + j) % spacing]
                    for vector in range(vectors):
                        k, value = vector * LANES, like(fill, out)
                        if inside[vector]:
                            for lane in range(0, LANES, spacing):
                                prefetch(source, ahead + load_one(offsets, k + lane))
                            weights = (
                                tap_weights(load(fractions, 3 * k), taps),
                                tap_weights(load(fractions, 3 * k + LANES), middle_taps),
                                tap_weights(load(fractions, 3 * k + 2 * LANES), taps),
                            )
                            found = read_taps(
                                source, base, load(offsets, k), steps, weights, tiebreak
                            )
                            value = decode(found, rescaling, channel, out)
                            if inside[vector] != ALL_LANES:
                                is_inside = (integers(inside[vector]) >> ramp() & 1) != 0
                                value = where(is_inside, value, like(fill, out))
                        store(out, row + k, value, size2 - k)


@inline
def _locate_row(
    matrix: Array,
    field: DenseField,
    i: int,
    j: int,
    limits: tuple[Limits, ...],
    steps: tuple[int, int],
    taps: Taps,
    middle_taps: Taps,
    located: tuple[Array, Array, Array],
) -> None:
    """For each vector of a row, note its first taps, its fractions, and which lanes are inside."""
    offsets, fractions, inside = located
    is_stack, is_bent = len(middle_taps) == 0, field[0].size > 0
    start0 = floats(matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 3])
    start1 = floats(matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 3])
    start2 = floats(matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 3])
    slope0, slope1, slope2 = floats(matrix[0, 2]), floats(matrix[1, 2]), floats(matrix[2, 2])
    interiors = interior(limits[0], taps), interior(limits[1], taps), interior(limits[2], taps)
    # A straight row whose ends lie in the interior needs no further test.
    ends = floats((ramp() & 1) * (len(inside) * LANES - 1))
    at0, at1, at2 = start0 + slope0 * ends, start1 + slope1 * ends, start2 + slope2 * ends
    stays_within = not is_bent and _is_interior(at0, at1, at2, interiors, is_stack)
    bend = field_row(field, i, j)
    along = floats(ramp())
    for vector in range(len(inside)):
        k = vector * LANES
        at0, at1, at2 = start0 + slope0 * along, start1 + slope1 * along, start2 + slope2 * along
        along += LANES
        if is_bent:
            at0 += displacement(field[0], bend, 0, k)
            at2 += displacement(field[0], bend, 2, k)
            if not is_stack:
                at1 += displacement(field[0], bend, 1, k)
        if stays_within or _is_interior(at0, at1, at2, interiors, is_stack):
            tap0, fraction0 = locate_interior(at0, taps)
            tap1, fraction1 = locate_interior(at1, taps)
            tap2, fraction2 = locate_interior(at2, taps)
            inside[vector] = ALL_LANES
        else:
            tap0, fraction0, inside0 = locate(at0, limits[0], taps)
            bits = lane_bits(inside0)
            tap2, fraction2, inside2 = locate(at2, limits[2], taps)
            bits &= lane_bits(inside2)
            tap1, fraction1, inside1 = locate(at1, limits[1], taps)
            inside[vector] = bits if is_stack else bits & lane_bits(inside1)
        first = tap0 * steps[0] + tap2
        store(offsets, k, first if is_stack else first + tap1 * steps[1], LANES)
        if len(taps) > 1:
            store(fractions, 3 * k, fraction0, LANES)
            store(fractions, 3 * k + 2 * LANES, fraction2, LANES)
            if not is_stack:
                store(fractions, 3 * k + LANES, fraction1, LANES)


@inline
def _is_interior(at0: Lanes, at1: Lanes, at2: Lanes, interiors: Any, is_stack: bool) -> bool:
    signs = excess(at0, interiors[0]) & excess(at2, interiors[2])
    if not is_stack:
        signs &= excess(at1, interiors[1])
    return bool(lane_bits(signs < 0) == ALL_LANES)


def read_taps(
    source: Any, base: Any, offsets: Any, steps: Any, weights: Any, tiebreak: Any
) -> Lanes:
    """Combine the taps from `base + offsets` on: pick one, blend them, or let them vote."""
    raise NotImplementedError("only kernels can call this")


@by_types(read_taps)
def _choose_sampler(
    source: Any, base: Any, offsets: Any, steps: Any, weights: Any, tiebreak: Any
) -> Any:
    if tiebreak != types.none:
        return _vote
    return _pick if len(weights[2]) == 1 else _blend


def _pick(source: Any, base: Any, offsets: Any, steps: Any, weights: Any, tiebreak: Any) -> Any:
    return gather(source, base, offsets, weights[2])[0]


def _blend(source: Any, base: Any, offsets: Any, steps: Any, weights: Any, tiebreak: Any) -> Any:
    weights0, weights1, weights2 = weights
    total = floats(0)
    for a in range(len(weights0)):
        for b in range(len(weights1)):
            run = gather_floats(source, base + a * steps[0] + b * steps[1], offsets, weights2)
            row = weights2[0] * run[0]
            for c in range(1, len(weights2)):
                row += weights2[c] * run[c]
            total += row * (weights0[a] * weights1[b])
    return total


def _vote(source: Any, base: Any, offsets: Any, steps: Any, weights: Any, tiebreak: Any) -> Any:
    """The label whose linearly interpolated indicator is largest."""
    labels = (
        gather(source, base, offsets, weights[2])
        + gather(source, base + steps[1], offsets, weights[2])
        + gather(source, base + steps[0], offsets, weights[2])
        + gather(source, base + steps[0] + steps[1], offsets, weights[2])
    )
    lowest = highest = labels[0]
    for corner in range(1, 8):
        lowest = where(labels[corner] < lowest, labels[corner], lowest)
        highest = where(labels[corner] > highest, labels[corner], highest)
    if not any_lane(lowest != highest):
        return lowest

    (low0, high0), low1, (low2, high2) = weights[0], weights[1][0], weights[2]
    w00, w01, w10, w11 = low0 * low1, low0 * (1 - low1), high0 * low1, high0 * (1 - low1)
    shares = (
        *(w00 * low2, w00 * high2, w01 * low2, w01 * high2),
        *(w10 * low2, w10 * high2, w11 * low2, w11 * high2),
    )
    # Nearly everywhere two labels meet at most, and one of them has a clear majority.
    high_wins = _score(highest, labels, shares) > _CLEAR_MAJORITY
    low_wins = _score(lowest, labels, shares) > _CLEAR_MAJORITY
    if lane_bits(high_wins | low_wins) == ALL_LANES:
        return where(high_wins, highest, lowest)

    winner, best = labels[0], floats(-1)
    nearest, largest_share = labels[0], floats(-1)
    for corner in range(8):
        label = labels[corner]
        score = _score(label, labels, shares)
        preferred = label > winner if tiebreak == _HIGHEST else label < winner
        wins = (score > best) | ((score == best) & preferred)
        winner, best = where(wins, label, winner), where(wins, score, best)
        closer = shares[corner] >= largest_share
        nearest = where(closer, label, nearest)
        largest_share = where(closer, shares[corner], largest_share)
    if tiebreak == _NEAREST:
        winner = where(_score(nearest, labels, shares) == best, nearest, winner)
    return winner


@inline
def _score(label: Lanes, labels: tuple[Lanes, ...], shares: tuple[Lanes, ...]) -> Lanes:
    total = floats(0)
    for corner in range(8):
        total += where(labels[corner] == label, shares[corner], 0)
    return total
