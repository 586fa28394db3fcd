"""Displacement fields: cubic B-splines on a coarse grid of control points."""

import numpy as np

from patchmill.transforms.kernels.jit import inline, kernel
from patchmill.transforms.kernels.memory import load, stride
from patchmill.transforms.kernels.simd import LANES, Lanes, floats
from patchmill.utils.types import Array

DenseField = tuple[Array, Array, Array]
"""A field evaluated along n1 and n2, and the four control rows and weights of each n0."""

NO_FIELD: DenseField = np.empty((0, 0, 0, 0), "f4"), np.empty((0, 4), "i8"), np.empty((0, 4), "f4")


@inline
def displacement(field: DenseField, axis: int, i: int, j: int, k: int) -> Lanes:
    """One component of the field at the voxels (i, j, k), (i, j, k + 1) and so on."""
    values, rows, weights = field
    offset = axis * stride(values, 0) + (j * stride(values, 2) if values.shape[2] > 1 else 0) + k
    total = floats(0)
    for tap in range(4):
        total += load(values, offset + rows[i, tap] * stride(values, 1)) * weights[i, tap]
    return total


@inline
def _spline_tap(position: float, tap: int, size: int) -> tuple[int, float]:
    """The index and weight of one of the four control points around a position."""
    index = int(np.floor(position)) + tap - 1
    distance = abs(position - index)
    weight = (2 - distance) ** 3 / 6 if distance > 1 else 2 / 3 + distance**2 * (distance / 2 - 1)
    return min(max(index, 0), size - 1), weight


@kernel
def densify(controls: Array, origin: Array, step: Array, shape: tuple[int, ...]) -> DenseField:
    """Prepare controls (3, g0, g1, g2) for voxels v of `shape` at `origin + step * v`."""
    rows = np.empty((3, max(shape) + LANES, 4), "i8")
    weights = np.empty(rows.shape, "f4")
    for axis in range(3):
        for v in range(shape[axis] + LANES):
            for tap in range(4):
                position, size = origin[axis] + step[axis] * v, controls.shape[axis + 1]
                rows[axis, v, tap], weights[axis, v, tap] = _spline_tap(position, tap, size)

    _, grid0, grid1, _ = controls.shape
    size1, size2 = shape[1] if grid1 > 1 else 1, (shape[2] + LANES - 1) // LANES * LANES
    values, lines = np.empty((3, grid0, size1, size2), "f4"), np.empty((grid1, size2), "f4")
    for component in range(3):
        for a in range(grid0):
            for b in range(grid1):
                for k in range(size2):
                    total = np.float32(0)
                    for tap in range(4):
                        index = np.uint64(rows[2, k, tap])
                        total += weights[2, k, tap] * controls[component, a, b, index]
                    lines[b, k] = total
            for j in range(size1):
                r0, r1, r2, r3 = rows[1, j, 0], rows[1, j, 1], rows[1, j, 2], rows[1, j, 3]
                w0, w1, w2, w3 = (
                    weights[1, j, 0],
                    weights[1, j, 1],
                    weights[1, j, 2],
                    weights[1, j, 3],
                )
                for k in range(size2):
                    values[component, a, j, k] = (
                        w0 * lines[r0, k]
                        + w1 * lines[r1, k]
                        + w2 * lines[r2, k]
                        + w3 * lines[r3, k]
                    )
    return values, rows[0], weights[0]


@kernel
def evaluate(controls: Array, positions: Array) -> Array:
    """The field (d, g0, g1, g2) at positions (n, 3) on its grid, as (n, d)."""
    values = np.zeros((len(positions), len(controls)))
    for point in range(len(positions)):
        for taps in range(64):
            a, weight0 = _spline_tap(positions[point, 0], taps // 16, controls.shape[1])
            b, weight1 = _spline_tap(positions[point, 1], taps // 4 % 4, controls.shape[2])
            c, weight2 = _spline_tap(positions[point, 2], taps % 4, controls.shape[3])
            for component in range(len(controls)):
                values[point, component] += (
                    weight0 * weight1 * weight2 * controls[component, a, b, c]
                )
    return values


@kernel
def smooth_noise(noise: Array, cell: float, sigma: float) -> Array:
    """Turn white noise (n, cells) into control points (cells + 4, n) of Gaussian-filtered noise.

    Each value stands for `cell` voxels of unit variance, and control point p sits on the centre
    of cell p - 2. The spline itself smooths, so the filter here is narrower than `sigma`.
    """
    count, cells = noise.shape
    variance = max(sigma**2 - cell**2 / 3, 0.16)
    reach = int(4 * np.sqrt(variance) / cell) + 1
    controls = np.zeros((cells + 4, count), "f4")
    for shift in range(-reach, reach + 1):
        density = np.exp(-0.5 * (shift * cell) ** 2 / variance) / np.sqrt(2 * np.pi * variance)
        weight = np.float32(density * np.sqrt(cell))
        for source in range(max(0, -2 - shift), min(cells, cells + 2 - shift)):
            for line in range(count):
                controls[source + shift + 2, line] += weight * noise[line, source]
    return controls
