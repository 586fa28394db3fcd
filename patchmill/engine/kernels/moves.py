"""Crop, pad, flip and transpose the samples of a batch in one call."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import load, store, stride
from patchmill.engine.kernels.simd import LANES, like, reverse
from patchmill.utils.types import Array

PADDINGS = ("constant", "edge", "reflect", "symmetric", "wrap")
_CONSTANT, _EDGE, _REFLECT, _SYMMETRIC, _WRAP = range(5)
_OUTSIDE = -1


@kernel
def move_voxels(
    sources: Array, out: Array, samples: Array, matrices: Array, padding: int, fill: Any
) -> None:
    """Carry out the exact matrices of some `samples`. Both are contiguous `(b, c, n0, n1, n2)`.

    Planes have an n0 of 1, which their matrices leave out. `padding` indexes `PADDINGS`.
    """
    _, channels, size0, size1, size2 = out.shape
    flat_sources = as_strided(sources, (sources.size,), (sources.itemsize,))
    flat_out = as_strided(out, (out.size,), (out.itemsize,))
    offsets = np.zeros((3, max(size0, size1, size2)), np.int64)
    directions = np.zeros(-(-size2 // LANES), np.int64)
    for sample in samples:
        _fill_offsets(sources, out, matrices[sample], padding, offsets)
        if size2 >= LANES:
            for vector in range(len(directions)):
                directions[vector] = _direction(offsets, min(vector * LANES, size2 - LANES))
        for channel in range(channels):
            base = sample * stride(sources, 0) + channel * stride(sources, 1)
            for i in range(size0):
                row = ((sample * channels + channel) * size0 + i) * size1 * size2
                for j in range(size1):
                    if offsets[0, i] == _OUTSIDE or offsets[1, j] == _OUTSIDE:
                        for k in range(0, size2, LANES):
                            store(out, row + k, like(fill, out), size2 - k)
                    else:
                        start = base + offsets[0, i] + offsets[1, j]
                        _copy_row(
                            flat_sources, start, offsets, directions, fill, flat_out, row, size2
                        )
                    row += size2


@inline
def _fill_offsets(sources: Array, out: Array, matrix: Array, padding: int, offsets: Array) -> None:
    """Note what each index along each axis of the output adds to the offset in the source."""
    dim = len(matrix) - 1
    for old in range(dim):
        for new in range(dim):
            if matrix[old, new] == 0:
                continue
            slope, first = round(matrix[old, new]), round(matrix[old, dim])
            size, step = sources.shape[5 - dim + old], stride(sources, 5 - dim + old)
            for at in range(out.shape[5 - dim + new]):
                index = _padded_index(first + slope * at, size, padding)
                offsets[3 - dim + new, at] = _OUTSIDE if index == _OUTSIDE else index * step


@inline
def _padded_index(position: int, size: int, padding: int) -> int:
    if 0 <= position < size:
        return position
    if padding == _CONSTANT:
        return _OUTSIDE
    if padding == _EDGE or size == 1:
        return 0 if position < 0 else size - 1
    if padding == _WRAP:
        return position % size
    if padding == _REFLECT:
        phase = position % (2 * size - 2)
        return min(phase, 2 * size - 2 - phase)
    phase = position % (2 * size)
    return min(phase, 2 * size - 1 - phase)


@inline
def _direction(offsets: Array, first: int) -> int:
    """1 if a vector of a row reads neighbours forwards, -1 if backwards, and else 0."""
    step: int = offsets[2, first + 1] - offsets[2, first]
    for lane in range(LANES):
        offset = offsets[2, first + lane]
        if offset == _OUTSIDE or offset != offsets[2, first] + lane * step:
            return 0
    return step if abs(step) == 1 else 0


@inline
def _copy_row(
    sources: Array,
    start: int,
    offsets: Array,
    directions: Array,
    fill: Any,
    out: Array,
    row: int,
    width: int,
) -> None:
    for vector in range(len(directions)):
        first = min(vector * LANES, width - LANES)
        if directions[vector] > 0:
            store(out, row + first, load(sources, start + offsets[2, first]), LANES)
        elif directions[vector] < 0:
            lowest = start + offsets[2, first + LANES - 1]
            store(out, row + first, reverse(load(sources, lowest)), LANES)
        else:
            for k in range(vector * LANES, min((vector + 1) * LANES, width)):
                offset = offsets[2, np.uint64(k)]
                value = fill if offset == _OUTSIDE else sources[np.uint64(start + offset)]
                out[np.uint64(row + k)] = value
