"""The bilateral filter, at a cost that stays bounded however wide it is.

A narrow one is summed up tap by tap. A wide one goes through a bilateral grid (Paris and Durand,
2006): pixels are spread over coarse cells of y, x and value, which are blurred and read back.
"""

import math

import numpy as np

from patchmill.engine import stencils
from patchmill.engine.kernels.functions import exp2
from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import load, load_one, store
from patchmill.engine.kernels.planar import Canvas
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.engine.kernels.simd import LANES, floats, lane_of, ramp, where
from patchmill.utils.types import Array

# A cell measures about a sigma along each axis. It holds a weight and a weighted value, so a
# vector spans eight levels of value, of which this many lie under a pixel's own.
_LEVELS_BELOW = 3
# Linear interpolation blurs by this variance, in cells.
_LINEAR_VARIANCE = 1 / 6
# 2 to the power of this times x² is the Gaussian of x.
_GAUSSIAN = -0.5 / math.log(2)
# What a pixel and a cell of the grid cost, in taps of the direct sum.
_PIXEL_COST, _CELL_COST = 60, 7
_MOST_CELLS = 2**25


def bilateral(planes: Array, sigma_space: float, sigma_value: float) -> Array:
    """Filter float32 `(n, y, x)` as OpenCV does, over a disc of three sigmas with mirrored borders.

    On a grid, the root mean square error is under a tenth of `sigma_value`.
    """
    radius = max(2, math.ceil(3 * sigma_space))
    out = np.empty(planes.shape, np.float32)
    for plane, result in zip(planes, out, strict=True):
        levels = float(np.ptp(plane)) / sigma_value + LANES // 2
        cells = levels * math.prod(side / sigma_space + 2 for side in plane.shape)
        grid_cost = _PIXEL_COST + _CELL_COST * cells / plane.size
        if grid_cost < math.pi * radius**2 and cells < _MOST_CELLS and min(plane.shape) > 1:
            _on_grid(np.ascontiguousarray(plane), sigma_space, sigma_value, result)
        else:
            result[...] = _directly(plane, radius, sigma_space, sigma_value)
    return out


def _directly(plane: Array, radius: int, sigma_space: float, sigma_value: float) -> Array:
    y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    squares = y**2 + x**2
    disc = squares <= radius**2
    closeness = (squares[disc] * (_GAUSSIAN / sigma_space**2)).astype(np.float32)
    steepness = max(_GAUSSIAN / sigma_value**2, float(np.finfo(np.float32).min))
    canvas = Canvas(plane.shape, radius)
    out = canvas.blank()
    starts = canvas.row_starts()
    _sum_taps(
        canvas.spread(plane),
        out,
        starts,
        plane.shape[1],
        canvas.offsets(disc),
        closeness,
        steepness,
    )
    return canvas.crop(out)


@kernel
def _sum_taps(
    flat: Array,
    out: Array,
    starts: Array,
    width: int,
    offsets: Array,
    closeness: Array,
    steepness: float,
) -> None:
    """A neighbour weighs 2 to the power of `closeness + steepness * difference ** 2`."""
    for start in starts:
        for at in range(start, start + width, LANES):
            centre = load(flat, at)
            total = weights = floats(0)
            for tap in range(len(offsets)):
                difference = load(flat, at + load_one(offsets, tap)) - centre
                weight = exp2(difference * difference * steepness + load_one(closeness, tap))
                total += weight * difference
                weights += weight
            store(out, at, centre + total / weights, LANES)


def _on_grid(plane: Array, sigma_space: float, sigma_value: float, out: Array) -> None:
    # Nodes lie on the outermost pixels, so that mirroring the grid mirrors the plane.
    nodes = [math.ceil((side - 1) / sigma_space) + 1 for side in plane.shape]
    steps = [(count - 1) / (side - 1) for count, side in zip(nodes, plane.shape, strict=True)]
    blurs = []
    for count, step in zip(nodes, steps, strict=True):
        sigma = math.sqrt((sigma_space * step) ** 2 - 2 * _LINEAR_VARIANCE)
        blurs.append(stencils.gaussian(count, sigma, "reflect", round(2.5 * sigma)))
    low = plane.min()
    levels = (plane - low) / np.float32(sigma_value)
    grid = np.zeros((*nodes, 2 * (int(levels.max()) + _LEVELS_BELOW) + LANES), np.float32)
    _spread(levels, grid, *steps)
    _read_back(levels, apply_stencils(grid, [*blurs, None]), *steps)
    out[...] = levels * sigma_value + low


@kernel
def _spread(levels: Array, grid: Array, step_y: float, step_x: float) -> None:
    """Add each pixel to the four nodes around it, blurred along the axis of values."""
    height, width = levels.shape
    nodes_y, nodes_x, depth = grid.shape
    heights, holds_value = floats((ramp() >> 1) - _LEVELS_BELOW), (ramp() & 1) == 1
    for y in range(height):
        top, upper, lower = _shares(y, height, step_y, nodes_y)
        for x in range(width):
            left, near, far = _shares(x, width, step_x, nodes_x)
            level = levels[y, x]
            distance = heights - (level - int(level))
            bell = exp2(distance * distance * (_GAUSSIAN / (1 - _LINEAR_VARIANCE)))
            bell *= where(holds_value, level, 1)
            at = (top * nodes_x + left) * depth + 2 * int(level)
            for row, share in ((at, upper), (at + nodes_x * depth, lower)):
                store(grid, row, load(grid, row) + bell * (share * near), LANES)
                store(grid, row + depth, load(grid, row + depth) + bell * (share * far), LANES)


@kernel
def _read_back(levels: Array, grid: Array, step_y: float, step_x: float) -> None:
    """Replace each level by the grid's weighted mean at its place."""
    height, width = levels.shape
    nodes_y, nodes_x, depth = grid.shape
    for y in range(height):
        top, down = _cell(y, step_y, nodes_y)
        for x in range(width):
            left, right = _cell(x, step_x, nodes_x)
            level = int(levels[y, x])
            at = (top * nodes_x + left) * depth + 2 * (level + _LEVELS_BELOW)
            sums = floats(0)
            for row, share in ((at, 1 - down), (at + nodes_x * depth, down)):
                sums += (load(grid, row) * (1 - right) + load(grid, row + depth) * right) * share
            up = levels[y, x] - level
            weight = lane_of(sums, 0) * (1 - up) + lane_of(sums, 2) * up
            levels[y, x] = (lane_of(sums, 1) * (1 - up) + lane_of(sums, 3) * up) / weight


@inline
def _cell(pixel: int, step: float, nodes: int) -> tuple[int, float]:
    """The node before a pixel, and how far the pixel is on the way to the next."""
    node = min(int(pixel * step), nodes - 2)
    return node, pixel * step - node


@inline
def _shares(pixel: int, size: int, step: float, nodes: int) -> tuple[int, float, float]:
    """The node before a pixel, and what it and the next get of the pixel and its mirror image."""
    node, second = _cell(pixel, step, nodes)
    first = 1 - second
    if 0 < pixel < size - 1:
        if node == 0:
            first *= 2
        if node == nodes - 2:
            second *= 2
    return node, first, second
