"""Crop, pad, flip and transpose the samples of a batch in one call."""

from typing import Any

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import gather, load, load_one, load_spaced, store, stride
from patchmill.engine.kernels.simd import (
    LANES,
    Lanes,
    any_lane,
    lane_of,
    like,
    ramp,
    reverse,
    where,
)
from patchmill.utils.types import Array

PADDINGS = ("constant", "edge", "reflect", "symmetric", "wrap")
_CONSTANT, _EDGE, _REFLECT, _SYMMETRIC, _WRAP = range(5)
_OUTSIDE = -1


@kernel
def move_voxels(
    sources: Array, out: Array, samples: Array, matrices: Array, padding: int, fill: Any
) -> None:
    """Carry out the exact matrices of some `samples`. Both arrays are `(b, c, n0, n1, n2)`.

    `out` is contiguous. The source's strides are not negative, and a channel of it spans less than
    2³¹ elements. Planes have an n0 of 1, which their matrices leave out. `padding` is the number
    of one of the `PADDINGS`.
    """
    _, channels, size0, size1, size2 = out.shape
    room = max(size0, size1, size2, LANES)
    offsets = np.zeros((3, room), np.int32)
    steps = np.empty(-(-size2 // LANES), np.int32)
    # The last vector of a row overlaps the one before it, since whole stores are quicker.
    last, filled = max(size2 - LANES, 0), like(fill, out)
    for sample in samples:
        _fill_offsets(sources, out, matrices[sample], padding, offsets)
        for vector in range(len(steps)):
            steps[vector] = _step_of(load(offsets, 2 * room + min(vector * LANES, last)))
        shared_step = _shared_step(steps, offsets, size2)
        for channel in range(channels):
            base = sample * stride(sources, 0) + channel * stride(sources, 1)
            for i in range(size0):
                row = ((sample * channels + channel) * size0 + i) * size1 * size2
                plane = load_one(offsets, i)
                # With a constant step, the compiler leaves all tests out of the inner loop.
                if plane != _OUTSIDE and shared_step == 1:
                    _move_plane(sources, base + plane, offsets, 1, out, row, filled)
                elif plane != _OUTSIDE and shared_step == 2:
                    _move_plane(sources, base + plane, offsets, 2, out, row, filled)
                else:
                    for j in range(size1):
                        line = load_one(offsets, room + j)
                        start, is_outside = base + plane + line, min(plane, line) == _OUTSIDE
                        for vector in range(len(steps)):
                            k, value = min(vector * LANES, last), filled
                            if not is_outside:
                                step = load_one(steps, vector)
                                value = _read(sources, start, offsets, 2 * room + k, step, filled)
                            store(out, row + j * size2 + k, value, size2)


@inline
def _shared_step(steps: Array, offsets: Array, width: int) -> int:
    """The step of a row that is evenly spaced from end to end and fills a vector, or else 0."""
    step = load_one(steps, 0)
    for k in range(width):
        if offsets[2, k] != offsets[2, 0] + k * step:
            return 0
    return int(step) if width >= LANES else 0


@inline
def _move_plane(
    sources: Array, base: int, offsets: Array, step: int, out: Array, row: int, fill: Lanes
) -> None:
    """Fill a plane of `out` from `row` on, if its rows have a `_shared_step` of 1 or 2."""
    room, (height, width) = offsets.shape[1], out.shape[3:]
    base += load_one(offsets, 2 * room)
    for j in range(height):
        line = load_one(offsets, room + j)
        for chunk in range(0, width, LANES):
            k, value = min(chunk, width - LANES), fill
            if line != _OUTSIDE:
                at = base + line + k * step
                value = load(sources, at) if step == 1 else load_spaced(sources, at, (0, 0))
            store(out, row + j * width + k, value, LANES)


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
def _step_of(offsets: Lanes) -> int:
    """The distance between evenly spaced offsets, and 0 for any others."""
    first, step = lane_of(offsets, 0), lane_of(offsets, 1) - lane_of(offsets, 0)
    is_uneven = any_lane((offsets == _OUTSIDE) | (offsets != ramp() * step + first))
    return 0 if is_uneven else int(step)


@inline
def _read(sources: Array, start: int, offsets: Array, at: int, step: int, fill: Lanes) -> Lanes:
    if step == 1:
        return load(sources, start + load_one(offsets, at))
    if step == -1:
        return reverse(load(sources, start + load_one(offsets, at + LANES - 1)))
    if step == 2:
        return load_spaced(sources, start + load_one(offsets, at), (0, 0))
    lanes = load(offsets, at)
    is_inside = lanes != _OUTSIDE
    if not any_lane(is_inside):
        return fill
    return where(is_inside, gather(sources, start, where(is_inside, lanes, 0), (0,))[0], fill)
