"""Choose the case and the object for each slot of a batch, from the index alone."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.loaders.detection.objects import ObjectIndex
from patchmill.utils.seeds import below
from patchmill.utils.types import Array


class Choice(NamedTuple):
    """A case by its position in the data set, and for a forced slot its object's row."""

    case: int
    row: int | None = None


class Balancer:
    """Picks objects so that the values of a discrete item come up equally often.

    `bins` numbers each object's value. Every pick takes the same time however many cases there
    are, and avoids the cases in `used` while there is any other.
    """

    def __init__(self, index: ObjectIndex, bins: Array, random_ratio: float) -> None:
        self.index, self.bins, self._random_ratio = index, bins, random_ratio
        self._cases = range(len(index.starts) - 1)
        owners = np.repeat(self._cases, np.diff(index.starts))
        self._owners: list[int] = owners.tolist()
        self._cases_with: dict[int, list[int]] = {
            value: np.unique(owners[bins == value]).tolist() for value in np.unique(bins).tolist()
        }

    def any_case(self, rng: np.random.Generator, used: set[int]) -> Choice:
        """A uniform case."""
        return Choice(_pick(rng, self._cases, used))

    def forced(self, rng: np.random.Generator, used: set[int], seen: list[int]) -> Choice:
        """An object of the bin that `seen` counts least often, or now and then any object."""
        if not self._owners:
            return self.any_case(rng, used)
        if rng.random() < self._random_ratio:
            row = _pick(rng, self._owners, used)
            if self.index.piece_sizes is None:
                return Choice(self._owners[row], row)
            return self._object_of(rng, self._owners[row], self.bins[row])
        rarest = _rarest(rng, list(self._cases_with), seen)
        cases = self._cases_with[rarest]
        return self._object_of(rng, cases[_pick(rng, cases, used)], rarest)

    def forced_within(self, rng: np.random.Generator, case: int, seen: list[int]) -> Choice:
        """As `forced`, but among the objects of one case."""
        present = sorted(set(self.bins[self.index.rows(case)].tolist()))
        return self._object_of(rng, case, _rarest(rng, present, seen)) if present else Choice(case)

    def case_probabilities(self) -> Array:
        """The chance of each case in a forced slot, when bins come up equally often."""
        if not self._owners:
            return np.full(len(self._cases), 1 / len(self._cases))
        chances: Array = self._random_ratio * np.diff(self.index.starts) / len(self._owners)
        for cases in self._cases_with.values():
            chances[cases] += (1 - self._random_ratio) / len(self._cases_with) / len(cases)
        return chances

    def _object_of(self, rng: np.random.Generator, case: int, value: int) -> Choice:
        rows = self.index.rows(case)
        candidates = (self.bins[rows] == value).nonzero()[0]
        if self.index.piece_sizes is None:
            chosen = below(rng, len(candidates))
        else:
            # By voxel, so that specks get their share and no more.
            ends = self.index.piece_sizes[rows][candidates].cumsum()
            chosen = int(ends.searchsorted(below(rng, ends[-1]), side="right"))
        return Choice(case, rows.start + int(candidates[chosen]))


def _rarest(rng: np.random.Generator, values: list[int], seen: list[int]) -> int:
    least = min([seen[value] for value in values])
    tied = [value for value in values if seen[value] == least]
    return tied[below(rng, len(tied))]


def _pick(rng: np.random.Generator, cases: Sequence[int], used: set[int]) -> int:
    """A uniform position in a sorted list of cases, skipping used ones unless all are."""
    taken = [(bisect.bisect_left(cases, s), bisect.bisect_right(cases, s)) for s in sorted(used)]
    free = len(cases) - sum([stop - start for start, stop in taken])
    position = below(rng, free or len(cases))
    for start, stop in taken if free else ():
        if position >= start:
            position += stop - start
    return position
