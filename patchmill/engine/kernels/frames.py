"""Read blocks of a clip at a lower frame rate and resolution."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import aligned_floats, load, prefetch, store, stride
from patchmill.engine.kernels.separable import Stencil, weighted_sums
from patchmill.engine.kernels.simd import LANES, floats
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
    _, channels, length, height, width = out.shape
    taps, indices, weights = table
    no_stencil = indices[0, :0], weights[0, :0], False
    for sample in samples:
        box, number = boxes[sample], stencils[sample]
        corner, side = (box[0, 0], box[1, 0], box[2, 0]), box[1, 1] - box[1, 0]
        step = (box[0, 1] - box[0, 0]) // length
        taken = step if averages else 1
        if taps[number] == 0:
            mean_frames(clip, corner, step, taken, out[sample])
            continue
        stencil = indices[number, : taps[number]], weights[number, : taps[number]], False
        # Rows of whole vectors start on cache lines.
        pitch = -(-side // LANES) * LANES
        shapes = (length, side, pitch), (length, height, width)
        frames = aligned_floats(length * side * pitch)
        frames[:] = 0
        block = frames.reshape(1, length, side, pitch)[..., :side]
        for channel in range(channels):
            mean_frames(clip[channel : channel + 1], corner, step, taken, block)
            target = as_strided(out[sample, channel], (length * height * width,), (4,))
            weighted_sums(frames, target, shapes, no_stencil, stencil, stencil)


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
