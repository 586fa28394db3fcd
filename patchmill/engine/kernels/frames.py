"""Read blocks of a clip at a lower frame rate and resolution."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from patchmill.engine.kernels.jit import inline, kernel, subroutine
from patchmill.engine.kernels.memory import aligned_floats, load, load_one, prefetch, store, stride
from patchmill.engine.kernels.separable import Stencil
from patchmill.engine.kernels.simd import LANES, Lanes, floats
from patchmill.engine.kernels.sums import ABREAST, StencilFields, blend_rows, odd_pitch
from patchmill.utils.types import Array

StencilTable = tuple[Array, Array, Array]
"""Each stencil's number of taps, and its indices and weights, padded to the most taps."""


def stencil_table(stencils: Sequence[Stencil | None], length: int) -> StencilTable:
    """Gather stencils with `length` outputs. None stands for a side that stays as it is."""
    taps = np.array([len(stencil.indices) if stencil else 0 for stencil in stencils])
    shape = len(stencils), taps.max(), length
    indices, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    for number, stencil in enumerate(stencils):
        if stencil:
            indices[number, : taps[number]] = stencil.indices
            weights[number, : taps[number]] = stencil.weights
    return taps, indices, weights


@kernel
def resize_blocks(
    clip: Array,
    samples: Array,
    boxes: Array,
    averages: bool,
    stencils: Array,
    table: StencilTable,
    out: Array,
) -> None:
    """Bring some `samples`' square `boxes` of a clip to the size of `out` `(b, c, t, y, x)`.

    Each group of frames gives its mean or its first. Both sides are resized by the stencil whose
    number in the `table` is the sample's entry in `stencils`.
    """
    taps, indices, weights = table
    for sample in samples:
        box, number = boxes[sample], stencils[sample]
        corner, side = (box[0, 0], box[1, 0], box[2, 0]), box[1, 1] - box[1, 0]
        step = (box[0, 1] - box[0, 0]) // out.shape[2]
        taken = step if averages else 1
        if taps[number] == 0:
            mean_frames(clip, corner, step, taken, out[sample])
        else:
            stencil = indices[number, : taps[number]], weights[number, : taps[number]], False
            _resize_block(clip, corner, side, step, taken, stencil, out[sample])


@subroutine
def _resize_block(
    clip: Array,
    corner: tuple[int, int, int],
    side: int,
    step: int,
    taken: int,
    stencil: StencilFields,
    out: Array,
) -> None:
    """The frames lie side by side, which makes a few long rows of many short ones."""
    channels, length, height, width = out.shape
    pitch = -(-side // LANES) * LANES
    long_row = odd_pitch(length * pitch)
    frames, band = _zeros(side * long_row), _zeros(long_row + ABREAST * pitch)
    block = as_strided(frames, (1, length, side, side), (0, 4 * pitch, 4 * long_row, 4))
    matrix, spans = _as_matrix(stencil, side)
    area = height * width
    for channel in range(channels):
        mean_frames(clip[channel : channel + 1], corner, step, taken, block)
        for y in range(height):
            blend_rows(frames, 0, long_row, stencil, y, band, 0)
            for first in range(0, length, ABREAST):
                at = (channel * length + first) * area + y * width
                for vector in range(len(spans)):
                    x, span = vector * LANES, (spans[vector, 0], spans[vector, 1])
                    sums = _times(band, first * pitch, pitch, matrix, x * side, span)
                    for frame in range(ABREAST):
                        if first + frame < length:
                            store(out, at + frame * area + x, sums[frame], width - x)


@subroutine
def _zeros(count: int) -> Array:
    values = aligned_floats(count)
    for at in range(0, count, LANES):
        store(values, at, floats(0), count - at)
    return values


@subroutine
def _as_matrix(stencil: StencilFields, size: int) -> tuple[Array, Array]:
    """For each vector of outputs, a vector of weights for each input, and the inputs with any.

    On short rows, that many products cost less than transposing the rows.
    """
    indices, weights, _ = stencil
    taps, length = indices.shape
    vectors = -(-length // LANES)
    matrix, spans = _zeros(vectors * size * LANES), np.zeros((vectors, 2), np.int64)
    for vector in range(vectors):
        first, stop = size, 0
        for n in range(vector * LANES, min((vector + 1) * LANES, length)):
            for tap in range(taps):
                index = indices[tap, n]
                matrix[(vector * size + index) * LANES + n % LANES] += weights[tap, n]
                first, stop = min(first, index), max(stop, index + 1)
        spans[vector, 0], spans[vector, 1] = first, stop
    return matrix, spans


@inline
def _times(
    rows: Array, start: int, pitch: int, matrix: Array, at: int, span: tuple[int, int]
) -> tuple[Lanes, ...]:
    """Four rows, each times one vector's part of a matrix."""
    first = second = third = fourth = floats(0)
    for x in range(span[0], span[1]):
        weights = load(matrix, at + x * LANES)
        first += weights * load_one(rows, start + x)
        second += weights * load_one(rows, start + pitch + x)
        third += weights * load_one(rows, start + 2 * pitch + x)
        fourth += weights * load_one(rows, start + 3 * pitch + x)
    return first, second, third, fourth


@kernel
def mean_frames(
    clip: Array, corner: tuple[int, int, int], step: int, taken: int, out: Array
) -> None:
    """Frame n of `out` is the mean of the `taken` frames that start n · `step` past the corner.

    Both arrays are (c, t, y, x) with contiguous rows, and `out` is float32.
    """
    channels, length, height, width = out.shape
    first, top, left = corner
    share, frame_stride = np.float32(1 / taken), stride(clip, 1)
    for n in range(length):
        time = first + n * step
        for channel in range(channels):
            for y in range(height):
                if width < LANES:
                    for x in range(width):
                        values = clip[channel, time : time + taken, top + y, left + x]
                        out[channel, n, y, x] = values.sum() * share
                    continue
                start = channel * stride(clip, 0) + time * frame_stride
                start += (top + y) * stride(clip, 2) + left
                row = channel * stride(out, 0) + n * stride(out, 1) + y * stride(out, 2)
                for chunk in range(0, width, LANES):
                    x, total = min(chunk, width - LANES), floats(0)
                    for frame in range(taken):
                        at = start + frame * frame_stride + x
                        # Rows lie too far apart for the hardware to foresee them.
                        prefetch(clip, at + step * frame_stride)
                        total += floats(load(clip, at))
                    store(out, row + x, total * share, LANES)
