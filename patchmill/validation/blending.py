"""Blend overlapping tiles, and give out the planes that no further tile reaches."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from patchmill.engine.kernels.blend import accumulate
from patchmill.utils.regions import Region, whole
from patchmill.utils.types import Array, Shape
from patchmill.validation.outputs.spool import Spool, with_dense_rows

Blend = Literal["gaussian", "uniform"]

_SIGMAS_PER_TILE = 8
# Few enough to stay in the cache through the passes that reduce them.
_VALUES_IN_A_SLAB = 2**22


class Slab(NamedTuple):
    """Some finished planes of a case's output."""

    values: Array
    """`(channels, planes, *the other axes)`. They are overwritten once the next slab is taken."""
    axis: int
    """The axis of the case that counts the planes."""
    start: int
    shape: Shape
    """That of the whole output."""
    section: slice | None = None
    """The rows that it has of each plane, if not all. Rows count the first of the other axes."""

    @property
    def region(self) -> Region:
        """Where the planes lie in the output."""
        region = list(whole(self.shape))
        del region[self.axis]
        region[0] = self.section or region[0]
        region.insert(self.axis, slice(self.start, self.start + self.values.shape[1]))
        return tuple(region)

    def in_case_order(self, values: Array) -> Array:
        """A view of `(channels, planes, ...)` with the axes of the case."""
        return np.moveaxis(values, 1, self.axis + 1)


class _Section(NamedTuple):
    """Some rows of all planes."""

    start: int
    stop: int
    reach: int
    """Where the tiles end that start in these rows."""


class Blender:
    """Adds tiles up in a ring of planes, which moves along one axis.

    The tiles form a grid, so their weights can be made to sum to 1 along each axis beforehand. That
    saves a second array for the sum of weights, and a pass to divide by it.

    Parameters
    ----------
    tiles, tile_size
        The start and stop of all tiles along each axis, and their size with padding.
    views
        How often each tile is added.
    axis, depth
        The axis along which tiles come, and how many planes can be unfinished. By default all.
    cuts
        The rows at which further sections start. The ring then moves through one after the other.
    scratch
        The folder for the sums of the rows that a section shares with the next.
    """

    def __init__(
        self,
        tiles: Array,
        tile_size: Shape,
        blend: Blend,
        views: int,
        axis: int = 0,
        depth: int | None = None,
        cuts: Sequence[int] = (),
        scratch: Path | None = None,
    ) -> None:
        self._shape: Shape = tuple(tiles[:, 1::2].max(axis=0).tolist())
        self._axis, self._depth = axis, depth or self._shape[axis]
        self._order = sorted(range(len(tile_size)), key=lambda other: other != axis)
        self._weights = [
            _axis_weights(tiles[:, 2 * n], tile_size[n], self._shape[n], blend) for n in self._order
        ]
        for weights in self._weights[0].values():
            weights /= views
        self._sections = _sections(tiles.reshape(len(tiles), -1, 2)[:, self._order[1]], cuts)
        self._is_cut, self._scratch = bool(cuts), scratch
        self._ring: Array | None = None
        self._seam: Spool | None = None
        self._next_seam: Spool | None = None
        self._finished = 0

    def add(self, values: Array, coordinates: Array) -> None:
        """Add one tile `(channels, *tile_size)`, padding included."""
        if self._ring is None:
            rows = max(section.reach - section.start for section in self._sections)
            others = [self._shape[axis] for axis in self._order[2:]]
            self._ring = np.zeros((len(values), self._depth, rows, *others), np.float32)
        starts, stops = coordinates.reshape(-1, 2)[self._order].T.tolist()
        values = np.moveaxis(values, self._axis + 1, 1)[:, *map(slice, np.subtract(stops, starts))]
        values = with_dense_rows(values, np.float32)
        along, *across = (axis[start] for axis, start in zip(self._weights, starts, strict=True))
        first_row = self._sections[0].start
        rows_in_ring = slice(starts[1] - first_row, stops[1] - first_row)
        for start, planes in self._spans(starts[0], stops[0], self._depth):
            out = self._ring[:, planes, rows_in_ring, *map(slice, starts[2:], stops[2:])]
            part = slice(start - starts[0], start - starts[0] + out.shape[1])
            _accumulate(out, values[:, part], [along[part], *across])

    def take(self, stop: int) -> Iterator[Slab]:
        """Give out the planes up to `stop`, and free them. The last plane ends a section."""
        assert self._ring is not None
        section, length = self._sections[0], self._shape[self._axis]
        is_last = len(self._sections) == 1
        rows = slice(section.start, section.stop) if self._is_cut else None
        most = max(_VALUES_IN_A_SLAB // self._ring[:, 0].size, 1)
        for start, planes in self._spans(self._finished, stop, most):
            sums = self._ring[:, planes, : section.reach - section.start]
            yield Slab(self._across_seams(sums, start), self._axis, start, self._shape, rows)
            if start + self._depth < length or not is_last:
                sums[...] = 0
        self._finished = stop
        if stop == length and not is_last:
            del self._sections[0]
            self._seam, self._next_seam = self._next_seam, None
            self._finished = 0

    def everything(self) -> Array:
        """`(channels, *spatial)`, if the ring holds all planes."""
        assert self._ring is not None
        blended = np.moveaxis(self._ring, 1, self._axis + 1)
        assert blended.shape[1:] == self._shape
        return blended

    def _across_seams(self, sums: Array, start: int) -> Array:
        """Add what the section before has left, keep the next one's rows, and return the others."""
        planes = slice(start, start + sums.shape[1])
        if self._seam is not None:
            earlier = self._seam.read((planes, *whole(self._seam.shape[1:])))
            sums[:, :, : earlier.shape[2]] += earlier
        section = self._sections[0]
        own, shared = np.split(sums, [section.stop - section.start], axis=2)
        if shared.size:
            if self._next_seam is None:
                shape = (self._shape[self._axis], *shared.shape[2:])
                self._next_seam = Spool(len(sums), shape, np.float32, self._scratch)
            self._next_seam.write((planes, *whole(shared.shape[2:])), shared)
        return own

    def _spans(self, start: int, stop: int, most: int) -> Iterator[tuple[int, slice]]:
        """Stretches of at most so many planes that do not wrap, and their places in the ring."""
        while start < stop:
            first = start % self._depth
            count = min(stop - start, self._depth - first, most)
            yield start, slice(first, first + count)
            start += count


def _sections(spans: Array, cuts: Sequence[int]) -> list[_Section]:
    """From the first row and the stop of each tile."""
    edges = [0, *cuts, int(spans.max())]
    return [
        _Section(start, stop, reach=int(spans[spans[:, 0] < stop, 1].max()))
        for start, stop in itertools.pairwise(edges)
    ]


def _accumulate(out: Array, values: Array, weights: list[Array]) -> None:
    if out.ndim == 3:
        accumulate(out[:, None], values[:, None], np.ones(1, np.float32), *weights)
    else:
        accumulate(out, values, *weights)


def _axis_weights(starts: Array, side: int, size: int, blend: Blend) -> dict[int, Array]:
    """The weights along one axis, by where a tile starts."""
    offsets = (np.arange(side) - (side - 1) / 2) * _SIGMAS_PER_TILE / side
    profile = (np.exp(-(offsets**2) / 2) if blend == "gaussian" else np.ones(side))[:size]
    total, distinct = np.zeros(size), np.unique(starts).tolist()
    for start in distinct:
        total[start : start + side] += profile
    return {at: (profile / total[at : at + side]).astype(np.float32) for at in distinct}
