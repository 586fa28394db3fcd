"""The order in which a case's tiles are read, so that few planes are unfinished at a time."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from patchmill.loaders import TiledIterator
from patchmill.utils.types import Array, Batch, Shape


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

    @property
    def depth(self) -> int:
        """The most planes that one chunk spans."""
        starts, stops = self.tiles[:, 2 * self.axis], self.tiles[:, 2 * self.axis + 1]
        return int(max(stops[rows[-1]] - starts[rows[0]] for rows in self.chunks))

    def finished_by(self, number: int) -> int:
        """How many planes no chunk after this one reaches."""
        if number + 1 == len(self.chunks):
            return int(self.tiles[:, 2 * self.axis + 1].max())
        return int(self.tiles[self.chunks[number + 1][0], 2 * self.axis])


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
    starts = tiles[:, 2 * axis]
    layers = np.argsort(starts, kind="stable").reshape(len(np.unique(starts)), -1)
    # A chunk that straddled two large layers would keep both unfinished.
    groups = _split(layers, max(count // layers.shape[1], 1))
    chunks = [rows for group in groups for rows in _split(group.ravel(), count)]
    return Walk(pid, tiles, size, sliced, axis, chunks)


def _split(rows: Array, count: int) -> list[Array]:
    return np.split(rows, range(count, len(rows), count))


def _longest_axis(tiles: Array, axes: str) -> int:
    """Counted in tiles. Rows stay whole, since most layouts keep them together in memory."""
    lengths = tiles[:, 1::2].max(axis=0) / tiles[0, 1::2]
    lengths[axes.index("x")] = 0
    return int(lengths.argmax())


def read_chunks(patients: TiledIterator, walk: Walk) -> Iterator[Batch]:
    """The batch of each chunk in turn."""
    for rows in walk.chunks:
        yield patients.chunk(walk.pid, walk.tiles[rows])


def read_ahead(chunks: Iterator[Batch]) -> Generator[Batch, None, None]:
    """The same chunks, each read in a thread while the one before is in use."""
    with ThreadPoolExecutor(1, "patchmill-reader") as reader:
        coming = reader.submit(next, chunks, None)
        while (chunk := coming.result()) is not None:
            coming = reader.submit(next, chunks, None)
            yield chunk
