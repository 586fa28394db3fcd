"""Filters and resizing as one weighted sum along each axis."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import (
    aligned_floats,
    load,
    load_one,
    load_some,
    load_transposed,
    store,
)
from patchmill.engine.kernels.simd import LANES, Lanes, floats
from patchmill.utils.types import Array, Shape

# This many sums side by side hide the latency of their additions.
_ABREAST = 4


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

    def then(self, second: "Stencil") -> "Stencil":
        """One stencil that does the work of this and then of another."""
        length = second.indices.shape[1]
        indices = self.indices[:, second.indices]
        weights = self.weights[:, second.indices] * second.weights
        return Stencil.of(indices.reshape(-1, length), weights.reshape(-1, length))


_SKIP = Stencil.of(np.empty((0, 0)), np.ones(1))


def apply_stencils(
    source: Array, stencils: Sequence[Stencil | None], out: Array | None = None
) -> Array:
    """Apply a stencil to each of up to three last axes of contiguous float32.

    `out` may be the source. Without any stencil and without `out`, the result is the source.
    """
    first, middle, last = [None] * (3 - len(stencils)) + list(stencils)
    if not (first or middle or last):
        if out is not None:
            out[...] = source
        return source if out is None else out

    shape = list(source.shape)
    for axis, stencil in enumerate(stencils, -len(stencils)):
        if stencil:
            shape[axis] = stencil.indices.shape[1]
    if last and math.prod(shape[:-1]) > 2 * math.prod(source.shape[:-1]):
        # The last axis costs the most, so it goes first if the others enlarge the array.
        return apply_stencils(apply_stencils(source, [last]), [*stencils[:-1], None], out)
    if out is None:
        out = np.empty(shape, np.float32)
    elif np.may_share_memory(source, out):
        source = source.copy()
    volumes = np.ascontiguousarray(source).reshape(-1, *(1, 1, *source.shape)[-3:])
    middle = middle or _identity(volumes.shape[2])
    new_shape = (1, 1, *shape)[-3:]
    _apply(volumes, out.reshape(-1), new_shape, *(first or _SKIP), *middle, *(last or _SKIP))
    return out


@functools.lru_cache(64)
def _identity(size: int) -> Stencil:
    return Stencil.of(np.arange(size)[None], np.ones(1))


@kernel
def _apply(
    source: Array,
    out: Array,
    new_shape: Shape,
    indices0: Array,
    weights0: Array,
    indices1: Array,
    weights1: Array,
    indices2: Array,
    weights2: Array,
) -> None:
    """Planes are blended into one, its rows into a band, and the band's columns into the output.

    So nothing between the source and the output is larger than a plane, and it stays in the cache.
    """
    count, depth, height, width = source.shape
    new_depth, new_height, new_width = new_shape
    area, rows = height * width, count * new_depth * new_height
    plane = aligned_floats(area if len(indices0) else 0)
    # An odd number of cache lines keeps the band's rows in different sets.
    pitch = (-(-width // LANES) | 1) * LANES
    band = aligned_floats(LANES * pitch if len(indices2) else 0)
    columns = aligned_floats(len(band) + LANES * LANES)
    row = 0
    for volume in range(count):
        for i in range(new_depth):
            start = volume * depth * area
            if len(indices0):
                _blend_rows(source, start, area, indices0, weights0, i, plane, 0)
            for j in range(new_height):
                target, at = band, row % LANES * pitch
                if not len(indices2):
                    target, at = out, row * width
                if len(indices0):
                    _blend_rows(plane, 0, width, indices1, weights1, j, target, at)
                else:
                    _blend_rows(source, start + i * area, width, indices1, weights1, j, target, at)
                row += 1
                if len(indices2) and (row % LANES == 0 or row == rows):
                    filled = (row - 1) % LANES + 1
                    first = (row - filled) * new_width
                    _blend_columns(band, pitch, filled, columns, indices2, weights2, out, first)


@inline
def _blend_rows(
    source: Array,
    start: int,
    width: int,
    indices: Array,
    weights: Array,
    n: int,
    out: Array,
    at: int,
) -> None:
    """Write output n of a stencil over the rows from `start` on to `out`, from `at` on."""
    taps, length = indices.shape
    whole = width - width % (_ABREAST * LANES)
    for x in range(0, whole, _ABREAST * LANES):
        first = second = third = fourth = floats(0)
        for tap in range(taps):
            offset = start + load_one(indices, tap * length + n) * width + x
            weight = load_one(weights, tap * length + n)
            first += load(source, offset) * weight
            second += load(source, offset + LANES) * weight
            third += load(source, offset + 2 * LANES) * weight
            fourth += load(source, offset + 3 * LANES) * weight
        store(out, at + x, first, LANES)
        store(out, at + x + LANES, second, LANES)
        store(out, at + x + 2 * LANES, third, LANES)
        store(out, at + x + 3 * LANES, fourth, LANES)
    for chunk in range(whole, width, LANES):
        x, total = max(min(chunk, width - LANES), 0), floats(0)
        for tap in range(taps):
            offset = start + load_one(indices, tap * length + n) * width + x
            total += load_some(source, offset) * load_one(weights, tap * length + n)
        store(out, at + x, total, width)


@inline
def _blend_columns(
    band: Array,
    pitch: int,
    rows: int,
    columns: Array,
    indices: Array,
    weights: Array,
    out: Array,
    at: int,
) -> None:
    """Apply a stencil along a band's rows. Transposed, each of its columns is one vector."""
    for x in range(0, pitch, LANES):
        tile = load_transposed(band, x, pitch)
        for lane in range(LANES):
            store(columns, (x + lane) * LANES, tile[lane], LANES)
    taps, length = indices.shape
    results = pitch * LANES
    for chunk in range(0, length, LANES):
        x = max(min(chunk, length - LANES), 0)
        for lane in range(0, LANES, _ABREAST):
            # The last output stands in for those beyond it.
            a = min(x + lane, length - 1)
            b = min(a + 1, length - 1)
            c = min(a + 2, length - 1)
            d = min(a + 3, length - 1)
            first = second = third = fourth = floats(0)
            for tap in range(taps):
                first += _weighted_column(columns, indices, weights, tap * length + a)
                second += _weighted_column(columns, indices, weights, tap * length + b)
                third += _weighted_column(columns, indices, weights, tap * length + c)
                fourth += _weighted_column(columns, indices, weights, tap * length + d)
            store(columns, results + lane * LANES, first, LANES)
            store(columns, results + (lane + 1) * LANES, second, LANES)
            store(columns, results + (lane + 2) * LANES, third, LANES)
            store(columns, results + (lane + 3) * LANES, fourth, LANES)
        tile = load_transposed(columns, results, LANES)
        for row in range(LANES):
            if row < rows:
                store(out, at + row * length + x, tile[row], length)


@inline
def _weighted_column(columns: Array, indices: Array, weights: Array, entry: int) -> Lanes:
    return load(columns, load_one(indices, entry) * LANES) * load_one(weights, entry)
