"""Label maps as runs of equal voxels along their rows, which are far fewer than the voxels."""

import math
from typing import NamedTuple

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.utils.types import Array, Shape

_VOXELS_AT_ONCE = 2**19


class Runs(NamedTuple):
    """The non-zero runs of a label map (z, y, x), in raster order, by their flat indices."""

    shape: Shape
    starts: Array
    stops: Array
    values: Array

    @classmethod
    def of(cls, labels: Array) -> "Runs":
        """Find the runs of an integer array."""
        plane_size = math.prod(labels.shape[1:])
        step = max(1, _VOXELS_AT_ONCE // plane_size)
        found = []
        for z in range(0, len(labels), step):
            voxels = labels[z : z + step].ravel()
            is_start = np.empty(len(voxels), bool)
            np.not_equal(voxels[1:], voxels[:-1], out=is_start[1:])
            is_start[:: labels.shape[2]] = True
            starts = np.flatnonzero(is_start)
            stops = np.append(starts[1:], len(voxels))
            values = voxels[starts]
            keep, offset = values != 0, z * plane_size
            found.append((starts[keep] + offset, stops[keep] + offset, values[keep]))
        return cls(labels.shape, *map(np.concatenate, zip(*found, strict=True)))

    def select(self, which: Array) -> "Runs":
        """The runs at some indices, or under a mask."""
        return Runs(self.shape, self.starts[which], self.stops[which], self.values[which])

    def paint(self, values: Array) -> Array:
        """A label map with one of `values` for each run."""
        labels = np.zeros(self.shape, values.dtype)
        _paint(self.starts, self.stops, values, labels.reshape(-1))
        return labels

    def components(self) -> Array:
        """Each run's connected piece of equal values, as the index of the piece's first run.

        Voxels that touch at a corner are connected.
        """
        depth, height, width = self.shape
        first_runs = np.searchsorted(self.starts, np.arange(depth * height + 1) * width)
        roots = np.arange(len(self.starts))
        values = self.values.astype(np.int64)
        _join_runs(self.starts, self.stops, values, first_runs, (height, width), roots)
        return roots


def split_components(classes: Array) -> tuple[Array, Array]:
    """Number the connected components of each positive class from 1, and list their classes."""
    runs = Runs.of(classes.reshape(-1, *classes.shape[-2:]))
    runs = runs.select(runs.values > 0)
    first_runs, ids = np.unique(runs.components(), return_inverse=True)
    instances = runs.paint(ids.astype(np.int32) + 1).reshape(classes.shape)
    return instances, runs.values[first_runs].astype(np.int64)


@kernel
def _paint(starts: Array, stops: Array, values: Array, out: Array) -> None:
    for run in range(len(starts)):
        out[starts[run] : stops[run]] = values[run]


@kernel
def _join_runs(
    starts: Array, stops: Array, values: Array, first_runs: Array, plane: Shape, roots: Array
) -> None:
    """Union-find over the runs of each row, and of the four earlier rows that it touches."""
    height, width = plane
    for row in range(len(first_runs) - 1):
        for dz, dy in ((0, 0), (0, -1), (-1, -1), (-1, 0), (-1, 1)):
            earlier = row + dz * height + dy
            if earlier < 0 or not 0 <= row % height + dy < height:
                continue
            shift = (row - earlier) * width
            first, last = first_runs[earlier], first_runs[earlier + 1]
            for run in range(first_runs[row], first_runs[row + 1]):
                while first < last and stops[first] + shift < starts[run]:
                    first += 1
                for other in range(first, last):
                    if starts[other] + shift > stops[run]:
                        break
                    if values[other] == values[run]:
                        ours, theirs = _root(roots, run), _root(roots, other)
                        roots[max(ours, theirs)] = min(ours, theirs)
    for run in range(len(roots)):
        roots[run] = roots[roots[run]]


@inline
def _root(roots: Array, run: int) -> int:
    while roots[run] != run:
        roots[run] = roots[roots[run]]
        run = roots[run]
    return run
