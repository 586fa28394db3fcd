"""Connected components of a label map that comes a few planes at a time."""

import math

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from patchmill.engine.kernels.runs import Runs
from patchmill.utils.boxes import BOX_COLUMNS, from_corners
from patchmill.utils.types import Array
from patchmill.validation.options import Score
from patchmill.validation.tables import best_first, box_table, in_table_order


class Fragments:
    """Numbers the components within each slab, and notes which of them go on in the next."""

    def __init__(self) -> None:
        self.count = 0
        self._links = [np.empty((2, 0), int)]
        self._last_plane: tuple[Runs, Array] | None = None

    def add(self, labels: Array) -> tuple[Runs, Array]:
        """The runs of the next planes, as `(planes, rows, columns)`, and the fragment of each."""
        runs = Runs.of(labels.reshape(len(labels), -1, labels.shape[-1]))
        roots = runs.components()
        is_root = roots == np.arange(len(roots))
        fragments = self.count + np.cumsum(is_root)[roots] - 1
        self.count += int(is_root.sum())
        if self._last_plane is not None:
            self._link(*self._last_plane, *_plane(runs, fragments, 0))
        self._last_plane = _plane(runs, fragments, len(labels) - 1)
        return runs, fragments

    def cut(self) -> None:
        """Join nothing that follows to what came before."""
        self._last_plane = None

    def components(self) -> Array:
        """Each fragment's component, counted from 0."""
        return joined_by(np.hstack(self._links), self.count)

    def _link(self, above: Runs, earlier: Array, below: Runs, later: Array) -> None:
        size = math.prod(above.shape)
        both = Runs(
            (2, *above.shape[1:]),
            np.concatenate([above.starts, below.starts + size]),
            np.concatenate([above.stops, below.stops + size]),
            np.concatenate([above.values, below.values]),
        )
        fragments = np.concatenate([earlier, later])
        pairs = np.unique(fragments * self.count + fragments[both.components()])
        self._links.append(np.array(np.divmod(pairs, self.count)))


def joined_by(links: Array, count: int) -> Array:
    """The group of each of `count` parts, given pairs `(2, n)`. Part 0 is in group 0."""
    graph = coo_array((np.ones(links.shape[1]), links), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _plane(runs: Runs, fragments: Array, index: int) -> tuple[Runs, Array]:
    size = math.prod(runs.shape[1:])
    rows = slice(*np.searchsorted(runs.starts, [index * size, (index + 1) * size]))
    starts, stops = runs.starts[rows] - index * size, runs.stops[rows] - index * size
    return Runs((1, *runs.shape[1:]), starts, stops, runs.values[rows]), fragments[rows].copy()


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
        self._maxima: list[Array] = []
        self._sums: list[Array] = []
        self._voxels: list[tuple[Array, Array]] = []

    def add(self, labels: Array, chances: Array, by_plane: bool = False) -> None:
        """Add the next planes, which are joined to no others if they are taken `by_plane`.

        `chances` is `(1, *labels.shape)` for the probability of each voxel's label. With a channel
        for each class, a component gets the class that is most likely over all of it.
        """
        if not by_plane:
            self._add(labels, chances)
            return
        for index in range(len(labels)):
            self._fragments.cut()
            self._add(labels[index : index + 1], chances[:, index : index + 1])

    def table(self, min_voxels: int) -> pd.DataFrame:
        """The boxes of the components that are large enough, best first."""
        if not self._maxima:
            return box_table(np.empty((0, 6)), 1)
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

    def _add(self, labels: Array, chances: Array) -> None:
        runs, fragments = self._fragments.add(labels)
        first_plane, self._planes = self._planes, self._planes + len(labels)
        if not len(fragments):
            return
        lengths = runs.stops - runs.starts
        plane, row, column = np.unravel_index(runs.starts, runs.shape)
        plane = plane + first_plane
        is_inside = labels != 0
        inside = np.stack([channel[is_inside] for channel in chances], axis=1)
        first_voxels = np.cumsum(lengths) - lengths
        # The lower corner is negated, so that one maximum gives both.
        extents = [-plane, -row, -column, plane + 1, row + 1, column + lengths, runs.values]
        maxima = np.column_stack([*extents, np.maximum.reduceat(inside, first_voxels)])
        sums = np.column_stack([lengths, np.add.reduceat(inside, first_voxels)])
        maxima, sums = _pooled(maxima, sums, fragments)
        self._maxima.append(maxima)
        self._sums.append(sums)
        if self._score == "median":
            self._voxels.append((np.repeat(fragments, lengths), inside))

    def _medians(self, components: Array, channels: Array) -> Array:
        fragments, chances = map(np.concatenate, zip(*self._voxels, strict=True))
        owners = components[fragments]
        own = chances[np.arange(len(owners)), channels[owners]]
        return np.asarray(pd.Series(own, dtype=float).groupby(owners).median())


def _pooled(maxima: Array, sums: Array, groups: Array) -> tuple[Array, Array]:
    """Two tables with one row for each group, in their order."""
    order = np.argsort(groups)
    firsts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    maxima, sums = maxima.take(order, axis=0), sums.take(order, axis=0)
    return np.maximum.reduceat(maxima, firsts), np.add.reduceat(sums, firsts)
