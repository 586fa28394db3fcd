"""Read a clip at a lower frame rate."""

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import load, prefetch, store, stride
from patchmill.engine.kernels.simd import LANES, floats
from patchmill.utils.types import Array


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
                row = channel * stride(out, 0) + n * stride(out, 1) + y * width
                for chunk in range(0, width, LANES):
                    x, total = min(chunk, width - LANES), floats(0)
                    for frame in range(taken):
                        at = start + frame * frame_stride + x
                        # Rows lie too far apart for the hardware to foresee them.
                        prefetch(clip, at + step * frame_stride)
                        total += floats(load(clip, at))
                    store(out, row + x, total * share, LANES)
