"""Smooth displacement fields, kept as a coarse grid until a kernel needs them."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.engine.kernels.fields import DenseField, Triple, densify, evaluate, smooth_noise
from patchmill.engine.kernels.spline import MARGIN
from patchmill.utils.types import Array, Shape

_THIN_PLATE_CELLS = 24


class Field(NamedTuple):
    """`basis @ spline(origin + step * v)` at voxel v, for a cubic B-spline over `controls`.

    A 2D field has a flat third axis.
    """

    controls: Array
    """float32 `(components, g0, g1, g2)`. Each side is 1, for a constant axis, or 4 and more."""
    basis: Array
    """`(dim, components)`: the displacement that each component stands for."""
    origin: tuple[float, ...]
    step: tuple[float, ...]
    largest: float
    """The largest magnitude among the controls."""

    @classmethod
    def elastic(
        cls, seed: int, shape: Shape, alpha: float, sigma: float, axes: Sequence[int]
    ) -> "Field":
        """`alpha` times noise from (−1, 1) under a Gaussian filter, within and along `axes`.

        Noise is sampled once per cell of about `sigma` voxels, which gives the amplitude and the
        smoothness of noise per voxel. As there, it fades at the edges, beyond which there is none.
        """
        cell = max(sigma, 1)
        counts = tuple([math.ceil(shape[axis] / cell) for axis in axes])
        cells, origin, step, unit_vectors = _noise_grid(tuple(shape), tuple(axes), counts)
        controls, largest = smooth_noise(len(axes), cells, step, float(sigma), seed)
        return cls(controls, unit_vectors * (alpha / math.sqrt(3)), origin, step, largest)

    @classmethod
    def thin_plate(cls, offsets: Array, shape: Shape, plane: Sequence[int]) -> "Field":
        """The thin-plate spline that moves an even grid on a plane by `offsets` (2, m, n)."""
        sides, step = [1, 1, 1], [0.0, 0.0, 0.0]
        basis = np.zeros((len(shape), 2))
        for component, axis in enumerate(sorted(plane)):
            sides[axis] = _THIN_PLATE_CELLS + 3
            step[axis] = _THIN_PLATE_CELLS / max(shape[axis] - 1, 1)
            basis[axis, component] = 1
        controls = offsets.reshape(2, -1) @ _thin_plate_controls(*offsets.shape[1:])
        controls = controls.astype(np.float32).reshape(2, *sides)
        return cls(controls, basis, (1.0, 1.0, 1.0), tuple(step), float(np.abs(controls).max()))

    def mapped(self, linear: Array) -> "Field":
        """The same field with a matrix applied to its vectors."""
        return Field(self.controls, linear.dot(self.basis), self.origin, self.step, self.largest)

    def seen_through(self, matrix: Array) -> "Field | None":
        """The field at `matrix @ v` as a function of v, or None unless axes map onto axes."""
        *columns, shifts = matrix[:-1].T.tolist()
        axes, origin, step = [0, 1, 2], list(self.origin), list(self.step)
        for new, column in enumerate(columns):
            sources = [old for old, slope in enumerate(column) if slope]
            if len(sources) != 1:
                return None
            old = axes[new] = sources[0]
            origin[new] = self.origin[old] + self.step[old] * shifts[old]
            step[new] = self.step[old] * column[old]
        controls = self.controls.transpose(0, *[axis + 1 for axis in axes])
        return Field(controls, self.basis, tuple(origin), tuple(step), self.largest)

    def reach(self) -> list[float]:
        """A bound on the displacement along each axis."""
        return [self.largest * sum(map(abs, row)) for row in self.basis.tolist()]

    def at(self, voxels: Array) -> Array:
        """The displacements `(n, dim)` at positions `(n, dim)`."""
        return evaluate(self.controls, self.basis, self.origin, self.step, voxels)

    def dense(self, components: Shape, axes: Shape, shape: Shape) -> DenseField:
        """Lay the field out for a kernel that has its own order of source and output axes."""
        controls = self.controls.transpose(0, axes[0] + 1, axes[1] + 1, axes[2] + 1)
        return densify(controls, self.basis, self.origin, self.step, components, axes, shape)


@functools.lru_cache(256)
def _noise_grid(shape: Shape, axes: Shape, counts: Shape) -> tuple[Shape, Triple, Triple, Array]:
    """The cells, origin, step and unit vectors of a field with `counts` cells along `axes`."""
    cells, origin, step = [1, 1, 1], [1.5, 1.5, 1.5], [0.0, 0.0, 0.0]
    for axis, count in zip(axes, counts, strict=True):
        cells[axis] = count
        step[axis] = count / shape[axis]
        origin[axis] += step[axis] / 2
    return tuple(cells), tuple(origin), tuple(step), np.eye(len(shape)).take(axes, axis=1)


@functools.cache
def _thin_plate_controls(rows: int, columns: int) -> Array:
    """What a unit offset of each grid point adds to the controls: the spline is linear in them."""
    from scipy.interpolate import RBFInterpolator
    from scipy.ndimage import spline_filter1d

    def lattice(*axes: Array) -> Array:
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)

    spline = RBFInterpolator(
        lattice(np.linspace(0, 1, rows), np.linspace(0, 1, columns)), np.eye(rows * columns)
    )
    # Samples reach well beyond the plane, so that the prefilter's borders do not matter.
    stops = np.arange(-MARGIN - 1, _THIN_PLATE_CELLS + MARGIN + 2) / _THIN_PLATE_CELLS
    samples = spline(lattice(stops, stops)).T.reshape(-1, len(stops), len(stops))
    controls = spline_filter1d(spline_filter1d(samples, axis=1), axis=2)
    return np.array(controls[:, MARGIN:-MARGIN, MARGIN:-MARGIN]).reshape(len(samples), -1)
