"""Passes over label maps. They skip background a vector at a time."""

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import load, store
from patchmill.engine.kernels.simd import LANES, any_lane, like, where
from patchmill.utils.types import Array


def find_objects(labels: Array) -> tuple[Array, Array, Array]:
    """Return the sorted positive ids of an integer array, their lower and their upper corners.

    Memory grows with the number of ids, not with their size.
    """
    volume = np.ascontiguousarray(labels).reshape(-1, *labels.shape[-2:])
    capacity = 256
    while not fill_table(volume, table := np.zeros((capacity, 7), "i8")):
        capacity *= 32
    found = table[table[:, 0] > 0]
    found = found[found[:, 0].argsort()]
    return found[:, 0], found[:, 4 - labels.ndim : 4], found[:, 7 - labels.ndim :]


@kernel
def fill_table(volume: Array, table: Array) -> bool:
    """Fill a hash table with rows of id, lower corner, upper corner. False if it gets half full."""
    size0, size1, size2 = volume.shape
    room = len(table) // 2
    for i in range(size0):
        for j in range(size1):
            row = (i * size1 + j) * size2
            if size2 >= LANES and _is_background(volume, row, size2):
                continue
            for k in range(0, size2, LANES):
                stop = min(k + LANES, size2)
                if row + k + LANES <= volume.size and not any_lane(load(volume, row + k) > 0):
                    continue
                start = k
                while start < stop:
                    end = _end_of_run(volume, row, i, j, start, stop)
                    if volume[i, j, start] > 0:
                        room -= _extend(table, np.int64(volume[i, j, start]), i, j, start, end)
                        if room < 0:
                            return False
                    start = end
    return True


@inline
def _is_background(volume: Array, row: int, width: int) -> bool:
    highest = load(volume, row + width - LANES)
    for k in range(0, width - LANES, LANES):
        lanes = load(volume, row + k)
        highest = where(lanes > highest, lanes, highest)
    return not any_lane(highest > 0)


@inline
def _end_of_run(volume: Array, row: int, i: int, j: int, start: int, stop: int) -> int:
    label = volume[i, j, start]
    if stop - start == LANES and not any_lane(load(volume, row + start) != label):
        return stop
    end = start + 1
    while end < stop and volume[i, j, end] == label:
        end += 1
    return end


@inline
def _extend(table: Array, label: np.int64, i: int, j: int, start: int, end: int) -> int:
    """Grow the label's box by a run of voxels. Return 1 if the label is new."""
    mask = len(table) - 1
    slot = (label * 0x9E3779B97F4A7C1 >> 32) & mask
    while table[slot, 0] != 0 and table[slot, 0] != label:
        slot = (slot + 1) & mask
    is_new = table[slot, 0] == 0
    if is_new:
        table[slot, 0], table[slot, 1], table[slot, 2], table[slot, 3] = label, i, j, start
    table[slot, 2], table[slot, 3] = min(table[slot, 2], j), min(table[slot, 3], start)
    table[slot, 4], table[slot, 5] = i + 1, max(table[slot, 5], j + 1)
    table[slot, 6] = max(table[slot, 6], end)
    return 1 if is_new else 0


@kernel
def relabel(labels: Array, old: Array, new: Array) -> None:
    """In a contiguous vector, replace each of the sorted, positive `old` ids by its `new` one."""
    label = replacement = labels.dtype.type(0)
    for start in range(0, len(labels), LANES):
        stop = min(start + LANES, len(labels))
        if stop - start == LANES:
            lanes = load(labels, start)
            if not any_lane(lanes > 0):
                continue
            if not any_lane(lanes != label):
                store(labels, start, like(replacement, labels), LANES)
                continue
        for at in range(start, stop):
            if labels[at] <= 0:
                continue
            if labels[at] != label:
                label = replacement = labels[at]
                index = np.searchsorted(old, np.int64(label))
                if index < len(old) and old[index] == label:
                    replacement = labels.dtype.type(new[index])
            labels[at] = replacement
