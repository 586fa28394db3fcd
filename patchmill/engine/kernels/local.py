"""Changes that depend on a voxel's place or on its neighbours. Arrays are contiguous float32.

A separable weight is `rows[r] * columns[x] + offset` in row r and column x of flattened values.
"""

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import load, load_some, store
from patchmill.engine.kernels.simd import LANES, floats
from patchmill.utils.types import Array, Shape


@kernel
def add_separable(source: Array, out: Array, rows: Array, columns: Array, offset: float) -> None:
    """Add a separable weight. `out` may be the source."""
    width = len(columns)
    for row in range(len(rows)):
        for x in range(0, width, LANES):
            at = row * width + x
            weights = load_some(columns, x) * rows[row] + offset
            store(out, at, load_some(source, at) + weights, width - x)


@kernel
def blend_separable(
    source: Array, other: Array, out: Array, rows: Array, columns: Array, offset: float
) -> None:
    """Go from `source` towards `other` as far as a separable weight says. `out` may be either."""
    width = len(columns)
    for row in range(len(rows)):
        for x in range(0, width, LANES):
            at = row * width + x
            weights = load_some(columns, x) * rows[row] + offset
            values = load_some(source, at)
            store(out, at, values + weights * (load_some(other, at) - values), width - x)


def sharpen(source: Array, strength: float, out: Array) -> None:
    """Subtract a multiple of the Laplacian, with repeated edges. `out` may be the source."""
    volume = source.reshape(-1, *source.shape[-2:])
    padded = np.pad(volume, [(1, 1), (1, 1), (1, 1 + -volume.shape[2] % LANES)], "edge")
    _sharpen(padded, out.ravel(), volume.shape, float(strength))


@kernel
def _sharpen(padded: Array, out: Array, shape: Shape, strength: float) -> None:
    depth, height, width = shape
    row_step = padded.shape[2]
    plane_step = padded.shape[1] * row_step
    for z in range(depth):
        for y in range(height):
            for x in range(0, width, LANES):
                at = (z + 1) * plane_step + (y + 1) * row_step + x + 1
                centre, excess = load(padded, at), floats(0)
                for step in (plane_step, row_step, 1):
                    excess += centre - load(padded, at - step)
                    excess += centre - load(padded, at + step)
                store(out, (z * height + y) * width + x, centre + excess * strength, width - x)
