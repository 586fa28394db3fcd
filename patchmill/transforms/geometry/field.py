"""Smooth displacement fields, kept as a coarse grid until a kernel needs them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.transforms.kernels.fields import DenseField, densify, evaluate, smooth_noise
from patchmill.utils.types import Array, Shape


class Field(NamedTuple):
    """A cubic B-spline whose value at voxel v is taken at `origin + step * v` on its grid."""

    controls: Array
    """float32 `(dim, *grid)`. The field is constant along an axis with one control point."""
    origin: Array
    step: Array

    @classmethod
    def elastic(
        cls, rng: np.random.Generator, shape: Shape, alpha: float, sigma: float, axes: Sequence[int]
    ) -> "Field":
        """`alpha` times noise from (−1, 1) under a Gaussian filter, within and along `axes`.

        Noise is drawn once per cell of about `sigma` voxels, which gives the amplitude and the
        smoothness of noise per voxel. As there, it fades at the edges, beyond which there is none.
        """
        cells = [
            math.ceil(size / max(sigma, 1)) if axis in axes else 1
            for axis, size in enumerate(shape)
        ]
        noise = rng.standard_normal((len(axes), *cells), dtype=np.float32)
        # Each pass smooths the last axis and moves it to the front.
        for axis in reversed(range(len(shape))):
            others, lines = noise.shape[:-1], noise.reshape(-1, cells[axis])
            cell = shape[axis] / cells[axis]
            noise = smooth_noise(lines, cell, float(sigma)) if axis in axes else lines.T
            noise = noise.reshape(-1, *others)
        controls = np.zeros((len(shape), *noise.shape[:-1]), np.float32)
        for component, axis in enumerate(axes):
            controls[axis] = noise[..., component] * (alpha / math.sqrt(3))
        step = np.divide(cells, shape)
        return cls(controls, 1.5 + step / 2, step)

    def mapped(self, linear: Array) -> "Field":
        """The same field with a matrix applied to its vectors."""
        controls = np.einsum("ab,b...->a...", linear.astype(np.float32), self.controls)
        return Field(controls, self.origin, self.step)

    def seen_through(self, matrix: Array) -> "Field | None":
        """The field at `matrix @ v` as a function of v, or None unless axes map onto axes."""
        linear = matrix[:-1, :-1]
        if np.count_nonzero(linear) != len(linear):
            return None
        axes = np.abs(linear).argmax(axis=0)
        return Field(
            self.controls.transpose(0, *(axes + 1)),
            (self.origin + self.step * matrix[:-1, -1])[axes],
            self.step[axes] * linear.sum(axis=0),
        )

    def reach(self) -> list[float]:
        """A bound on the displacement along each axis."""
        bounds: list[float] = np.abs(self.controls).reshape(len(self.step), -1).max(axis=1).tolist()
        return bounds

    def at(self, voxels: Array) -> Array:
        """The displacements `(n, dim)` at positions `(n, dim)`."""
        dim = len(self.step)
        positions = np.zeros((len(voxels), 3))
        positions[:, :dim] = self.origin + self.step * voxels
        return evaluate(self.controls if dim == 3 else self.controls[..., None], positions)

    def dense(self, components: Sequence[int], axes: Sequence[int], shape: Shape) -> DenseField:
        """Lay the field out for a kernel. A 2D field counts as having a flat third axis."""
        controls, origin, step = self
        if len(step) == 2:
            controls = np.zeros((3, *controls.shape[1:], 1), np.float32)
            controls[:2, ..., 0] = self.controls
            origin, step = np.array([*origin, 0.0]), np.array([*step, 0.0])
        order = list(axes)
        controls = controls[list(components)].transpose(0, *[axis + 1 for axis in order])
        return densify(controls, origin[order], step[order], tuple([shape[axis] for axis in order]))
