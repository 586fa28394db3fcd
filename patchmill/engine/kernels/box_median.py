"""The median over squares and cubes of any side.

A cube's sorting network has thousands of exchanges and would take minutes to compile. So it is
kept as a table, which one kernel works through for a vector of voxels at a time.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import aligned_floats, load, load_one, store
from patchmill.engine.kernels.networks import sliding_medians
from patchmill.engine.kernels.simd import LANES, where
from patchmill.utils.types import Array, Shape

# This many windows along the first axis share a network.
_TILE = 8


class _Network(NamedTuple):
    """Values lie in slots of one vector each, which are named by their offsets."""

    exchanges: Array
    """Rows of the two slots to read, and of those for the lower and for the higher value."""
    results: Array
    slot_count: int


def box_median(source: Array, side: int, out: Array) -> None:
    """`scipy.ndimage.median_filter` for a plane or a volume of float32. `out` may be the source."""
    window = (side, side if source.ndim == 3 else 1, side)
    volume = source.reshape(len(source), -1, source.shape[-1])
    rounded_up = -len(volume) % _TILE, 0, -volume.shape[2] % LANES
    margins = [(n // 2, (n - 1) // 2 + extra) for n, extra in zip(window, rounded_up, strict=True)]
    padded = np.ascontiguousarray(np.pad(volume, margins, "symmetric"))
    tile = np.indices((side + _TILE - 1, *window[1:])).reshape(3, -1)
    taps = np.array(padded.strides) @ tile // padded.itemsize
    network = _network(side, math.prod(window[1:]))
    _run(padded, out.ravel(), volume.shape, taps, *network)


@functools.cache
def _network(side: int, layer_size: int) -> _Network:
    """Note each exchange of a network whose values are numbers, the inputs first."""
    input_count = (side + _TILE - 1) * layer_size
    exchanges: list[Shape] = []

    def layer(number: int) -> list[int]:
        return list(range(number * layer_size, (number + 1) * layer_size))

    def exchange(first: int, second: int) -> tuple[int, int]:
        low = input_count + 2 * len(exchanges)
        exchanges.append((first, second, low, low + 1))
        return low, low + 1

    results = sliding_medians(layer, side, _TILE, exchange)
    return _assign_slots(exchanges, results, input_count)


def _assign_slots(exchanges: list[Shape], results: list[int], input_count: int) -> _Network:
    """Drop the exchanges that no result depends on, and use slots again to stay in the cache."""
    needed: list[Shape] = []
    last_readers: dict[int, Shape] = dict.fromkeys(results, ())
    for first, second, low, high in reversed(exchanges):
        if low in last_readers or high in last_readers:
            needed.append((first, second, low, high))
            last_readers.setdefault(first, needed[-1])
            last_readers.setdefault(second, needed[-1])

    slots = {value: value for value in range(input_count)}
    free: list[int] = []
    rows, slot_count = [], input_count
    for exchange in reversed(needed):
        free += [slots[value] for value in exchange[:2] if last_readers[value] == exchange]
        for value in exchange[2:]:
            slots[value] = free.pop() if free else slot_count
            slot_count = max(slot_count, slots[value] + 1)
        free += [slots[value] for value in exchange[2:] if value not in last_readers]
        rows.append([slots[value] for value in exchange])
    result_slots = np.array([slots[value] for value in results])
    return _Network(LANES * np.array(rows, np.int32).ravel(), LANES * result_slots, slot_count)


@kernel
def _run(
    padded: Array,
    out: Array,
    shape: Shape,
    taps: Array,
    exchanges: Array,
    results: Array,
    slot_count: int,
) -> None:
    depth, height, width = shape
    slots = aligned_floats(slot_count * LANES)
    for z in range(0, depth, _TILE):
        for y in range(height):
            for x in range(0, width, LANES):
                corner = (z * padded.shape[1] + y) * padded.shape[2] + x
                for tap in range(len(taps)):
                    store(slots, tap * LANES, load(padded, corner + load_one(taps, tap)), LANES)
                for at in range(0, len(exchanges), 4):
                    a = load(slots, load_one(exchanges, at))
                    b = load(slots, load_one(exchanges, at + 1))
                    store(slots, load_one(exchanges, at + 2), where(a < b, a, b), LANES)
                    store(slots, load_one(exchanges, at + 3), where(b < a, a, b), LANES)
                for plane in range(min(_TILE, depth - z)):
                    medians = load(slots, results[plane])
                    store(out, ((z + plane) * height + y) * width + x, medians, width - x)
