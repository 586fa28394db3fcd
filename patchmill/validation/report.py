"""The result of scoring: metrics, tables and plots."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from patchmill.plots import plot_curves, save
from patchmill.utils.files import write_json
from patchmill.utils.tables import write_csv
from patchmill.validation.curves import FROC_RATES

_HEADLINE = (
    *("mean_ap", "mean_ap_over_ious", "froc_score", "patient_auc"),
    *("mean_dice", "mean_hd95", "mean_nsd", "mean_region_dice"),
    *("instance_f1", "instance_ap", "point_f1"),
    *("mean_psnr", "mean_ssim", "accuracy"),
)
# Lines along the edges stay visible.
_UNIT = (-0.02, 1.02)


@dataclass
class Evaluation:
    """The result of scoring. Printing it shows the headline metrics and the table of classes.

    Parameters
    ----------
    metrics
        The figures by name. NaN marks one that the data leave undefined.
    tables
        The tables behind them by name, such as `classes`, `dice`, `objects` and `detections`.

    Examples
    --------
    >>> print(Evaluation({"accuracy": 0.9, "intervals": {"accuracy": [0.8, 1]}}, {}))
    accuracy          0.900  (95% interval 0.800 to 1.000)
    """

    metrics: dict[str, Any]
    tables: dict[str, pd.DataFrame]

    def save(self, out: str | Path) -> None:
        """Write `metrics.json`, a CSV file for each table, and a plot of each curve."""
        # JSON has neither NaN nor infinity.
        metrics = json.loads(json.dumps(self.metrics), parse_constant=lambda _: None)
        write_json(Path(out, "metrics.json"), metrics)
        for name, table in self.tables.items():
            write_csv(table, Path(out, f"{name}.csv"))
            if name in _PLOTS:
                save(_PLOTS[name](table), Path(out, f"{name}.png"))

    def __str__(self) -> str:
        lines = []
        for name in _HEADLINE:
            if not np.isnan(value := self.metrics.get(name, np.nan)):
                low, high = self.metrics["intervals"].get(name, (np.nan, np.nan))
                shown = _distance if name == "mean_hd95" else "{:.3f}".format
                interval = f"  (95% interval {shown(low)} to {shown(high)})"
                lines.append(f"{name:17} {shown(value)}{interval if np.isfinite(low) else ''}")
        if len(classes := self.tables.get("classes", ())):
            table = pd.DataFrame(classes).to_string(
                index=False, float_format="{:.3f}".format, formatters={"hd95": _distance}
            )
            if "hits" in classes and "instance_f1" in self.metrics:
                lines.append("The counts below match boxes, where instance_f1 matches masks:")
            lines.append(table)
        return "\n".join(lines)


def _distance(value: float) -> str:
    """At least three significant digits, since micrometres are given in millimetres."""
    return f"{value:#.3g}" if 0 < value < 0.1 else f"{value:.3f}"


def mean_over_folds(metrics: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """The mean and the standard deviation of each number in several folds' `metrics`.

    Parameters
    ----------
    metrics
        Each fold's `Evaluation.metrics`, or what its `metrics.json` holds.

    Examples
    --------
    >>> float(mean_over_folds([{"mean_dice": 0.5}, {"mean_dice": 1}]).loc["mean_dice", "mean"])
    0.75
    """
    table = pd.json_normalize([dict(fold) for fold in metrics]).select_dtypes("number")
    return table.loc[:, ~table.columns.str.startswith("options.")].agg(["mean", "std", "count"]).T


def _plot_precision_recall(table: pd.DataFrame) -> Figure:
    curves = dict(list(table.groupby("name", sort=False)))
    return plot_curves(curves, "recall", "precision", xlim=_UNIT, ylim=_UNIT)


def _plot_froc(table: pd.DataFrame) -> Figure:
    beyond = table.tail(1).assign(false_positives_per_scan=table.iloc[-1, 0] + FROC_RATES[-1])
    return plot_curves(
        {"all classes": pd.concat([table, beyond])},
        *table.columns,
        xscale="log",
        xlim=(FROC_RATES[0], FROC_RATES[-1]),
        xticks=FROC_RATES,
        ylim=_UNIT,
    )


def _plot_roc(table: pd.DataFrame) -> Figure:
    curves = {"patients": table} if len(table) else {}
    title = "" if curves else "No curve: it needs patients with and without the class"
    return plot_curves(
        curves, "false_positive_rate", "sensitivity", xlim=_UNIT, ylim=_UNIT, title=title
    )


_PLOTS = {"precision_recall": _plot_precision_recall, "froc": _plot_froc, "roc": _plot_roc}
