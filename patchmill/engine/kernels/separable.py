"""Filters and resizing as one weighted sum along each axis."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.engine.kernels.jit import kernel, subroutine
from patchmill.engine.kernels.memory import gather, load, load_some, store
from patchmill.engine.kernels.simd import LANES, any_lane, floats, lane_of, ramp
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
    """Along the last axis, four lines abreast, since one sum would wait for its own additions."""
    (lines, length), taps, width = out.shape, len(indices), source.shape[1]
    picks, shares, starts = _by_vectors(indices, weights)
    for line in range(0, lines, 4):
        # The last line stands in for those beyond it.
        a = line
        b = min(line + 1, lines - 1)
        c = min(line + 2, lines - 1)
        d = min(line + 3, lines - 1)
        for vector in range(len(starts) // taps):
            first = second = third = fourth = floats(0)
            for entry in range(vector * taps, (vector + 1) * taps):
                share, start = load(shares, entry * LANES), starts[entry]
                if start >= 0:
                    first += load(source, a * width + start) * share
                    second += load(source, b * width + start) * share
                    third += load(source, c * width + start) * share
                    fourth += load(source, d * width + start) * share
                else:
                    lanes = load(picks, entry * LANES)
                    first += gather(source, a * width, lanes, (0,))[0] * share
                    second += gather(source, b * width, lanes, (0,))[0] * share
                    third += gather(source, c * width, lanes, (0,))[0] * share
                    fourth += gather(source, d * width, lanes, (0,))[0] * share
            at = vector * LANES
            for row, total in ((a, first), (b, second), (c, third), (d, fourth)):
                store(out, row * length + at, total, length - at)


@subroutine
def _by_vectors(indices: Array, weights: Array) -> tuple[Array, Array, Array]:
    """A stencil in the order of use, and where each vector's inputs start if they are a run."""
    taps, length = indices.shape
    count = taps * -(-length // LANES)
    picks, shares = np.empty(count * LANES, "i4"), np.empty(count * LANES, "f4")
    starts = np.empty(count, "i4")
    for entry in range(count):
        at = entry % taps * length + entry // taps * LANES
        lanes = load_some(indices, at)
        store(picks, entry * LANES, lanes, LANES)
        store(shares, entry * LANES, load_some(weights, at), LANES)
        starts[entry] = -1 if any_lane(lanes != ramp() + lane_of(lanes, 0)) else lane_of(lanes, 0)
    return picks, shares, starts
