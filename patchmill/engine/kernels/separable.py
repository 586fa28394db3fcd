"""Filters and resizing as one weighted sum along each axis."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import aligned_floats
from patchmill.engine.kernels.simd import LANES
from patchmill.engine.kernels.sums import (
    ABREAST,
    StencilFields,
    blend_columns,
    blend_rows,
    copy_row,
    filter_of,
    filter_rows,
    odd_pitch,
)
from patchmill.utils.types import Array, Shape

# From this many taps and this width on, loading each row once for four outputs pays.
_WIDE_FILTER, _LONG_ROW = 9, 256


class Stencil(NamedTuple):
    """Output n is the sum over t of `weights[t, n] * source[indices[t, n]]`."""

    indices: Array
    weights: Array
    slides: bool = False
    """Whether it is a filter: all outputs share their weights, and each reads one place further."""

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
    depth, height, width = (1, 1, *source.shape)[-3:]
    shapes = (depth, height, width), (1, 1, *shape)[-3:]
    if first and not (middle or last):
        # A plane is then one long row, which is blended straight into the output.
        shapes = (1, depth, height * width), (1, first.indices.shape[1], height * width)
        first, middle = None, first
    middle = middle or _identity(height)
    _apply(source.ravel(), out.ravel(), shapes, first or _SKIP, middle, last or _SKIP)
    return out


@functools.lru_cache(64)
def _identity(size: int) -> Stencil:
    return Stencil.of(np.arange(size)[None], np.ones(1))


@kernel
def _apply(
    source: Array,
    out: Array,
    shapes: tuple[Shape, Shape],
    first: StencilFields,
    middle: StencilFields,
    last: StencilFields,
) -> None:
    """Planes are blended into one, its rows into a band, and the band's columns into the output.

    So nothing between the source and the output is larger than a plane, and it stays in the cache.
    """
    depth, height, width = shapes[0]
    new_depth, new_height, new_width = shapes[1]
    area, row_count = height * width, len(out) // new_width
    has_first, has_last = len(first[0]) > 0, len(last[0]) > 0
    plane = aligned_floats(area if has_first else 0)
    pitch = odd_pitch(width) if has_last else width
    band = aligned_floats(LANES * pitch) if has_last else out
    columns = aligned_floats((pitch + LANES) * LANES if has_last else 0)
    column_filter = filter_of(last, LANES)

    # A wide filter's rows are copied into a ring, since in the source they may share a cache set.
    has_ring = middle[2] and _WIDE_FILTER <= len(middle[0]) <= height and width >= _LONG_ROW
    ring_rows, ring_pitch = len(middle[0]) + ABREAST - 1, odd_pitch(width)
    ring = aligned_floats(ring_rows * ring_pitch if has_ring else 0)
    row_places, row_weights = filter_of(middle, width)
    ring_places = np.empty(len(row_places), np.int64)
    row_filter = ring_places, row_weights

    row = 0
    for volume in range(len(source) // (depth * area)):
        for i in range(new_depth):
            if has_first:
                blend_rows(source, volume * depth * area, area, first, i, plane, 0)
            rows, start = (plane, 0) if has_first else (source, (volume * depth + i) * area)
            j = copied = 0
            while j < new_height:
                slot = row % LANES if has_last else row
                if has_ring and j + ABREAST <= new_height and row % ABREAST == 0:
                    for place in range(max(copied, j), j + ring_rows):
                        ring_places[place] = place % ring_rows * ring_pitch
                        copy_row(rows, start + row_places[place], width, ring, ring_places[place])
                    copied = j + ring_rows
                    filter_rows(ring, width, row_filter, j, band, slot * pitch, pitch)
                    done = ABREAST
                else:
                    blend_rows(rows, start, width, middle, j, band, slot * pitch)
                    done = 1
                j += done
                row += done
                if has_last and (row % LANES == 0 or row == row_count):
                    shape = slot + done, width
                    at = (row - slot - done) * new_width
                    blend_columns(band, shape, pitch, columns, last, column_filter, out, at)
