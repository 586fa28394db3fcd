"""Choose the scan and the object for each slot of a batch, from the index alone."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.loaders.detection.dataset import ObjectIndex
from patchmill.utils.seeds import below
from patchmill.utils.types import Array


class Choice(NamedTuple):
    """A scan by its position in the data set, and for a forced slot its object's row."""

    scan: int
    row: int | None = None


class Balancer:
    """Picks objects so that the values of a discrete item come up equally often.

    `bins` numbers each object's value. Every pick takes the same time however many scans there
    are, and avoids the scans in `used` while there is any other.
    """

    def __init__(self, index: ObjectIndex, bins: Array, random_ratio: float) -> None:
        self.index, self.bins, self._random_ratio = index, bins, random_ratio
        self._scans = range(len(index.starts) - 1)
        owners = np.repeat(self._scans, np.diff(index.starts))
        self._owners: list[int] = owners.tolist()
        self._scans_with: dict[int, list[int]] = {
            value: np.unique(owners[bins == value]).tolist() for value in np.unique(bins).tolist()
        }

    def any_scan(self, rng: np.random.Generator, used: set[int]) -> Choice:
        """A uniform scan."""
        return Choice(_pick(rng, self._scans, used))

    def forced(self, rng: np.random.Generator, used: set[int], seen: list[int]) -> Choice:
        """An object of the bin that `seen` counts least often, or now and then any object."""
        if not self._owners:
            return self.any_scan(rng, used)
        if rng.random() < self._random_ratio:
            row = _pick(rng, self._owners, used)
            return Choice(self._owners[row], row)
        rarest = _rarest(rng, list(self._scans_with), seen)
        scans = self._scans_with[rarest]
        return self._object_of(rng, scans[_pick(rng, scans, used)], rarest)

    def forced_within(self, rng: np.random.Generator, scan: int, seen: list[int]) -> Choice:
        """As `forced`, but among the objects of one scan."""
        present = sorted(set(self.bins[self.index.rows(scan)].tolist()))
        return self._object_of(rng, scan, _rarest(rng, present, seen)) if present else Choice(scan)

    def scan_probabilities(self) -> Array:
        """The chance of each scan in a forced slot, when bins come up equally often."""
        if not self._owners:
            return np.full(len(self._scans), 1 / len(self._scans))
        chances: Array = self._random_ratio * np.diff(self.index.starts) / len(self._owners)
        for scans in self._scans_with.values():
            chances[scans] += (1 - self._random_ratio) / len(self._scans_with) / len(scans)
        return chances

    def _object_of(self, rng: np.random.Generator, scan: int, value: int) -> Choice:
        rows = self.index.rows(scan)
        candidates = (self.bins[rows] == value).nonzero()[0]
        return Choice(scan, rows.start + int(candidates[below(rng, len(candidates))]))


def _rarest(rng: np.random.Generator, values: list[int], seen: list[int]) -> int:
    least = min([seen[value] for value in values])
    tied = [value for value in values if seen[value] == least]
    return tied[below(rng, len(tied))]


def _pick(rng: np.random.Generator, scans: Sequence[int], used: set[int]) -> int:
    """A uniform position in a sorted list of scans, skipping used ones unless all are."""
    taken = [(bisect.bisect_left(scans, s), bisect.bisect_right(scans, s)) for s in sorted(used)]
    free = len(scans) - sum([stop - start for start, stop in taken])
    position = below(rng, free or len(scans))
    for start, stop in taken if free else ():
        if position >= start:
            position += stop - start
    return position
