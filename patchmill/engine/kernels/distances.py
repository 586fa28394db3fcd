"""Euclidean distances to the two nearest labels, for all objects of a mask at once.

The two nearest labels of a volume are among the two nearest of its lines, so the search goes axis
by axis. It merges whole rows, which vectorises, and stops where no voxel of a row can gain.
"""

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel, subroutine
from patchmill.utils.types import Array, Shape

Nearest = tuple[Array, Array, Array]
"""For each voxel the nearest label, and the squared distances to it and to the next other one."""


@kernel
def two_nearest(labels: Array, steps: Array, reach: float, counts_background: bool) -> Nearest:
    """Search a 3D int32 mask whose voxels are `steps` apart, up to a distance of `reach`.

    Negative labels are passed over, and so is 0 unless it `counts_background`. In that case
    nothing is searched for the background's own voxels.
    """
    limit = np.float32(reach * reach)
    owners = labels.copy()
    first = np.empty(labels.shape, np.float32)
    second = np.empty(labels.shape, np.float32)
    _start(owners.ravel(), first.ravel(), second.ravel(), limit, counts_background)
    nearest = owners, first, second
    for axis in range(3):
        if labels.shape[axis] > 1:
            nearest = _search_along(nearest, axis, steps[axis], limit)
    return nearest


@inline
def _start(
    owners: Array, first: Array, second: Array, limit: np.float32, counts_background: bool
) -> None:
    lowest, zero = 0 if counts_background else 1, np.float32(0)
    for k in range(len(owners)):
        label = owners[k]
        first[k] = zero if label >= lowest else limit
        second[k] = zero if label == 0 and counts_background else limit
        owners[k] = label if label >= lowest else -1


@subroutine
def _search_along(known: Nearest, axis: int, step: float, limit: np.float32) -> Nearest:
    found = known[0].copy(), known[1].copy(), known[2].copy()
    shape = known[0].shape
    has_label = np.empty(shape[:2], np.bool_)
    for i, j in np.ndindex(shape[:2]):
        has_label[i, j] = _count_under(known[1][i, j], limit) > 0
    for i, j in np.ndindex(shape[:2]):
        for offset in range(1, shape[axis]):
            cost = np.float32((offset * step) ** 2)
            if _count_over(found[2][i, j], cost) == 0:
                break
            for shift in (-offset, offset):
                other_i = i + shift if axis == 0 else i
                other_j = j + shift if axis == 1 else j
                along = shift if axis == 2 else 0
                is_inside = 0 <= other_i < shape[0] and 0 <= other_j < shape[1]
                if is_inside and has_label[other_i, other_j]:
                    ours = i, j, max(-along, 0)
                    theirs = other_i, other_j, max(along, 0)
                    _merge(found, ours, known, theirs, shape[2] - abs(along), cost)
    return found


@inline
def _merge(
    found: Nearest, ours: Shape, known: Nearest, theirs: Shape, length: int, cost: np.float32
) -> None:
    """Offer a run of `known`, from the voxel `theirs` on, to the run of `found` from `ours` on."""
    i, j, start = ours
    owners = found[0][i, j, start:]
    firsts, seconds = found[1][i, j, start:], found[2][i, j, start:]
    i, j, start = theirs
    rivals = known[0][i, j, start:]
    rival_firsts, rival_seconds = known[1][i, j, start:], known[2][i, j, start:]
    for k in range(length):
        owner, first, second = owners[k], firsts[k], seconds[k]
        rival = rivals[k]
        rival_first, rival_second = rival_firsts[k] + cost, rival_seconds[k] + cost
        second = min(second, rival_second)
        seconds[k] = second if owner == rival else min(second, max(first, rival_first))
        owners[k] = rival if rival_first < first else owner
        firsts[k] = min(first, rival_first)


@inline
def _count_over(row: Array, bound: np.float32) -> int:
    count = 0
    for k in range(len(row)):
        count += row[k] > bound
    return count


@inline
def _count_under(row: Array, bound: np.float32) -> int:
    count = 0
    for k in range(len(row)):
        count += row[k] < bound
    return count


@kernel
def divide_by_peaks(labels: Array, values: Array) -> None:
    """Divide each object's values by their largest. Both are vectors, and ids are small."""
    peaks = np.zeros(max(labels.max(), 0) + 1, np.float32)
    for at, label in enumerate(labels):
        if label > 0:
            peaks[label] = max(peaks[label], values[at])
    for at, label in enumerate(labels):
        if label > 0:
            values[at] /= peaks[label]
