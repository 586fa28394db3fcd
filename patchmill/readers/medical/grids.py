"""Choose the store's grid, and bring masks onto their image's."""

import itertools

import numpy as np

from patchmill.engine.kernels.labels import find_objects
from patchmill.engine.regrid import grid_plan, resample_labels
from patchmill.readers.medical.images import (
    Image,
    Placement,
    axes_of,
    check_size,
    corners_of,
    grid_of,
    is_sheared,
    squared,
)
from patchmill.utils.boxes import corners, from_corners
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.labels import as_labels
from patchmill.utils.types import Array

# Headers that differ by less than this share of a voxel differ by rounding.
ROUNDING = 0.05
VERY_THICK = 3
"""Slices over so many times as thick as a pixel get nnU-Net's special care."""
_SAME_STEP = 1e-4
# For each side of the body, the world's axis and the direction along it.
_SIDES = {"L": (0, 1), "P": (1, 1), "S": (2, 1), "I": (2, -1)}


def upright(
    grid: Grid, spacing: tuple[float, float, float] | None = None, orientation: str = "PLS"
) -> Grid:
    """The grid whose (y, x, z) run nearest to the sides in `orientation`, perhaps resampled.

    The field of view keeps its centre, and grows to hold a sheared grid.
    """
    if is_sheared(grid):
        grid = _enclosing(grid)
    axes = np.reshape(grid.direction, (3, 3))
    orders = itertools.permutations(range(3))
    nearest = max(orders, key=lambda order: np.abs(axes[range(3), order]).sum())
    world_axes, signs = np.transpose([_SIDES[orientation[axis]] for axis in (1, 0, 2)])
    order = np.take(nearest, world_axes)
    axes = axes[:, order] * np.where(axes[world_axes, order] < 0, -signs, signs)
    size, steps = np.take(grid.size, order), np.take(grid.spacing, order)
    if spacing is not None:
        wanted = np.take(spacing, [1, 0, 2])
        extents = size * steps
        steps = np.where(np.isclose(steps, wanted, _SAME_STEP), steps, wanted)
        size = np.maximum(np.rint(extents / steps), 1).astype(int)
        check_size(tuple(size.tolist()), f"at spacing {spacing} the scan")
    centre = grid.to_world(np.subtract(grid.shape, 1) / 2)
    origin = centre - axes @ (steps * (size - 1) / 2)
    return Grid(*(tuple(values.ravel().tolist()) for values in (size, steps, origin, axes + 0.0)))


def with_nearest_thick_slices(values: Array, source: Grid, target: Grid) -> tuple[Array, Grid]:
    """Values (z, y, x) and their grid, with the nearest slice in the place of each of the target's.

    Splines would ring across very thick slices. If neither grid has such, nothing changes.
    """
    matrix = grid_plan(source, target).matrix
    own_steps = np.array(source.spacing[::-1])
    steps = own_steps
    if steps.max() <= VERY_THICK * steps.min():
        steps = own_steps * np.abs(matrix[:3, :3]).max(axis=1)
    finest, middle, coarsest = np.sort(steps)
    axis = int(steps.argmax())
    across = np.flatnonzero(matrix[axis, :3])
    if coarsest <= VERY_THICK * finest or np.isclose(middle, coarsest) or len(across) != 1:
        return values, source

    step, start = matrix[axis, across[0]], matrix[axis, 3]
    if abs(step) == 1 and start % 1 == 0:
        return values, source
    depths = start + step * np.arange(target.size[::-1][across[0]])
    nearest = np.floor(depths.round(3) + 0.5).astype(int)
    values = values.take(nearest, axis, mode="clip")
    axes = axes_of(source)
    origin = source.origin + start * axes[:, 2 - axis]
    axes[:, 2 - axis] *= step
    return values, grid_of(axes, origin, values.shape[::-1])


def boxes_on(boxes: Array, source: Grid, target: Grid, outward: bool = False) -> Array:
    """Boxes in another grid's voxels, each of one at least. Edges go to the nearest, or outward."""
    lower, upper = corners(boxes)
    is_upper = np.array(list(itertools.product([False, True], repeat=3)))
    vertices = np.where(is_upper, upper[:, None], lower[:, None]) - 0.5
    moved = (target.to_voxels(source.to_world(vertices)) + 0.5).round(3)
    lower, upper = moved.min(axis=1), moved.max(axis=1)
    middles = np.floor((lower + upper) / 2).clip(0, np.subtract(target.shape, 1))
    if outward:
        lower, upper = np.floor(lower), np.ceil(upper)
    else:
        lower, upper = lower.round(), upper.round()
    lower, upper = lower.clip(0, middles), upper.clip(middles + 1, target.shape)
    return from_corners(lower, upper).astype(np.int64)


def boxes_around(spheres: Array, grid: Grid) -> Array:
    """The boxes of the voxels within spheres (x, y, z, diameter), each of one voxel at least."""
    centres = grid.to_voxels(spheres[:, :3])
    last = np.subtract(grid.shape, 1)
    nearest = np.rint(centres).clip(0, last)
    reach = spheres[:, 3:] / 2 / grid.steps
    lower = np.ceil(centres - reach).clip(0, nearest)
    upper = np.floor(centres + reach).clip(nearest, last) + 1
    return from_corners(lower, upper).astype(np.int64)


def cropped(grid: Grid, boxes: Array) -> Grid:
    """The part of a grid that holds some boxes."""
    lower, upper = corners(boxes)
    start = lower.min(axis=0)
    height, width, depth = (upper.max(axis=0) - start).tolist()
    return grid._replace(size=(width, height, depth), origin=tuple(grid.to_world(start).tolist()))


def align_mask(mask: Image, scan: Placement, name: str, notes: list[str]) -> Array:
    """A mask's labels (z, y, x) on a scan's grid, with a note if they had to be resampled."""
    labels, grid = as_labels(mask.values, name), mask.grid
    own_grids = [grid, *mask.placement.other_grids]
    readings = list(itertools.product([scan.grid, *scan.other_grids], own_grids))
    # A mask of all the scan's voxels is theirs, whichever reading of the two headers says so.
    for fits in (_has_same_voxels, _has_same_lattice):
        for target, source in readings:
            if fits(source, target):
                labels = _copy(labels, source, target, name)
                return labels if target is scan.grid else scan.restack(labels)
        if np.allclose([*grid.spacing, *grid.origin], [1, 1, 1, 0, 0, 0]):
            raise InputError(
                f"{name} has size {grid.size} and no position in its header, but the image has "
                f"size {scan.grid.size} at {np.round(scan.grid.origin, 2).tolist()}: copy the "
                "image's header to it"
            )
    _check_inside(labels, grid, scan.grid, name)
    notes.append(f"{name} is on another grid; aligned by its header")
    return resample_labels(labels, grid, scan.grid)


def align_channel(channel: Image, first: Image) -> Image:
    """A channel that can be resampled to the first one's grid."""
    if first.placement.depths is None and channel.placement.depths is None:
        own_grids = [channel.grid, *channel.placement.other_grids]
        pairs = itertools.product(own_grids, [first.grid, *first.placement.other_grids])
        if any(are_alike(*pair) for pair in pairs):
            return channel._replace(placement=first.placement)
    if not _holds(channel.grid, first.grid.to_world(corners_of(first.grid))):
        raise InputError(
            f"by their headers, channel {channel.name} does not cover all of {first.name}: "
            "register them, or name the smallest first with --channel"
        )
    return channel


def are_alike(first: Grid, second: Grid) -> bool:
    """Whether two grids differ by rounding at most."""
    outermost = corners_of(first)
    error = np.abs(second.to_voxels(first.to_world(outermost)) - outermost).max()
    return tuple(first.size) == tuple(second.size) and bool(error < ROUNDING)


def _enclosing(sheared: Grid) -> Grid:
    """The grid at right angles that holds a sheared one and shares its slices' planes."""
    axes = squared(axes_of(sheared))
    offsets = sheared.to_world(corners_of(sheared)) - sheared.origin
    outermost = np.rint(np.linalg.solve(axes, offsets.T))
    size = tuple((np.ptp(outermost, axis=1) + 1).astype(int).tolist())
    check_size(size, "without its shear the scan")
    return grid_of(axes, sheared.origin + axes @ outermost.min(axis=1), size)


def _steps_in(source: Grid, target: Grid) -> tuple[Array, Array]:
    """The source's axes, as columns, and its origin in the target's whole voxels (x, y, z)."""
    inverse = np.linalg.inv(axes_of(target))
    offset = np.subtract(source.origin, target.origin)
    return np.rint(inverse @ axes_of(source)), np.rint(inverse @ offset)


def _snapped(source: Grid, target: Grid) -> Grid:
    steps, start = _steps_in(source, target)
    return grid_of(axes_of(target) @ steps, target.origin + axes_of(target) @ start, source.size)


def _has_same_lattice(source: Grid, target: Grid) -> bool:
    """Whether one grid is the other, but cropped, padded, mirrored or transposed."""
    steps = _steps_in(source, target)[0]
    is_permutation = np.array_equal(steps @ steps.T, np.eye(3))
    return is_permutation and are_alike(source, _snapped(source, target))


def _has_same_voxels(source: Grid, target: Grid) -> bool:
    if are_alike(source, target):
        return True
    outermost = np.rint(target.to_voxels(source.to_world(corners_of(source))))
    first, last = outermost.min(axis=0), outermost.max(axis=0)
    is_whole = not first.any() and np.array_equal(last + 1, target.shape)
    return is_whole and _has_same_lattice(source, target)


def _copy(labels: Array, source: Grid, target: Grid, name: str) -> Array:
    if are_alike(source, target):
        return labels
    _check_inside(labels, source, target, name)
    return resample_labels(labels, _snapped(source, target), target)


def _check_inside(labels: Array, grid: Grid, scan: Grid, name: str) -> None:
    _, lower, upper = find_objects(labels)
    if not _holds(scan, grid.to_world(np.concatenate([lower, upper - 1])[:, [1, 2, 0]])):
        raise InputError(
            f"by their headers, objects in {name} lie outside the image: is it the right mask?"
        )


def _holds(grid: Grid, world: Array) -> bool:
    """Whether points lie within a grid, give or take a voxel."""
    voxels = grid.to_voxels(world)
    return bool((voxels >= -1).all() and (voxels <= grid.shape).all())
