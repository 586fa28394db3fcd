"""Precision, recall and FROC of ranked detections, and the ROC of patients."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from patchmill.utils.types import Array

FROC_RATES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
_RECALLS = np.linspace(0, 1, 101)


class Ranking(NamedTuple):
    """Detections in order of score, and how many objects each patient has.

    Every measure takes `weights`, how often each patient counts, for resampling.
    """

    scores: Array
    hits: Array
    """How many objects each detection hits. One that hits none is a false alarm."""
    patients: Array
    objects: Array

    def precision_recall(self, weights: Array) -> pd.DataFrame:
        """The best precision at each of COCO's 101 recalls."""
        return pd.DataFrame({"recall": _RECALLS, "precision": self._precisions(weights)})

    def average_precision(self, weights: Array) -> float:
        """NaN without objects."""
        return float(self._precisions(weights).mean())

    def froc(self, weights: Array) -> pd.DataFrame:
        """The sensitivity and the false positives per scan at each threshold."""
        rates, sensitivities = self._froc(weights)
        return pd.DataFrame({"false_positives_per_scan": rates, "sensitivity": sensitivities})

    def sensitivities(self, weights: Array) -> Array:
        """The sensitivity at each of `FROC_RATES`."""
        return np.asarray(np.interp(FROC_RATES, *self._froc(weights)))

    def _counts(self, weights: Array) -> tuple[Array, Array, float]:
        counted = weights[self.patients]
        total = float(weights @ self.objects) or np.nan
        return np.cumsum(counted * self.hits), np.cumsum(counted * (self.hits == 0)), total

    def _precisions(self, weights: Array) -> Array:
        hits, false_alarms, total = self._counts(weights)
        if np.isnan(total):
            return np.full(len(_RECALLS), np.nan)
        precision = np.append(hits / np.maximum(hits + false_alarms, 1), 0)
        best: Array = np.maximum.accumulate(precision[::-1])[::-1]
        return best[np.searchsorted(hits / total, _RECALLS)]

    def _froc(self, weights: Array) -> tuple[Array, Array]:
        hits, false_alarms, total = self._counts(weights)
        # No threshold can separate equal scores.
        ends = np.flatnonzero(np.diff(self.scores, append=-np.inf))
        return np.r_[0, false_alarms[ends]] / weights.sum(), np.r_[0, hits[ends]] / total


def roc(patients: pd.DataFrame) -> pd.DataFrame:
    """The ROC curve of patients' `score` and `positive`. It is empty if all are of one kind."""
    counts = pd.crosstab(patients["score"], patients["positive"]).sort_index(ascending=False)
    columns = ["threshold", "false_positive_rate", "sensitivity"]
    if counts.shape[1] < 2:
        return pd.DataFrame(columns=columns)
    points = (counts.cumsum() / counts.sum()).reset_index().to_numpy(float)
    return pd.DataFrame(np.vstack([[np.inf, 0, 0], points]), columns=columns)
