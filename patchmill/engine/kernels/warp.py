"""Resample under any map, one vector of output voxels at a time."""

from typing import Any

import numpy as np
from numba import types

from patchmill.engine.kernels.fields import DenseField, displacement, field_row
from patchmill.engine.kernels.jit import by_types, inline, kernel
from patchmill.engine.kernels.memory import gather, prefetch, store, stride
from patchmill.engine.kernels.simd import (
    LANES,
    Lanes,
    any_lane,
    floats,
    lane_of,
    like,
    ramp,
    where,
)
from patchmill.engine.kernels.taps import (
    Taps,
    axis_limits,
    decode,
    locate,
    source_distance,
    tap_weights,
)
from patchmill.utils.types import Array

TIEBREAKS = ("nearest", "lowest", "highest")
_NEAREST, _HIGHEST = TIEBREAKS.index("nearest"), TIEBREAKS.index("highest")

# Rows are visited in square bundles, so that neighbours find their source voxels in the cache.
_BUNDLE = 32
# The hardware cannot foresee slanted reads, so the source of later rows is fetched by hand.
_ROWS_AHEAD, _PLANES_AHEAD = 16, 6


@kernel
def warp(
    source: Array,
    out: Array,
    matrix: Array,
    field: DenseField,
    borders: Array,
    fill: Any,
    coding: Array | None,
    taps: Taps,
    middle_taps: Taps,
    tiebreak: int | None,
) -> None:
    """Fill `out` from `source`. Both are (c, n0, n1, n2) with a contiguous last axis.

    Voxel v reads the position `matrix @ (*v, 1)`, displaced by `field`. Without `middle_taps` the
    arrays are stacks of planes along n1, and each plane reads the source plane of its own index.
    With a `tiebreak` the source holds labels, and the linear taps vote for one.
    """
    is_stack, is_bent = len(middle_taps) == 0, field[0].size > 0
    limits0 = axis_limits(borders, 0, source.shape[1], taps)
    limits1 = axis_limits(borders, 1, source.shape[2], taps)
    limits2 = axis_limits(borders, 2, source.shape[3], taps)
    steps = stride(source, 1), 0 if is_stack else stride(source, 2)
    slope0, slope1, slope2 = floats(matrix[0, 2]), floats(matrix[1, 2]), floats(matrix[2, 2])
    channels, size0, size1, size2 = out.shape
    lead = _ROWS_AHEAD if is_stack else _PLANES_AHEAD
    leads = np.array([source_distance(matrix, steps, lead, lane) for lane in range(4)])
    width = 1 if is_stack else _BUNDLE
    across = (size1 + width - 1) // width
    for bundle in range((size0 + _BUNDLE - 1) // _BUNDLE * across):
        first0, first1 = bundle // across * _BUNDLE, bundle % across * width
        for channel in range(channels):
            for i in range(first0, min(first0 + _BUNDLE, size0)):
                for j in range(first1, min(first1 + width, size1)):
                    start0 = floats(matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 3])
                    start1 = floats(matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 3])
                    start2 = floats(matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 3])
                    base = channel * stride(source, 0) + (j * stride(source, 2) if is_stack else 0)
                    row = channel * stride(out, 0) + i * stride(out, 1) + j * stride(out, 2)
                    bend = field_row(field, i, j)
                    # Each row fetches for every fourth lane, and the next rows for the others.
                    ahead = base + leads[(i + j) % 4]
                    for k in range(0, size2, LANES):
                        along = floats(ramp() + k)
                        at0, at2 = start0 + slope0 * along, start2 + slope2 * along
                        if is_bent:
                            at0 += displacement(field[0], bend, 0, k)
                            at2 += displacement(field[0], bend, 2, k)
                        tap0, fraction0, inside0 = locate(at0, limits0, taps)
                        tap2, fraction2, inside2 = locate(at2, limits2, taps)
                        offsets, inside = tap0 * steps[0] + tap2, inside0 & inside2
                        fraction1 = floats(0)
                        if not is_stack:
                            at1 = start1 + slope1 * along
                            if is_bent:
                                at1 += displacement(field[0], bend, 1, k)
                            tap1, fraction1, inside1 = locate(at1, limits1, taps)
                            offsets, inside = offsets + tap1 * steps[1], inside & inside1
                        value = like(fill, out)
                        if any_lane(inside):
                            for lane in range(0, LANES, 4):
                                prefetch(source, ahead + lane_of(offsets, lane))
                            weights = (
                                tap_weights(fraction0, taps),
                                tap_weights(fraction1, middle_taps),
                                tap_weights(fraction2, taps),
                            )
                            found = _sample(source, base, offsets, steps, weights, tiebreak)
                            value = where(inside, decode(found, coding, channel, out), value)
                        store(out, row + k, value, size2 - k)


def _sample(source: Any, base: Any, offsets: Any, steps: Any, weights: Any, tiebreak: Any) -> Lanes:
    raise NotImplementedError("only kernels can call this")


@by_types(_sample)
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
            run = gather(source, base + a * steps[0] + b * steps[1], offsets, weights2)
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
    mixed = labels[1] != labels[0]
    for corner in range(2, 8):
        mixed |= labels[corner] != labels[0]
    if not any_lane(mixed):
        return labels[0]

    (low0, high0), low1, (low2, high2) = weights[0], weights[1][0], weights[2]
    w00, w01, w10, w11 = low0 * low1, low0 * (1 - low1), high0 * low1, high0 * (1 - low1)
    shares = (
        *(w00 * low2, w00 * high2, w01 * low2, w01 * high2),
        *(w10 * low2, w10 * high2, w11 * low2, w11 * high2),
    )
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
