"""What every reader of scans gives: values, and where they lie."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.types import Array

MAX_VOXELS = 2**31 - 2**24

# Within so many steps of zero, float32 holds each to a sixteenth.
_FLOAT32_STEPS = 2**20


class Placement(NamedTuple):
    """Where a file's voxels lie."""

    grid: Grid
    """Sheared, if the file's voxels are."""
    other_grids: tuple[Grid, ...] = ()
    """Where other programs put the file's voxels. Masks that they saved lie there too."""
    depths: Array | None = None
    """For uneven slices, which are resampled to `grid`: the z of each in that grid's voxels."""

    @classmethod
    def of(cls, grid: Grid, *other_grids: Grid, depths: Array | None = None) -> "Placement":
        """A placement without shear, if that moves no voxel by half its size."""
        square = grid_of(squared(axes_of(grid)), grid.origin, grid.size)
        corners = corners_of(grid)
        shift = np.abs(square.to_voxels(grid.to_world(corners)) - corners).max()
        if is_sheared(grid) and shift < 0.5:
            return cls(square, (grid, *other_grids) if depths is None else other_grids, depths)
        return cls(grid, other_grids, depths)

    @property
    def slice_depths(self) -> Array:
        """The z in `grid` of each of the file's slices."""
        return np.arange(self.grid.size[2]) if self.depths is None else self.depths

    def slices_for(self, index: int) -> range:
        """The slices of `grid` that one of the file's stands for. Only an outlier has none."""
        if self.depths is None:
            return range(index, index + 1)
        depth, count = self.depths[index], self.grid.size[2]
        below = self.depths[self.depths < depth - 0.01].max(initial=-np.inf)
        above = self.depths[self.depths > depth + 0.01].min(initial=np.inf)
        first = min(np.ceil((below + depth) / 2), np.rint(depth))
        last = max(np.floor((depth + above) / 2), np.rint(depth))
        return range(int(max(first, 0)), int(min(last + 1, count)))

    def restack(self, labels: Array) -> Array:
        """Bring labels (z, y, x) from the file's slices to those of `grid`."""
        if self.depths is None:
            return labels
        restacked = np.zeros(self.grid.size[::-1], labels.dtype)
        for index, plane in enumerate(labels):
            for z in self.slices_for(index):
                np.copyto(restacked[z], plane, where=restacked[z] == 0)
        return restacked


class Image(NamedTuple):
    """One channel of a scan, or a mask."""

    values: Array
    """(z, y, x), in the machine's byte order."""
    placement: Placement
    name: str = ""
    modality: str = ""
    """DICOM's code for it, or "picture", where the file tells."""
    padding: float | None = None
    """The value, below all others, of the voxels that the scanner did not measure."""

    @property
    def grid(self) -> Grid:
        """Where `values` lie."""
        return self.placement.grid


def grid_of(axes: Array, origin: Array | tuple[float, ...], size: tuple[int, ...]) -> Grid:
    """The grid whose steps along x, y and z are the columns of `axes`."""
    spacing = np.linalg.norm(axes, axis=0)
    # Adding zero turns −0.0 into 0.0.
    parts = [spacing, np.add(origin, 0.0), axes / spacing + 0.0]
    return Grid(tuple(map(int, size)), *(tuple(part.ravel().tolist()) for part in parts))


def axes_of(grid: Grid) -> Array:
    """A grid's steps along x, y and z, as columns."""
    axes: Array = np.reshape(grid.direction, (3, 3)) * grid.spacing
    return axes


def spans_space(axes: Array) -> bool:
    """Whether three steps are finite and do not lie in one plane."""
    if not np.isfinite(axes).all():
        return False
    return bool(abs(np.linalg.det(axes)) > 1e-3 * np.linalg.norm(axes, axis=0).prod())


def is_sheared(grid: Grid) -> bool:
    """Whether a grid's axes are further from right angles than rounding explains."""
    directions = np.reshape(grid.direction, (3, 3))
    return not np.allclose(directions.T @ directions, np.eye(3), atol=1e-5)


def squared(axes: Array) -> Array:
    """Steps at right angles that keep the rows' direction, and the slices' planes."""
    directions, triangle = np.linalg.qr(axes)
    square: Array = directions * np.diag(triangle)
    return square


def corners_of(grid: Grid) -> Array:
    """The eight outermost voxels (y, x, z)."""
    return np.array(list(itertools.product(*((0, size - 1) for size in grid.shape))))


def real_values(stored: Array, slope: float, intercept: float) -> Array:
    """`stored × slope + intercept`, as float32 unless that would round distinct values together."""
    is_far = abs(intercept) > abs(slope) * _FLOAT32_STEPS
    dtype = np.float64 if is_far else np.promote_types(stored.dtype, np.float32)
    values: Array = np.multiply(stored, slope, dtype=dtype)
    values += intercept
    return values


def check_size(size: tuple[int, ...], name: str) -> None:
    """Refuse an image that is too large before any memory is taken."""
    if math.prod(size) > MAX_VOXELS:
        sides = " × ".join(map(str, size))
        raise InputError(f"{name} has {sides} voxels, over the limit of {MAX_VOXELS:,}")


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turn whatever a library raises on a faulty file into one line that names the file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{path} does not exist, or is a link to nothing") from None
    except PermissionError:
        raise InputError(f"{path} may not be read: change its permissions") from None
    except Exception as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        reason = lines[0]
        if isinstance(error, RuntimeError):
            # ITK begins with the places in its source.
            reason = lines[-1].split("): ")[-1].removeprefix("sitk::ERROR: ").strip()
        raise InputError(f"{path} is damaged or cut short ({reason}): replace it") from None
