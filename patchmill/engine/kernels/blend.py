"""Add weighted tiles to a volume."""

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import load, prefetch, store, stride
from patchmill.engine.kernels.simd import LANES
from patchmill.utils.types import Array

# A tile's rows lie too far apart in the volume for the hardware to foresee them.
_ROWS_AHEAD = 4


@kernel
def accumulate(out: Array, tile: Array, weights0: Array, weights1: Array, weights2: Array) -> None:
    """Add a tile times a weight per axis. All are float32, and contiguous along their last axis."""
    channels, size0, size1, size2 = out.shape
    whole = size2 - size2 % LANES
    for channel in range(channels):
        for i in range(size0):
            for j in range(size1):
                weight = weights0[i] * weights1[j]
                source = channel * stride(tile, 0) + i * stride(tile, 1) + j * stride(tile, 2)
                row = channel * stride(out, 0) + i * stride(out, 1) + j * stride(out, 2)
                for k in range(0, whole, LANES):
                    prefetch(out, row + k + _ROWS_AHEAD * stride(out, 2))
                    added = load(tile, source + k) * (load(weights2, k) * weight)
                    store(out, row + k, load(out, row + k) + added, LANES)
                for k in range(whole, size2):
                    out[channel, i, j, k] += tile[channel, i, j, k] * (weights2[k] * weight)
