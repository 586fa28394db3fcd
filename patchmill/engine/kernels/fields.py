"""Displacement fields: cubic B-splines on a coarse grid.

Each axis of a grid has one control point, or four and more. Beyond the second and the last but
one, the field is constant.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from patchmill.engine.kernels.jit import inline, kernel, subroutine
from patchmill.engine.kernels.memory import aligned_floats, gather, load, load_one, store, stride
from patchmill.engine.kernels.noise import add_noise
from patchmill.engine.kernels.pointwise import statistics
from patchmill.engine.kernels.simd import LANES, Lanes, floats
from patchmill.engine.kernels.taps import cubic_weights
from patchmill.utils.types import Array, Shape

DenseField = tuple[Array, Array, Array]
"""A field evaluated along n1 and n2, and the first control row and four weights of each n0."""

FieldRow = tuple[Any, ...]
Triple = tuple[float, ...]

NO_FIELD: DenseField = np.empty((0, 0, 0, 0), "f4"), np.zeros(1, "i4"), np.zeros((4, 1), "f4")


@inline
def field_row(field: DenseField, i: int, j: int) -> FieldRow:
    """What `displacement` needs for the voxels (i, j, k) of any k."""
    values, first, weights = field
    i = i if values.size else 0
    offset = first[i] * stride(values, 1) + (j * stride(values, 2) if values.shape[2] > 1 else 0)
    return (
        offset,
        floats(weights[0, i]),
        floats(weights[1, i]),
        floats(weights[2, i]),
        floats(weights[3, i]),
    )


@inline
def displacement(values: Array, row: FieldRow, axis: int, k: int) -> Lanes:
    """One component of the field in a row, from voxel k on."""
    offset, step = row[0] + axis * stride(values, 0) + k, stride(values, 1)
    near = load(values, offset) * row[1] + load(values, offset + step) * row[2]
    return near + (
        load(values, offset + 2 * step) * row[3] + load(values, offset + 3 * step) * row[4]
    )


@inline
def _spline_tap(position: float, size: int) -> tuple[int, tuple[float, ...]]:
    """The first of the four control points around a position, and their weights."""
    position = max(min(position, size - 2), 1)
    cell = max(min(int(position), size - 3), 1)
    return cell - 1, cubic_weights(position - cell)


@kernel
def densify(
    controls: Array,
    basis: Array,
    origin: Triple,
    step: Triple,
    components: Shape,
    axes: Shape,
    shape: Shape,
) -> DenseField:
    """Evaluate a field for a kernel, whose axis n is `axes[n]` of `origin`, `step` and `shape`.

    `controls` have that order already. Component n of the result is row `components[n]` of the
    basis, and is left unwritten if there is no such row.
    """
    _, grid0, grid1, grid2 = controls.shape
    size1 = shape[axes[1]] if grid1 > 1 else 1
    size2 = (shape[axes[2]] + LANES - 1) // LANES * LANES
    first0, weights0 = _spline_taps(origin[axes[0]], step[axes[0]], shape[axes[0]], grid0)
    first1, weights1 = _spline_taps(origin[axes[1]], step[axes[1]], size1, grid1)
    first2, weights2 = _spline_taps(origin[axes[2]], step[axes[2]], size2, grid2)

    # Vectors start on cache lines, and an odd number of those keeps planes in different sets.
    plane = (size1 * size2 // LANES | 1) * LANES
    memory = aligned_floats(3 * grid0 * plane)
    strides = 4 * grid0 * plane, 4 * plane * (grid0 > 1), 4 * size2, 4
    line, lines = np.empty(max(grid2, 4), "f4"), aligned_floats(grid1 * size2)
    step2 = stride(controls, 3) if grid2 > 1 else 0
    for component in range(3):
        for a in range(grid0 if components[component] < len(basis) else 0):
            start = (component * grid0 + a) * plane
            for b in range(grid1):
                line[:] = 0
                for n in range(len(controls)):
                    share = basis[components[component], n]
                    row = (
                        n * stride(controls, 0) + a * stride(controls, 1) + b * stride(controls, 2)
                    )
                    for c in range(len(line) if share else 0):
                        line[c] += share * load_one(controls, row + c * step2)
                target, at = (lines, b * size2) if grid1 > 1 else (memory, start)
                for k in range(0, size2, LANES):
                    run, total = gather(line, 0, load(first2, k), (0, 0, 0, 0)), floats(0)
                    for tap in range(4):
                        total += run[tap] * load(weights2, tap * size2 + k)
                    store(target, at + k, total, LANES)
            for j in range(size1 if grid1 > 1 else 0):
                for k in range(0, size2, LANES):
                    total = floats(0)
                    for tap in range(4):
                        total += load(lines, (first1[j] + tap) * size2 + k) * weights1[tap, j]
                    store(memory, start + j * size2 + k, total, LANES)
    return as_strided(memory, (3, grid0, size1, size2), strides), first0, weights0


@subroutine
def _spline_taps(origin: float, step: float, count: int, size: int) -> tuple[Array, Array]:
    """The first of four control points for each of `count` positions, and their weights."""
    first, weights = np.empty(count, "i4"), np.empty((4, count), "f4")
    for v in range(count):
        first[v], taps = _spline_tap(origin + step * v, size)
        for tap in range(4):
            weights[tap, v] = taps[tap]
    return first, weights


@kernel
def evaluate(controls: Array, basis: Array, origin: Triple, step: Triple, voxels: Array) -> Array:
    """The field at float64 positions (n, dim)."""
    _, grid0, grid1, grid2 = controls.shape
    values = np.zeros(voxels.shape)
    for point in range(len(voxels)):
        first0, weights0 = _spline_tap(origin[0] + step[0] * voxels[point, 0], grid0)
        first1, weights1 = _spline_tap(origin[1] + step[1] * voxels[point, 1], grid1)
        first2, weights2 = _spline_tap(origin[2] + step[2] * voxels[point, -1], grid2)
        for component in range(len(controls)):
            total = 0.0
            for taps in range(64):
                a, b, c = taps // 16, taps // 4 % 4, taps % 4
                at = (
                    min(first0 + a, grid0 - 1),
                    min(first1 + b, grid1 - 1),
                    min(first2 + c, grid2 - 1),
                )
                total += weights0[a] * weights1[b] * weights2[c] * controls[component][at]
            for axis in range(len(basis)):
                values[point, axis] += basis[axis, component] * total
    return values


@kernel
def smooth_noise(
    count: int, cells: Shape, step: Triple, sigma: float, seed: int
) -> tuple[Array, float]:
    """The controls of `count` components of Gaussian-filtered noise, and their extreme.

    Along each axis, one of the `cells` stands for 1 / `step` voxels of unit variance, and control
    point p sits on the centre of cell p - 2. Axes whose step is 0 stay as they are.
    """
    size0, size1, size2 = cells
    noise = np.zeros(count * size0 * size1 * size2, np.float32)
    add_noise(noise, noise, 0.0, 1.0, 0.0, seed)
    values, size0 = _smooth_axis(noise, count, size0, step[0], sigma)
    values, size1 = _smooth_axis(values, count * size0, size1, step[1], sigma)
    values, size2 = _smooth_axis(values, count * size0 * size1, size2, step[2], sigma)
    lowest, highest, _, _ = statistics(values)
    return values.reshape(count, size0, size1, size2), max(-lowest, highest)


@subroutine
def _smooth_axis(
    values: Array, before: int, cells: int, step: float, sigma: float
) -> tuple[Array, int]:
    """Filter the middle axis of a flattened (before, cells, after)."""
    if step == 0:
        return values, cells
    after, cell = len(values) // (before * cells), 1 / step
    # The spline itself smooths, so the filter here is narrower than sigma.
    variance = max(sigma**2 - cell**2 / 3, 0.16)
    reach = min(int(4 * np.sqrt(variance) * step) + 1, cells + 2)
    controls = np.zeros(before * (cells + 4) * after, "f4")
    for shift in range(-reach, reach + 1):
        density = np.exp(-0.5 * (shift * cell) ** 2 / variance) / np.sqrt(2 * np.pi * variance)
        weight = np.float32(density * np.sqrt(cell))
        for line in range(before):
            source, target = line * cells * after, (line * (cells + 4) + shift + 2) * after
            for at in range(max(0, -2 - shift) * after, min(cells, cells + 2 - shift) * after):
                controls[np.uint64(target + at)] += weight * values[np.uint64(source + at)]
    return controls, cells + 4
