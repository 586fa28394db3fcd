"""Choose the cases and the objects of a batch, from the index alone."""

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from patchmill.loaders.detection.objects import ObjectIndex
from patchmill.utils.seeds import below, below_each
from patchmill.utils.types import Array


class _Pool(NamedTuple):
    """Equally likely groups, sorted by their cases."""

    groups: list[int]
    cases: list[int]


class Balancer:
    """Picks objects so that the values of a discrete item come up equally often.

    `bins` numbers each object's value, and a group is the objects of one case that share a bin.
    Every pick takes the same time however many cases there are. It avoids the cases in `used`
    while there is any other, and adds its own to them. Cases are known by their positions.

    Attributes
    ----------
    owners
        The case of each object.
    object_counts
        The number of objects in each case.
    """

    def __init__(self, index: ObjectIndex, bins: Array, random_ratio: float) -> None:
        self.index, self.bins, self._random_ratio = index, bins, random_ratio
        self.object_counts = np.diff(index.starts)
        self._cases = range(len(self.object_counts))
        self.owners = np.repeat(self._cases, self.object_counts)

        self._rows = np.lexsort((bins, self.owners))
        keys = np.stack([self.owners, bins], axis=1)[self._rows]
        groups, sizes = np.unique(keys, axis=0, return_counts=True)
        group_cases, group_bins = groups.T
        self._group_bins: list[int] = group_bins.tolist()

        # Pieces of a class count by voxel, so that specks get their share and no more.
        are_pieces = index.piece_sizes is not None
        weights = index.piece_sizes if index.piece_sizes is not None else np.ones(len(bins), int)
        self._totals = np.append(0, weights[self._rows].cumsum())
        self._group_totals = self._totals[np.append(0, sizes.cumsum())]

        def pool(members: Array) -> _Pool:
            return _Pool(members.tolist(), group_cases[members].tolist())

        self._all_groups = pool(np.arange(len(groups)))
        self._any = self._all_groups if are_pieces else pool(np.arange(len(groups)).repeat(sizes))
        self._by_bin = {
            value: pool(np.flatnonzero(group_bins == value))
            for value in np.unique(group_bins).tolist()
        }

    def any_case(self, rng: np.random.Generator, used: set[int]) -> int:
        """A uniform case."""
        return _pick(rng, self._cases, used)

    def forced(self, rng: np.random.Generator, count: int, used: set[int]) -> Array:
        """The rows of objects: each of the bin that came up least so far, or now and then any."""
        groups, seen = [], Counter[int]()
        for takes_any in (rng.random(count) < self._random_ratio).tolist():
            pool = self._any if takes_any else self._by_bin[_rarest(rng, self._by_bin, seen)]
            groups.append(pool.groups[_pick(rng, pool.cases, used)])
            seen[self._group_bins[groups[-1]]] += 1
        return self._objects_of(rng, groups)

    def forced_within(self, rng: np.random.Generator, cases: Iterable[int]) -> Array:
        """As `forced`, but one object from each of some cases that have any."""
        groups, seen = [], Counter[int]()
        for case in cases:
            own = range(*_run_of(self._all_groups.cases, case))
            by_bin = {self._group_bins[group]: group for group in own}
            rarest = _rarest(rng, by_bin, seen)
            groups.append(by_bin[rarest])
            seen[rarest] += 1
        return self._objects_of(rng, groups)

    def case_probabilities(self) -> Array:
        """The chance of each case in a forced slot, when bins come up equally often."""
        if not self._by_bin:
            return np.full(len(self._cases), 1 / len(self._cases))
        entries = np.bincount(self._any.cases, minlength=len(self._cases))
        chances: Array = self._random_ratio * entries / entries.sum()
        for _, cases in self._by_bin.values():
            chances[cases] += (1 - self._random_ratio) / len(self._by_bin) / len(cases)
        return chances

    def _objects_of(self, rng: np.random.Generator, groups: list[int]) -> Array:
        """The row of one object from each group."""
        before, after = self._group_totals[:-1][groups], self._group_totals[1:][groups]
        ranks = before + below_each(rng, after - before)
        rows: Array = self._rows[self._totals.searchsorted(ranks, "right") - 1]
        return rows


def _rarest(rng: np.random.Generator, values: Iterable[int], seen: Counter[int]) -> int:
    counts = {value: seen.get(value, 0) for value in values}
    least = min(counts.values())
    tied = [value for value, count in counts.items() if count == least]
    return tied[below(rng, len(tied))]


def _pick(rng: np.random.Generator, cases: Sequence[int], used: set[int]) -> int:
    """A uniform position in a sorted list of cases, skipping used ones unless all are."""
    position = below(rng, len(cases))
    if cases[position] in used:
        taken = [_run_of(cases, case) for case in sorted(used)]
        if free := len(cases) - sum([stop - start for start, stop in taken]):
            position = below(rng, free)
            for start, stop in taken:
                if position >= start:
                    position += stop - start
    used.add(cases[position])
    return position


def _run_of(cases: Sequence[int], case: int) -> tuple[int, int]:
    return bisect.bisect_left(cases, case), bisect.bisect_right(cases, case)
