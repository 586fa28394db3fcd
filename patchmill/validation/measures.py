"""The headline metrics, and their confidence intervals."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from patchmill.utils.types import Array
from patchmill.validation.curves import Ranking


class Measures:
    """The headline metrics as a function of how often each patient counts."""

    def __init__(
        self,
        detections: pd.DataFrame,
        truth: pd.DataFrame,
        order: dict[str, int],
        labels: list[int],
        patients: pd.DataFrame,
        dice: pd.DataFrame | None,
    ) -> None:
        def rank(found: pd.DataFrame, wanted: pd.DataFrame) -> Ranking:
            objects = np.bincount(wanted["pid"].map(order).to_numpy(int), minlength=len(order))
            scans = found["pid"].map(order).to_numpy(int)
            return Ranking(
                found["score"].to_numpy(float), found["hit"].to_numpy(bool), scans, objects
            )

        self.overall = rank(detections, truth)
        self.by_class = [
            rank(detections[detections["class"] == n], truth[truth["class"] == n]) for n in labels
        ]
        self._is_positive = patients["positive"].to_numpy(bool)
        self._scores = patients["score"].to_numpy()
        self._dice = (
            None
            if dice is None
            else dice.pivot(index="pid", columns="class", values="dice").reindex(order).to_numpy()
        )

    def __call__(self, weights: Array) -> dict[str, float]:
        from sklearn.metrics import roc_auc_score  # most of a second to import

        has_both = 0 < weights[self._is_positive].sum() < weights.sum()
        measures = {
            "mean_ap": _mean_of_defined(
                [ranking.average_precision(weights) for ranking in self.by_class]
            ),
            "froc_score": float(self.overall.sensitivities(weights).mean()),
            "patient_auc": float(
                roc_auc_score(self._is_positive, self._scores, sample_weight=weights)
            )
            if has_both
            else np.nan,
        }
        if self._dice is not None:
            cases = weights @ ~np.isnan(self._dice)
            measures["mean_dice"] = _mean_of_defined(
                weights @ np.nan_to_num(self._dice) / np.where(cases, cases, np.nan)
            )
        return measures

    def intervals(self, resamples: int) -> dict[str, list[float]]:
        """95% percentile intervals from resampling the patients."""
        count = len(self._scores)
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), resamples)
        table = pd.DataFrame(map(self, draws.astype(float)))
        return {name: table[name].quantile([0.025, 0.975]).tolist() for name in table}


def _mean_of_defined(values: Iterable[float]) -> float:
    defined = [value for value in values if not np.isnan(value)]
    return float(np.mean(defined)) if defined else np.nan
