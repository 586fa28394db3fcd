"""Filters and resizing as one weighted sum along each axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.transforms.kernels.jit import kernel
from patchmill.transforms.kernels.memory import gather, load, load_some, store
from patchmill.transforms.kernels.simd import LANES, any_lane, floats, lane_of, ramp
from patchmill.utils.types import Array


class Stencil(NamedTuple):
    """Output n is the sum over t of `weights[t, n] * source[indices[t, n]]`."""

    indices: Array
    weights: Array

    @classmethod
    def of(cls, indices: Array, weights: Array) -> "Stencil":
        """Bring `(taps, outputs)` arrays into the kernels' form. Weights are broadcast."""
        weights = np.broadcast_to(weights, indices.shape)
        return cls(
            np.ascontiguousarray(indices, np.int32), np.ascontiguousarray(weights, np.float32)
        )


def apply_stencils(
    source: Array, stencils: Sequence[Stencil | None], out: Array | None = None
) -> Array:
    """Apply a stencil to each of the last axes of contiguous float32. `out` may be the source."""
    by_axis = dict(enumerate(stencils, source.ndim - len(stencils)))
    axes = [(axis, stencil) for axis, stencil in by_axis.items() if stencil is not None]
    # The last axis costs the most, so it goes where the array is smallest.
    if math.prod(stencil.indices.shape[1] / source.shape[axis] for axis, stencil in axes) > 1:
        axes.reverse()
    values = source
    for axis, (indices, weights) in axes:
        lines, length = math.prod(values.shape[:axis]), indices.shape[1]
        if out is not None and out is not values and axis == axes[-1][0]:
            result = out
        else:
            result = np.empty((*values.shape[:axis], length, *values.shape[axis + 1 :]), np.float32)
        if axis == source.ndim - 1:
            _along(values.reshape(lines, -1), result.reshape(lines, -1), indices, weights)
        else:
            rows = values.reshape(lines, values.shape[axis], -1)
            _across(rows, result.reshape(lines, length, -1), indices, weights)
        values = result
    if out is not None and values is not out:
        out[...] = values
    return values if out is None else out


@kernel
def _across(source: Array, out: Array, indices: Array, weights: Array) -> None:
    """Along the middle axis: whole rows are blended, a cache's worth at a time."""
    lines, length, width = out.shape
    for line in range(lines):
        for block in range(0, width, 64 * LANES):
            for n in range(length):
                row = (line * length + n) * width
                for at in range(block, min(block + 64 * LANES, width), 2 * LANES):
                    # Two sums side by side hide the latency of the additions.
                    first = second = floats(0)
                    for tap in range(len(indices)):
                        start = (line * source.shape[1] + indices[tap, n]) * width + at
                        first += load_some(source, start) * weights[tap, n]
                        if at + LANES < width:
                            second += load_some(source, start + LANES) * weights[tap, n]
                    store(out, row + at, first, width - at)
                    store(out, row + at + LANES, second, width - at - LANES)


@kernel
def _along(source: Array, out: Array, indices: Array, weights: Array) -> None:
    """Along the last axis. Where 16 outputs read 16 neighbours, a load replaces the gather."""
    (lines, length), taps = out.shape, len(indices)
    picks, shares = np.empty((taps, LANES), "i4"), np.empty((taps, LANES), "f4")
    is_run = np.empty(taps, np.bool_)
    for block in range(0, lines, 64):
        for at in range(0, length, LANES):
            for tap in range(taps):
                lanes = load_some(indices, tap * length + at)
                store(picks, tap * LANES, lanes, LANES)
                store(shares, tap * LANES, load_some(weights, tap * length + at), LANES)
                is_run[tap] = not any_lane(lanes != ramp() + lane_of(lanes, 0))
            for line in range(block, min(block + 64, lines)):
                total, start = floats(0), line * source.shape[1]
                for tap in range(taps):
                    if is_run[tap]:
                        values = load(source, start + picks[tap, 0])
                    else:
                        values = gather(source, start, load(picks, tap * LANES), (0,))[0]
                    total += values * load(shares, tap * LANES)
                store(out, line * length + at, total, length - at)
