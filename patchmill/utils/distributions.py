"""Summaries of many values, which can be pooled without the values."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from patchmill.utils.types import Array

# A sketch is taken from about this many times as many values as it keeps.
_SAMPLES_PER_RANK = 64


class Moments(NamedTuple):
    """The weight of some values, which is usually their number, their mean and their variance."""

    weight: float
    mean: float
    variance: float

    @classmethod
    def of(cls, values: Array) -> "Moments":
        """The moments of an array that is not empty."""
        return cls(values.size, float(values.mean(dtype=float)), float(values.var(dtype=float)))

    @classmethod
    def pooled(cls, parts: Iterable["Moments"]) -> "Moments":
        """The moments of several parts together."""
        weights, means, variances = np.transpose(list(parts))
        mean = np.average(means, weights=weights)
        variance = np.average(variances + (means - mean) ** 2, weights=weights)
        return cls(float(weights.sum()), float(mean), float(variance))

    @property
    def deviation(self) -> float:
        """The standard deviation."""
        return math.sqrt(self.variance)


class Sketch(NamedTuple):
    """Distinct values in rising order, and the weight that each stands for."""

    values: Array
    weights: Array

    @classmethod
    def of(cls, values: Array, ranks: int) -> "Sketch":
        """The middle value of each of `ranks` equal shares of an array that is not empty."""
        ordered = np.sort(thinned(values, ranks * _SAMPLES_PER_RANK))
        count = min(ranks, len(ordered))
        middles = ((np.arange(count) + 0.5) * len(ordered) / count).astype(int)
        distinct, repeats = np.unique(ordered[middles], return_counts=True)
        return cls(distinct.astype(float), repeats * values.size / count)

    @classmethod
    def pooled(cls, parts: Iterable["Sketch"]) -> "Sketch":
        """The sketch of several parts together."""
        values, weights = map(np.concatenate, zip(*parts, strict=True))
        distinct, places = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(places, weights))

    def percentiles(self, percents: Sequence[float]) -> list[float]:
        """The values below which these percentages of the weight lie."""
        found = np.percentile(self.values, percents, weights=self.weights, method="inverted_cdf")
        return [float(value) for value in found]


def thinned(values: Array, most: int) -> Array:
    """An array's values as a vector: all of them, or about `most` from all its rows and columns."""
    step = math.ceil(values.size / most)
    while math.gcd(step, values.size) > 1:
        step += 1
    return values.ravel("K")[::step]
