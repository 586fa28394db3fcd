"""The headline metrics as functions of how often each case counts, and their intervals."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from patchmill.utils.types import Array
from patchmill.validation.curves import Ranking
from patchmill.validation.matching import Matches

Measure = Callable[[Array], dict[str, float]]
"""From a weight for each case to some metrics."""

MASK_METRICS = ("dice", "hd95", "nsd")


def measure_all(measures: Sequence[Measure], cases: int, resamples: int) -> dict[str, Any]:
    """The metrics, and in `intervals` their 95% percentile intervals from resampling the cases."""

    def under(weights: Array) -> dict[str, float]:
        return {name: value for measure in measures for name, value in measure(weights).items()}

    samples = np.random.default_rng(0).multinomial(cases, np.full(cases, 1 / cases), resamples)
    # Few cases give few different samples.
    distinct, repeats = np.unique(samples, axis=0, return_counts=True)
    table = pd.DataFrame(map(under, distinct.astype(float)))
    # The PSNR of a perfect image is infinite.
    with np.errstate(invalid="ignore"):
        ends = {name: table[name].repeat(repeats).quantile([0.025, 0.975]) for name in table}
    intervals = {name: values.tolist() for name, values in ends.items()}
    if cases == 1:
        # Its samples are all alike, which would pass for certainty.
        intervals = {name: [np.nan, np.nan] for name in intervals}
    return {**under(np.ones(cases)), "intervals": intervals}


class Rankings:
    """Ranks sorted detections under any of their matchings."""

    def __init__(
        self, detections: pd.DataFrame, truth: pd.DataFrame, labels: list[int], pids: Sequence[str]
    ) -> None:
        order = {pid: position for position, pid in enumerate(pids)}
        self._scores, self._labels = detections["score"].to_numpy(float), labels
        self._classes = detections["class"].to_numpy()
        self._true_classes = truth["class"].to_numpy()
        self._scans = detections["pid"].map(order).to_numpy(int)
        self._true_scans = truth["pid"].map(order).to_numpy(int)
        self._scan_count = len(pids)

    def overall(self, matches: Matches) -> Ranking:
        """All classes in one ranking."""
        return self._rank(matches, ~matches.is_ignored, self._true_scans)

    def by_class(self, matches: Matches) -> list[Ranking]:
        """A ranking for each class."""
        return [
            self._rank(
                matches,
                ~matches.is_ignored & (self._classes == label),
                self._true_scans[self._true_classes == label],
            )
            for label in self._labels
        ]

    def _rank(self, matches: Matches, rows: Array, true_scans: Array) -> Ranking:
        objects = np.bincount(true_scans, minlength=self._scan_count)
        return Ranking(self._scores[rows], matches.hit_counts()[rows], self._scans[rows], objects)


def mean_ap(rankings: Iterable[Ranking], weights: Array) -> float:
    """The mean over the classes that have objects."""
    return mean_of_defined(ranking.average_precision(weights) for ranking in rankings)


def patient_auc(patients: pd.DataFrame) -> Measure:
    """The area under the ROC curve of a table with each patient's `score` and `positive`."""
    is_positive = patients["positive"].to_numpy(bool)
    levels, ranks = np.unique(patients["score"], return_inverse=True)

    def measure(weights: Array) -> dict[str, float]:
        positives = np.bincount(ranks, weights * is_positive, len(levels))
        negatives = np.bincount(ranks, weights * ~is_positive, len(levels))
        # A tie counts half.
        ordered = positives @ (np.cumsum(negatives) - negatives / 2)
        pairs = positives.sum() * negatives.sum()
        return {"patient_auc": float(ordered / pairs) if pairs else np.nan}

    return measure


def case_means(values: dict[str, Array]) -> Measure:
    """For arrays `(cases, classes)`, the mean over the classes of the means over the cases."""

    def mean(table: Array, weights: Array) -> float:
        counted = (weights > 0)[:, None] & ~np.isnan(table)
        totals, cases = weights @ np.where(counted, table, 0), weights @ counted
        return mean_of_defined(totals / np.where(cases, cases, np.nan))

    return lambda weights: {name: mean(table, weights) for name, table in values.items()}


def mask_means(masks: pd.DataFrame, pids: Sequence[str], prefix: str = "") -> Measure:
    """`mean_dice` and the like, of a table with a row for each `pid` and `class`."""
    values = {}
    for name in masks.columns.intersection(MASK_METRICS):
        table = masks.pivot(index="pid", columns="class", values=name).reindex(pids)
        values[f"mean_{prefix}{name}"] = table.to_numpy(float)
    return case_means(values)


def masks_by_class(masks: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Each mask metric's mean over the cases, by the name of the class."""
    means = masks.filter([*MASK_METRICS, "name"]).groupby("name", sort=False).mean()
    return dict(means.to_dict())


def mean_of_defined(values: Iterable[float]) -> float:
    """The mean of what is not NaN, and NaN if that is nothing."""
    defined = [value for value in values if not np.isnan(value)]
    return float(np.mean(defined)) if defined else np.nan
