"""The order in which a case's tiles are read, so that few planes are unfinished at a time."""

import bisect
import math
import weakref
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.loaders import TiledIterator
from patchmill.utils.types import Array, Batch, Shape

# Wider cases are walked in sections, so that their unfinished planes take about 0.5 GB.
_VALUES_IN_A_SECTION = 2**27
# In narrower sections, the rows that go to disk would outweigh the memory that is saved.
_LEAST_TILES_ACROSS = 4
# A network's channels are not known before it has run.
_USUAL_CHANNELS = 3


class Walk(NamedTuple):
    """A way through one case."""

    pid: str
    tiles: Array
    """The start and stop of each tile along each of the case's axes."""
    size: Shape
    """The size of a tile as the network sees it, and so without the sliced axis."""
    sliced: int | None
    axis: int
    """The axis along which the walk advances."""
    chunks: list[Array]
    """The rows of `tiles` that the network gets in each call."""
    cuts: tuple[int, ...] = ()
    """Where further sections start along `row_axis`. Each is walked from end to end in turn."""

    @property
    def row_axis(self) -> int:
        """The first axis but the one along which the walk advances."""
        return 1 if self.axis == 0 else 0

    @property
    def depth(self) -> int:
        """The most planes that one chunk spans."""
        starts, stops = self.tiles[:, 2 * self.axis], self.tiles[:, 2 * self.axis + 1]
        return int(max(stops[rows[-1]] - starts[rows[0]] for rows in self.chunks))

    def finished_by(self, number: int) -> int:
        """How many planes of its section no chunk after this one reaches."""
        if number + 1 == len(self.chunks) or self._section(number + 1) != self._section(number):
            return int(self.tiles[:, 2 * self.axis + 1].max())
        return int(self.tiles[self.chunks[number + 1][0], 2 * self.axis])

    def _section(self, number: int) -> int:
        return bisect.bisect_right(self.cuts, self.tiles[self.chunks[number][0], 2 * self.row_axis])


def plan_walk(
    patients: TiledIterator, pid: str, tiles_per_chunk: int | None, saves_memory: bool = True
) -> Walk:
    """Walk slice by slice, or else along the axis of which a tile takes the smallest share.

    If all of the output is kept anyway, tiles simply come in their own order.
    """
    tiles, sliced, size = patients.tiles(pid), patients.sliced_axis(pid), patients.size_of(pid)
    count = tiles_per_chunk or patients.tiles_per_chunk
    if not saves_memory:
        return Walk(pid, tiles, size, sliced, sliced or 0, _split(np.arange(len(tiles)), count))
    axis = _longest_axis(tiles, patients.dataset.axes_of(pid)) if sliced is None else sliced
    walk = Walk(pid, tiles, size, sliced, axis, [])
    channels = max(len(patients.dataset.class_names) + 1, _USUAL_CHANNELS)
    cuts = _cuts(walk, channels) if len(size) == 3 else ()
    sections = np.digitize(tiles[:, 2 * walk.row_axis], cuts)
    chunks = []
    for section in range(len(cuts) + 1):
        chunks += _in_layers(np.flatnonzero(sections == section), tiles[:, 2 * axis], count)
    return walk._replace(chunks=chunks, cuts=cuts)


def _cuts(walk: Walk, channels: int) -> tuple[int, ...]:
    slab = walk.tiles[:, 1::2].max(axis=0)
    slab[walk.axis] = walk.tiles[0, 2 * walk.axis + 1]
    starts = np.unique(walk.tiles[:, 2 * walk.row_axis])
    wanted = math.ceil(channels * slab.prod() / _VALUES_IN_A_SECTION)
    count = max(min(wanted, len(starts) // _LEAST_TILES_ACROSS), 1)
    return tuple(int(section[0]) for section in np.array_split(starts, count)[1:])


def _in_layers(rows: Array, starts: Array, count: int) -> list[Array]:
    """Chunks of at most `count` of some tiles, in the order of their `starts`."""
    in_order = rows[np.argsort(starts[rows], kind="stable")]
    layers = in_order.reshape(len(np.unique(starts)), -1)
    # A chunk that straddled two large layers would keep both unfinished.
    groups = _split(layers, max(count // layers.shape[1], 1))
    return [chunk for group in groups for chunk in _split(group.ravel(), count)]


def _split(rows: Array, count: int) -> list[Array]:
    return np.split(rows, range(count, len(rows), count))


def _longest_axis(tiles: Array, axes: str) -> int:
    """Counted in tiles. Rows stay whole, since most layouts keep them together in memory."""
    lengths = tiles[:, 1::2].max(axis=0) / tiles[0, 1::2]
    lengths[axes.index("x")] = 0
    return int(lengths.argmax())


class _Recycler:
    """Allocates arrays in the memory of earlier ones that nothing refers to any more.

    New memory would have to be zeroed by the system, which takes as long as filling it.
    """

    def __init__(self) -> None:
        self._free: list[Array] = []

    def __call__(self, shape: Shape, dtype: np.dtype) -> Array:
        size = math.prod(shape) * dtype.itemsize
        fitting = [(len(free), row) for row, free in enumerate(self._free) if len(free) >= size]
        memory = self._free.pop(min(fitting)[1]) if fitting else np.empty(size, np.uint8)
        # All views of an array on a foreign buffer keep that very array alive.
        array = np.frombuffer(memory[:size].data, dtype)
        weakref.finalize(array, self._free.append, memory)
        return array.reshape(shape)


def read_chunks(patients: TiledIterator, walk: Walk) -> Iterator[Batch]:
    """The batch of each chunk in turn."""
    allocate = _Recycler()
    for rows in walk.chunks:
        yield patients.chunk(walk.pid, walk.tiles[rows], Draft({}, allocate))


def read_ahead(chunks: Iterator[Batch]) -> Generator[Batch, None, None]:
    """The same chunks, each read in a thread while the one before is in use."""
    with ThreadPoolExecutor(1, "patchmill-reader") as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk
