"""Distances between the surfaces of two label maps, for all classes at once.

A surface is the voxels of a class that have a face on another class, or on the image's edge. Most
surface voxels have their counterpart close by, which a walk through the nearest offsets finds far
sooner than a distance transform would.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from patchmill.engine.kernels.jit import kernel
from patchmill.utils.types import Array

_REACH = 5
# A tree's query for a far point costs about as much as this many voxels of a distance transform.
_VOXELS_PER_QUERY = 50


class _Surfaces(NamedTuple):
    labels: Array
    """Flat, and 0 off the surfaces."""
    voxels: Array
    """The flat indices of the surfaces, sorted by class."""
    spans: dict[int, slice]
    """Each class's part of `voxels`."""


def surface_distances(
    first: Array, second: Array, spacing: Sequence[float]
) -> dict[int, tuple[Array, Array]]:
    """For each class in both maps, the distances from the first's surface voxels, and back.

    The maps are of one integer type, and not negative.
    """
    is_used = (first != 0) | (second != 0)
    if not is_used.any():
        return {}
    box = _hull(is_used)
    padded = [np.pad(labels[box], _REACH) for labels in (first, second)]
    shape, steps = padded[0].shape, np.array(spacing, float)
    strides = np.cumprod([1, *shape[:0:-1]])[::-1]
    surfaces = [_find_surfaces(labels.ravel(), strides) for labels in padded]
    offsets, lengths = _nearest_offsets(strides, steps)
    shared = sorted(surfaces[0].spans.keys() & surfaces[1].spans.keys())

    def distances(source: _Surfaces, target: _Surfaces) -> list[Array]:
        found = np.full(len(source.voxels), np.inf)
        _search_nearby(source.voxels, source.labels, target.labels, offsets, lengths, found)
        for label in shared:
            own = found[source.spans[label]]
            if (is_far := np.isinf(own)).any():
                far = source.voxels[source.spans[label]][is_far]
                ends = far, target.voxels[target.spans[label]]
                points, others = (np.transpose(np.unravel_index(flat, shape)) for flat in ends)
                own[is_far] = _far_distances(points, others, steps)
        return [found[source.spans[label]] for label in shared]

    both = zip(distances(*surfaces), distances(*surfaces[::-1]), strict=True)
    return dict(zip(shared, both, strict=True))


def _hull(is_used: Array) -> tuple[slice, ...]:
    box = []
    for axis in range(is_used.ndim):
        others = tuple(other for other in range(is_used.ndim) if other != axis)
        used = np.flatnonzero(is_used.any(axis=others))
        box.append(slice(used[0], used[-1] + 1))
    return tuple(box)


def _find_surfaces(labels: Array, strides: Array) -> _Surfaces:
    is_surface = np.zeros(len(labels), bool)
    for stride in strides:
        differs = labels[stride:] != labels[:-stride]
        is_surface[stride:] |= differs
        is_surface[:-stride] |= differs
    is_surface &= labels != 0
    voxels = np.flatnonzero(is_surface)
    voxels = voxels[np.argsort(labels[voxels], kind="stable")]
    counts = np.bincount(labels[voxels])
    stops = np.cumsum(counts)
    spans = {n: slice(stops[n] - counts[n], stops[n]) for n in np.flatnonzero(counts).tolist()}
    return _Surfaces(labels * is_surface, voxels, spans)


def _nearest_offsets(strides: Array, spacing: Array) -> tuple[Array, Array]:
    """The flat offsets within a ball, nearest first, and their lengths."""
    moves = np.indices([2 * _REACH + 1] * len(strides)).reshape(len(strides), -1).T - _REACH
    lengths = np.linalg.norm(moves * spacing, axis=1)
    order = np.argsort(lengths, kind="stable")
    order = order[lengths[order] <= _REACH * spacing.min()]
    return moves[order] @ strides, lengths[order]


@kernel
def _search_nearby(
    voxels: Array, source: Array, target: Array, offsets: Array, lengths: Array, out: Array
) -> None:
    for index in range(len(voxels)):
        voxel = voxels[index]
        label = source[voxel]
        for rank in range(len(offsets)):
            if target[np.uint64(voxel + offsets[rank])] == label:
                out[index] = lengths[rank]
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
