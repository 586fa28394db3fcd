"""GridMask's pattern."""

import math

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import aligned_floats, load, load_some, store
from patchmill.engine.kernels.simd import LANES, floats, floor, ramp, where
from patchmill.utils.types import Array, Shape

# The pattern is made for about this many pixels at a time, which stay in the cache.
_BLOCK = 4096


@kernel
def keep_stripes(
    planes: Array, width: int, period: int, phase: Shape, angle: float, share: float, invert: bool
) -> None:
    """Zero flattened planes `(c, z, pixels)` of a `width`, but for two crossing sets of stripes.

    A stripe takes a `share` of a period. With `invert`, it is the stripes that are zeroed.
    """
    channels, depth, pixels = planes.shape
    cos, sin = np.float32(math.cos(angle) / period), np.float32(math.sin(angle) / period)
    on, off = (0.0, 1.0) if invert else (1.0, 0.0)
    height, rows = pixels // width, max(_BLOCK // width, 1)
    factors = aligned_floats(rows * width + LANES)
    for top in range(0, height, rows):
        bottom = min(top + rows, height)
        for y in range(top, bottom):
            down = floats((phase[0] + 0.5) / period + y * cos)
            across = floats((phase[1] + 0.5) / period - y * sin)
            for x in range(0, width, LANES):
                along = floats(ramp() + x)
                first, second = down + along * sin, across + along * cos
                is_on = (first - floor(first) < share) | (second - floor(second) < share)
                store(factors, (y - top) * width + x, where(is_on, on, off), LANES)
        for channel, z in np.ndindex(channels, depth):
            block = planes[channel, z, top * width : bottom * width]
            for at in range(0, len(block), LANES):
                store(block, at, load_some(block, at) * load(factors, at), len(block) - at)
