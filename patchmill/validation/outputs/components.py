"""Connected components of a label map that comes a few planes at a time."""

import math
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.runs import Runs
from patchmill.utils.boxes import BOX_COLUMNS, from_corners
from patchmill.utils.types import Array, Shape
from patchmill.validation.options import Score
from patchmill.validation.tables import best_first, box_table, in_table_order, no_boxes

_Plane = tuple[Runs, Array]
"""The runs of one plane, and the fragment of each."""


class Fragments:
    """Numbers the components within each slab, and notes which of them go on in the next."""

    def __init__(self) -> None:
        self.count = 0
        self._links = [np.empty((2, 0), int)]
        self._last_plane: _Plane | None = None
        self._edge_rows: dict[int, list[_Plane]] = defaultdict(list)

    def add(self, labels: Array, section: slice | None = None) -> tuple[Runs, Array]:
        """The runs of the next planes, as `(planes, rows, columns)`, and the fragment of each.

        `section` says which rows they hold, if not all. Each section gets all planes in order.
        """
        runs = Runs.of(labels.reshape(len(labels), -1, labels.shape[-1]))
        roots = runs.components()
        is_root = roots == np.arange(len(roots))
        fragments = self.count + np.cumsum(is_root)[roots] - 1
        self.count += int(is_root.sum())
        if self._last_plane is not None:
            self._links.append(self._touching(self._last_plane, _plane(runs, fragments, 0)))
        self._last_plane = _plane(runs, fragments, len(labels) - 1)
        if section is not None:
            for row in {section.start, section.stop - 1}:
                self._edge_rows[row].append(_row(runs, fragments, row - section.start))
        return runs, fragments

    def cut(self) -> None:
        """Do not join the next plane to the one before."""
        self._last_plane = None

    def components(self) -> Array:
        """Each fragment's component, counted from 0 in the order of their first fragments."""
        edges = {row: _stacked(parts) for row, parts in self._edge_rows.items()}
        seams = [self._touching(edges[row], edges[row + 1]) for row in edges if row + 1 in edges]
        return joined_by(np.hstack(self._links + seams), self.count)

    def _touching(self, first: _Plane, second: _Plane) -> Array:
        """The pairs of fragments that are one across two neighbouring planes."""
        both, fragments = _stacked([first, second])
        both = both._replace(shape=(2, *first[0].shape[1:]))
        pairs = np.unique(fragments * self.count + fragments[both.components()])
        return np.array(np.divmod(pairs, self.count))


def joined_by(links: Array, count: int) -> Array:
    """The group of each of `count` parts, given pairs `(2, n)`. Part 0 is in group 0."""
    graph = coo_array((np.ones(links.shape[1]), links), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _plane(runs: Runs, fragments: Array, index: int) -> _Plane:
    size = math.prod(runs.shape[1:])
    rows = slice(*np.searchsorted(runs.starts, [index * size, (index + 1) * size]))
    starts, stops = runs.starts[rows] - index * size, runs.stops[rows] - index * size
    return Runs((1, *runs.shape[1:]), starts, stops, runs.values[rows]), fragments[rows].copy()


def _row(runs: Runs, fragments: Array, index: int) -> _Plane:
    """One row of each plane, which together make a plane."""
    depth, _, width = runs.shape
    planes, rows, columns = np.unravel_index(runs.starts, runs.shape)
    is_own = rows == index
    own, starts = runs.select(is_own), (planes * width + columns)[is_own]
    stops = starts + own.stops - own.starts
    return Runs((1, depth, width), starts, stops, own.values), fragments[is_own]


def _stacked(planes: list[_Plane]) -> _Plane:
    """One plane with the rows of several."""
    starts, stops, size = [], [], 0
    for runs, _ in planes:
        starts.append(runs.starts + size)
        stops.append(runs.stops + size)
        size += math.prod(runs.shape)
    width = planes[0][0].shape[-1]
    values = np.concatenate([runs.values for runs, _ in planes])
    joined = Runs((1, size // width, width), np.concatenate(starts), np.concatenate(stops), values)
    return joined, np.concatenate([fragments for _, fragments in planes])


class ObjectFinder:
    """Finds the box, class, size and score of each component.

    Parameters
    ----------
    axes
        The axes of the planes that are added, with the one that counts them first.
    score
        Which probability within a component is its score. The median keeps one for each voxel.
    """

    def __init__(self, axes: str, score: Score) -> None:
        self._axes, self._score = axes, score
        self._fragments, self._planes = Fragments(), 0
        self._section: slice | None = None
        self._maxima: list[Array] = []
        self._sums: list[Array] = []
        self._voxels: list[tuple[Array, Array]] = []

    def add(
        self,
        labels: Array,
        probabilities: Array,
        by_plane: bool = False,
        section: slice | None = None,
    ) -> None:
        """Add the next planes, which are joined to no others if they are taken `by_plane`.

        `probabilities` is `(1, *labels.shape)` for that of each voxel's label. With a channel for
        each class, a component gets the class that is most likely over all of it. With a new
        `section` of the rows, planes start from the first again.
        """
        if section != self._section:
            self._section, self._planes = section, 0
            self._fragments.cut()
        if not by_plane:
            self._add(labels, probabilities)
            return
        for index in range(len(labels)):
            self._fragments.cut()
            self._add(labels[index : index + 1], probabilities[:, index : index + 1])

    def table(self, min_voxels: int) -> pd.DataFrame:
        """The boxes of the components that are large enough, best first."""
        if not self._maxima:
            return no_boxes()
        components = self._fragments.components()
        maxima, sums = _pooled(np.vstack(self._maxima), np.vstack(self._sums), components)
        lower, upper, labels, peaks = np.hsplit(maxima, [3, 6, 7])
        channels = sums[:, 1:].argmax(axis=1)
        classes = labels[:, 0] if peaks.shape[1] == 1 else channels + 1
        if self._score == "max":
            scores = peaks[np.arange(len(peaks)), channels]
        else:
            scores = self._medians(components, channels)
        shown = [0, 2] if len(self._axes) == 2 else [0, 1, 2]
        boxes = in_table_order(from_corners(np.abs(lower[:, shown]), upper[:, shown]), self._axes)
        table = box_table(boxes, classes, scores)[sums[:, 0] >= min_voxels]
        # Equal scores must rank alike, whichever way the planes were cut.
        return best_first(table.sort_values([*BOX_COLUMNS, "class"]))

    def _add(self, labels: Array, probabilities: Array) -> None:
        first_fragment, first_plane = self._fragments.count, self._planes
        runs, fragments = self._fragments.add(labels, self._section)
        self._planes += len(labels)
        if not len(fragments):
            return
        count = self._fragments.count - first_fragment
        maxima = np.full((count, 7 + len(probabilities)), -np.inf)
        sums = np.zeros((count, 1 + len(probabilities)))
        flat = probabilities.reshape(len(probabilities), -1)
        flat = flat if flat.dtype == np.float32 else flat.astype(float)
        owners = fragments - first_fragment
        _pool_runs(runs.starts, runs.stops, owners, flat, runs.shape, maxima, sums)
        corner = np.array([first_plane, self._section.start if self._section else 0, 0])
        maxima[:, :6] += np.concatenate([-corner, corner])
        maxima[owners, 6] = runs.values
        self._maxima.append(maxima)
        self._sums.append(sums)
        if self._score == "median":
            inside = flat[:, labels.ravel() != 0].T
            self._voxels.append((np.repeat(fragments, runs.stops - runs.starts), inside))

    def _medians(self, components: Array, channels: Array) -> Array:
        fragments, probabilities = map(np.concatenate, zip(*self._voxels, strict=True))
        owners = components[fragments]
        own = probabilities[np.arange(len(owners)), channels[owners]]
        return np.asarray(pd.Series(own, dtype=float).groupby(owners).median())


@kernel
def _pool_runs(
    starts: Array,
    stops: Array,
    owners: Array,
    probabilities: Array,
    shape: Shape,
    maxima: Array,
    sums: Array,
) -> None:
    """Fill a row for each owner of some runs.

    `maxima` has its upper corner behind its negated lower one, so that one maximum gives both, then
    room for its label, and its highest probabilities. `sums` has its size and their totals.
    """
    _, height, width = shape
    for run in range(len(starts)):
        owner, start, stop = owners[run], starts[run], stops[run]
        line, column = divmod(start, width)
        plane, row = divmod(line, height)
        extents = (-plane, -row, -column, plane + 1, row + 1, column + stop - start)
        for place in range(6):
            maxima[owner, place] = max(maxima[owner, place], extents[place])
        sums[owner, 0] += stop - start
        for channel in range(len(probabilities)):
            highest, total = probabilities[channel, start], 0.0
            for voxel in range(np.uint64(start), np.uint64(stop)):
                highest = max(highest, probabilities[channel, voxel])
                total += probabilities[channel, voxel]
            maxima[owner, 7 + channel] = max(maxima[owner, 7 + channel], highest)
            sums[owner, 1 + channel] += total


def _pooled(maxima: Array, sums: Array, groups: Array) -> tuple[Array, Array]:
    """Two tables with one row for each group, in their order."""
    order = np.argsort(groups)
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    maxima, sums = maxima.take(order, axis=0), sums.take(order, axis=0)
    return np.maximum.reduceat(maxima, firsts), np.add.reduceat(sums, firsts)
