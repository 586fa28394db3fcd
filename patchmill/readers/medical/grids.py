"""Choose the store's grid, and bring masks onto their image's."""

import itertools

import numpy as np
import SimpleITK as sitk

from patchmill.engine.kernels.labels import find_objects
from patchmill.engine.regrid import resample_labels
from patchmill.readers.medical.reading import check_size
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.labels import as_labels
from patchmill.utils.types import Array

# Headers that differ by less than this share of a voxel differ by rounding.
_ROUNDING = 0.05


def upright(grid: Grid, spacing: tuple[float, float, float] | None) -> Grid:
    """The grid with axes nearest to left, posterior and superior, and optionally a new spacing.

    `spacing` is (y, x, z). The field of view keeps its centre.
    """
    axes = np.reshape(grid.direction, (3, 3))
    order = list(
        max(itertools.permutations(range(3)), key=lambda o: np.abs(axes[range(3), o]).sum())
    )
    axes = axes[:, order] * np.where(axes[range(3), order] < 0, -1, 1)
    size, steps = np.take(grid.size, order), np.take(grid.spacing, order)
    if spacing is not None:
        wanted = np.take(spacing, [1, 0, 2])
        size, steps = np.maximum(np.rint(size * steps / wanted), 1).astype(int), wanted
        check_size(tuple(size.tolist()), f"at spacing {spacing} the scan")
    centre = grid.to_world(np.subtract(grid.shape, 1) / 2)
    origin = centre - axes @ (steps * (size - 1) / 2)
    return Grid(*(tuple(values.ravel().tolist()) for values in (size, steps, origin, axes)))


def align_mask(mask: sitk.Image, image: Grid, name: str) -> tuple[Array, list[str]]:
    """A mask's labels (z, y, x) on the image's grid, and a note if the headers had to align it."""
    labels, grid = as_labels(sitk.GetArrayFromImage(mask), name), Grid.of(mask)
    if are_alike(grid, image):
        return labels, []
    if np.allclose([*grid.spacing, *grid.origin], [1, 1, 1, 0, 0, 0]):
        raise InputError(
            f"{name} has size {grid.size} and no position in its header, but the image has size "
            f"{image.size} at {np.round(image.origin, 2).tolist()}: copy the image's header to it"
        )
    _, lower, upper = find_objects(labels)
    if not _holds(image, grid.to_world(np.concatenate([lower, upper - 1])[:, [1, 2, 0]])):
        raise InputError(
            f"by their headers, objects in {name} lie outside the image: is it the right mask?"
        )
    return resample_labels(labels, grid, image), [
        f"{name} is on another grid; aligned by its header"
    ]


def are_alike(first: Grid, second: Grid) -> bool:
    """Whether two grids differ by rounding at most."""
    corners = _corners(first)
    error = np.abs(second.to_voxels(first.to_world(corners)) - corners).max()
    return tuple(first.size) == tuple(second.size) and bool(error < _ROUNDING)


def covers(outer: Grid, inner: Grid) -> bool:
    """Whether all of one grid lies within another, give or take a voxel."""
    return _holds(outer, inner.to_world(_corners(inner)))


def _corners(grid: Grid) -> Array:
    return np.array(list(itertools.product(*((0, size - 1) for size in grid.shape))))


def _holds(grid: Grid, world: Array) -> bool:
    voxels = grid.to_voxels(world)
    return bool((voxels >= -1).all() and (voxels <= grid.shape).all())
