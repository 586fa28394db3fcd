"""Resample when the last axis is independent of the other two, as under an in-plane rotation.

All voxels of an output column then share their in-plane taps. Whole source columns are blended
with plain loads, and only the step along the column has to gather.
"""

from typing import Any

import numpy as np

from patchmill.engine.kernels.fields import DenseField, displacement, field_row
from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import gather, load, prefetch, store, stride
from patchmill.engine.kernels.simd import LANES, Lanes, floats, integers, like, ramp, where
from patchmill.engine.kernels.taps import (
    Taps,
    axis_limits,
    decode,
    locate,
    source_distance,
    tap_weights,
)
from patchmill.utils.types import Array


@kernel
def warp_columns(
    source: Array,
    out: Array,
    matrix: Array,
    field: DenseField,
    borders: Array,
    fill: Any,
    rescaling: Array | None,
    taps: Taps,
) -> None:
    """Like `warp`, with `field` laid out over (n0, 1, n1).

    If the source's columns are shorter than `LANES`, that many elements must be readable from each.
    """
    channels, size0, size1, size2 = out.shape
    depth = source.shape[3]
    limits0 = axis_limits(borders, 0, source.shape[1], taps)
    limits1 = axis_limits(borders, 1, source.shape[2], taps)
    limits2 = axis_limits(borders, 2, depth, taps)
    steps = stride(source, 1), stride(source, 2)

    # A negative tap marks a voxel outside the image.
    depth_taps, depth_fractions = np.empty(size2 + LANES, "i4"), np.empty(size2 + LANES, "f4")
    for k in range(0, size2, LANES):
        position = floats(ramp() + k) * matrix[2, 2] + matrix[2, 3]
        tap, fraction, inside = locate(position, limits2, taps)
        store(depth_taps, k, where(inside, tap, -1), LANES)
        store(depth_fractions, k, fraction, LANES)

    starts, fractions = np.empty(LANES, "i4"), np.empty((2, LANES), "f4")
    blended = np.empty((LANES, max(depth, LANES)), "f4")
    filled = like(fill, out)
    # The hardware cannot foresee slanted reads, so columns are fetched two rows ahead.
    lead = source_distance(matrix, steps, 2, 0)
    for channel in range(channels):
        base = channel * stride(source, 0)
        for i in range(size0):
            bend = field_row(field, i, 0)
            for j in range(0, size1, LANES):
                along = floats(ramp() + j)
                at0 = along * matrix[0, 1] + (matrix[0, 0] * i + matrix[0, 3])
                at1 = along * matrix[1, 1] + (matrix[1, 0] * i + matrix[1, 3])
                if field[0].size:
                    at0 += displacement(field[0], bend, 0, j)
                    at1 += displacement(field[0], bend, 1, j)
                tap0, fraction0, inside0 = locate(at0, limits0, taps)
                tap1, fraction1, inside1 = locate(at1, limits1, taps)
                offsets = tap0 * steps[0] + tap1 * steps[1]
                store(starts, 0, where(inside0 & inside1, offsets, -1), LANES)
                store(fractions, 0, fraction0, LANES)
                store(fractions, LANES, fraction1, LANES)

                count = min(LANES, size1 - j)
                for lane in range(count if len(taps) > 1 else 0):
                    if starts[lane] >= 0:
                        weights0 = tap_weights(floats(fractions[0, lane]), taps)
                        weights1 = tap_weights(floats(fractions[1, lane]), taps)
                        for z in range(0, depth, LANES):
                            first = max(0, min(z, depth - LANES))
                            corner = base + starts[lane] + first
                            prefetch(source, corner + lead)
                            run = _blend_columns(source, corner, steps, weights0, weights1)
                            store(blended, lane * blended.shape[1] + first, run, LANES)

                row = channel * stride(out, 0) + i * stride(out, 1) + j * stride(out, 2)
                for k in range(0, size2, LANES):
                    tap = load(depth_taps, k)
                    inside = tap >= 0
                    tap = where(inside, tap, integers(0))
                    weights = tap_weights(load(depth_fractions, k), taps)
                    for lane in range(count):
                        value = filled
                        if starts[lane] >= 0:
                            if len(taps) == 1:
                                prefetch(source, base + starts[lane] + lead + k)
                                found = gather(source, base + starts[lane], tap, taps)[0]
                                value = decode(found, rescaling, channel, out)
                            else:
                                run = gather(blended, lane * blended.shape[1], tap, taps)
                                total = floats(0)
                                for c in range(len(taps)):
                                    total += weights[c] * run[c]
                                value = decode(total, rescaling, channel, out)
                            value = where(inside, value, filled)
                        store(out, row + lane * stride(out, 2) + k, value, size2 - k)


@inline
def _blend_columns(
    source: Array, corner: int, steps: tuple[int, int], weights0: Any, weights1: Any
) -> Lanes:
    total = floats(0)
    for a in range(len(weights0)):
        row = floats(0)
        for b in range(len(weights1)):
            row += weights1[b] * load(source, corner + a * steps[0] + b * steps[1])
        total += weights0[a] * row
    return total
