"""Distances between the surfaces of two label maps, for all classes at once.

A surface is the voxels of a class that have a face on another class, or on the image's edge. Most
surface voxels have their counterpart close by, which a walk through the nearest offsets finds far
sooner than a distance transform would.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from patchmill.engine.kernels.jit import kernel
from patchmill.utils.regions import Region
from patchmill.utils.types import Array, Shape

_REACH = 5
MARGIN = _REACH + 1
"""How many voxels around a block must be seen, to know the surfaces that are within reach."""
# A tree's query for a far point costs about as much as this many voxels of a distance transform.
_VOXELS_PER_QUERY = 50


class _Piece(NamedTuple):
    """The surface voxels of one class within one block."""

    voxels: Array
    """Flat indices into a box of `shape`, whose first voxel lies at `corner`."""
    ranks: Array
    """For each, which of the nearest offsets leads to the other surface, or one past the last."""
    shape: Shape
    corner: Array

    def positions(self, which: Array | slice) -> Array:
        """Where some of the voxels lie in the whole map."""
        indices = np.transpose(np.unravel_index(self.voxels[which], self.shape))
        return np.asarray(indices + self.corner)


class Surfaces:
    """Gathers the surfaces of two label maps block by block, in six bytes for each of their voxels.

    Parameters
    ----------
    spacing
        The size of a voxel along each axis.
    """

    def __init__(self, spacing: Sequence[float]) -> None:
        self._spacing = np.array(spacing, float)
        self._moves, self._lengths = _nearest_moves(self._spacing)
        self._pieces: list[dict[int, list[_Piece]]] = [defaultdict(list), defaultdict(list)]

    def add(self, first: Array, second: Array, block: Region, corner: Array) -> None:
        """Add a `block` of two arrays that start at `corner`, and show `MARGIN` around it.

        They are of one integer type, and not negative.
        """
        is_used = (first != 0) | (second != 0)
        if not is_used[block].any():
            return
        box = _hull(is_used)
        shifts = [part.start - _REACH for part in box]
        own = tuple(
            slice(max(part.start - shift, 0), part.stop - shift)
            for part, shift in zip(block, shifts, strict=True)
        )
        surfaces = [_surfaces_of(np.pad(labels[box], _REACH)) for labels in (first, second)]
        for pieces, source, target in zip(self._pieces, surfaces, surfaces[::-1], strict=True):
            for label, voxels, ranks in self._search(source, target, own):
                pieces[label].append(_Piece(voxels, ranks, source.shape, corner + shifts))

    def distances(self) -> Iterator[tuple[int, list[Array]]]:
        """Each class that both maps have, with the distances from the first's surface, and back."""
        first, second = self._pieces
        for label in sorted(first.keys() & second.keys()):
            pair = first[label], second[label]
            yield label, [self._distances(*pair), self._distances(*pair[::-1])]

    def _search(
        self, source: Array, target: Array, block: Region
    ) -> Iterator[tuple[int, Array, Array]]:
        """Each class, with its surface voxels in a block and their ranks."""
        is_own = np.zeros(source.shape, bool)
        np.not_equal(source[block], 0, out=is_own[block])
        voxels = np.flatnonzero(is_own).astype(np.uint32)
        labels = source.ravel()[voxels]
        offsets = self._moves @ _steps_of(source.shape)
        ranks = np.full(len(voxels), len(offsets), np.uint16)
        _search_nearby(voxels, labels, target.ravel(), offsets, ranks)
        order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
        stops = np.cumsum(counts)
        for label in np.flatnonzero(counts).tolist():
            rows = order[stops[label] - counts[label] : stops[label]]
            yield label, voxels[rows], ranks[rows]

    def _distances(self, source: list[_Piece], target: list[_Piece]) -> Array:
        ranks = np.concatenate([piece.ranks for piece in source])
        distances: Array = np.append(self._lengths, np.inf)[ranks]
        if (is_far := np.isinf(distances)).any():
            far = [piece.positions(piece.ranks == len(self._lengths)) for piece in source]
            others = np.vstack([piece.positions(slice(None)) for piece in target])
            distances[is_far] = _far_distances(np.vstack(far), others, self._spacing)
        return distances


def _hull(is_used: Array) -> tuple[slice, ...]:
    box = []
    for axis in range(is_used.ndim):
        others = tuple(other for other in range(is_used.ndim) if other != axis)
        used = np.flatnonzero(is_used.any(axis=others))
        box.append(slice(used[0], used[-1] + 1))
    return tuple(box)


def _steps_of(shape: Shape) -> Array:
    """How far apart neighbours along each axis are in a flat array."""
    return np.cumprod([1, *shape[:0:-1]])[::-1]


def _surfaces_of(padded: Array) -> Array:
    """A label map with a rim of zeros, set to 0 off its surfaces."""
    labels = padded.ravel()
    is_surface = np.zeros(len(labels), bool)
    for step in _steps_of(padded.shape):
        differs = labels[step:] != labels[:-step]
        is_surface[step:] |= differs
        is_surface[:-step] |= differs
    return np.asarray(labels * is_surface).reshape(padded.shape)


def _nearest_moves(spacing: Array) -> tuple[Array, Array]:
    """The moves within a ball, nearest first, and their lengths."""
    moves = np.indices([2 * _REACH + 1] * len(spacing)).reshape(len(spacing), -1).T - _REACH
    lengths = np.linalg.norm(moves * spacing, axis=1)
    order = np.argsort(lengths, kind="stable")
    order = order[lengths[order] <= _REACH * spacing.min()]
    return moves[order], lengths[order]


@kernel
def _search_nearby(
    voxels: Array, labels: Array, target: Array, offsets: Array, ranks: Array
) -> None:
    for index in range(len(voxels)):
        voxel, label = np.int64(voxels[index]), labels[index]
        for rank in range(len(offsets)):
            if target[np.uint64(voxel + offsets[rank])] == label:
                ranks[index] = rank
                break


def _far_distances(points: Array, others: Array, spacing: Array) -> Array:
    """The distance from each of some voxels to the nearest of others."""
    lower = np.minimum(points.min(axis=0), others.min(axis=0))
    size = np.maximum(points.max(axis=0), others.max(axis=0)) + 1 - lower
    if _VOXELS_PER_QUERY * len(points) < size.prod():
        tree = KDTree(others * spacing, leafsize=32, balanced_tree=False)
        return np.asarray(tree.query(points * spacing)[0])
    is_free = np.ones(size, bool)
    is_free[*(others - lower).T] = False
    nearest = ndimage.distance_transform_edt(
        is_free, spacing, return_distances=False, return_indices=True
    )
    moves = nearest[:, *(points - lower).T].T + lower - points
    return np.asarray(np.linalg.norm(moves * spacing, axis=1))
