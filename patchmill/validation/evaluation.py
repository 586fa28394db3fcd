"""Metrics for objects, patients and masks."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import FiniteFloat

from patchmill.plots import plot_curves, save
from patchmill.utils.config import Settings
from patchmill.utils.errors import InputError, some
from patchmill.utils.files import write_json
from patchmill.utils.settings import Natural, Probability
from patchmill.utils.tables import write_csv
from patchmill.utils.types import Array
from patchmill.validation.curves import FROC_RATES
from patchmill.validation.matching import Match, match
from patchmill.validation.measures import Measures
from patchmill.validation.tables import best_first, regression_columns

_HEADLINE = ("mean_ap", "froc_score", "patient_auc", "mean_dice")


class MetricOptions(Settings):
    """How detections are scored. `docs/validation.md` explains each option."""

    match: Match = "iou"
    iou: Probability = 0.1
    threshold: FiniteFloat = 0.5
    class_of_interest: int | None = None
    bin_edges: tuple[FiniteFloat, ...] = ()
    resamples: Natural = 500


@dataclass
class Evaluation:
    """Metrics, where NaN marks one that the data leave undefined, and the tables behind them."""

    metrics: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    """`classes`, `objects`, `detections`, `patients`, `precision_recall`, `froc`, maybe `dice`."""

    def save(self, out: str | Path) -> None:
        """Write `metrics.json`, a CSV file for each table, and the plots."""
        # JSON has no NaN.
        write_json(
            Path(out, "metrics.json"),
            json.loads(json.dumps(self.metrics), parse_constant=lambda _: None),
        )
        for name, table in self.tables.items():
            write_csv(table, Path(out, f"{name}.csv"))
        unit = (0, 1.02)
        curves = dict(list(self.tables["precision_recall"].groupby("name", sort=False)))
        save(
            plot_curves(curves, "recall", "precision", xlim=unit, ylim=unit),
            Path(out, "precision_recall.png"),
        )
        froc = self.tables["froc"]
        froc = pd.concat(
            [froc, froc.tail(1).assign(false_positives_per_scan=froc.iloc[-1, 0] + FROC_RATES[-1])]
        )
        limits: dict[str, Any] = {
            "xscale": "log",
            "xlim": (FROC_RATES[0], FROC_RATES[-1]),
            "xticks": FROC_RATES,
            "ylim": unit,
        }
        save(plot_curves({"all classes": froc}, *froc.columns, **limits), Path(out, "froc.png"))

    def __str__(self) -> str:
        lines = []
        for name in _HEADLINE:
            if np.isfinite(value := self.metrics.get(name, np.nan)):
                low, high = self.metrics["intervals"].get(name, (np.nan, np.nan))
                interval = f"  (95% interval {low:.3f} to {high:.3f})" if np.isfinite(low) else ""
                lines.append(f"{name:12} {value:.3f}{interval}")
        return "\n".join(
            [*lines, self.tables["classes"].to_string(index=False, float_format="{:.3f}".format)]
        )


def evaluate(
    detections: pd.DataFrame,
    truth: pd.DataFrame,
    pids: Sequence[str],
    class_names: Mapping[int, str] | None = None,
    dice: pd.DataFrame | None = None,
    **options: Any,
) -> Evaluation:
    """Score a table of boxes against another. See `MetricOptions`.

    `pids` lists all scans, the clean ones too. `dice` holds the rows of `dice_table` with a `pid`.
    """
    settings, order = MetricOptions(**options), {pid: n for n, pid in enumerate(pids)}
    if unknown := {*detections["pid"], *truth["pid"]} - order.keys():
        raise InputError(f"there are boxes for {some(unknown)}, which are not among the scans")
    if not order:
        raise InputError("there are no scans to evaluate")
    labels = sorted({*(class_names or ()), *truth["class"].tolist(), *detections["class"].tolist()})
    names = {label: (class_names or {}).get(label, f"class {label}") for label in labels}
    detections = best_first(
        detections.sort_values("pid", key=lambda pid: pid.map(order), kind="stable")
    )
    hits = match(detections, truth := truth.reset_index(drop=True), settings.match, settings.iou)
    detections["hit"] = hits >= 0
    objects = _objects(truth, detections, hits, settings)
    patients = _patients(
        detections, truth, pids, settings.class_of_interest or max(labels, default=1)
    )

    measures = Measures(detections, truth, order, labels, patients, dice)
    once = np.ones(len(order))
    classes = _classes(detections, objects, names, dice, settings)
    classes.insert(2, "ap", [ranking.average_precision(once) for ranking in measures.by_class])
    metrics: dict[str, Any] = measures(once) | {
        "ap": dict(zip(classes["name"], classes["ap"], strict=True)),
        "sensitivity": dict(
            zip(
                map("{:g}".format, FROC_RATES),
                measures.overall.sensitivities(once).tolist(),
                strict=True,
            )
        ),
        **{
            name: int(classes[name].sum()) for name in ("objects", "hits", "misses", "false_alarms")
        },
        **{
            name: float(objects[name].mean())
            for name in ("regression_error", "bin_accuracy")
            if name in objects
        },
        "scans": len(order),
        "intervals": measures.intervals(settings.resamples),
        "options": settings.model_dump(),
    }
    curves = [
        r.precision_recall(once).assign(name=name)
        for r, name in zip(measures.by_class, names.values(), strict=True)
    ]
    tables = {
        "classes": classes,
        "objects": objects,
        "detections": detections,
        "patients": patients,
    }
    tables["precision_recall"] = pd.concat(curves) if curves else pd.DataFrame(columns=["name"])
    tables["froc"] = measures.overall.froc(once)
    return Evaluation(metrics, tables | ({} if dice is None else {"dice": dice}))


def mean_over_folds(metrics: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """The mean and the standard deviation of each number in several folds' `metrics`."""
    table = pd.json_normalize([dict(fold) for fold in metrics]).select_dtypes("number")
    return table.loc[:, ~table.columns.str.startswith("options.")].agg(["mean", "std", "count"]).T


def _objects(
    truth: pd.DataFrame, detections: pd.DataFrame, hits: Array, settings: MetricOptions
) -> pd.DataFrame:
    """The truth, with the score of each object's detection and its regression error."""
    found = detections[hits >= 0].set_index(hits[hits >= 0]).reindex(truth.index)
    objects = truth.assign(score=found["score"], hit=found["score"] >= settings.threshold)
    if columns := [name for name in regression_columns(truth) if name in found]:
        predicted, true = found[columns].astype(float), truth[columns].astype(float)
        objects = objects.join(predicted.add_prefix("predicted_"))
        objects["regression_error"] = (predicted - true).abs().mean(axis=1).where(objects["hit"])
        if settings.bin_edges:
            bins = [
                np.digitize(values.mean(axis=1), settings.bin_edges) for values in (predicted, true)
            ]
            objects["bin_accuracy"] = np.where(objects["hit"], bins[0] == bins[1], np.nan)
    return objects


def _patients(
    detections: pd.DataFrame, truth: pd.DataFrame, pids: Sequence[str], label: int
) -> pd.DataFrame:
    best = detections[detections["class"] == label].groupby("pid")["score"].max()
    table = pd.DataFrame({"pid": pids})
    lowest = min(0, detections["score"].min()) if len(detections) else 0
    positive = table["pid"].isin(truth["pid"][truth["class"] == label])
    return table.assign(
        positive=positive, score=table["pid"].map(best).astype(float).fillna(lowest)
    )


def _classes(
    detections: pd.DataFrame,
    objects: pd.DataFrame,
    names: Mapping[int, str],
    dice: pd.DataFrame | None,
    settings: MetricOptions,
) -> pd.DataFrame:
    alarms = detections[~detections["hit"] & (detections["score"] >= settings.threshold)]
    rows = {
        "objects": objects,
        "hits": objects[objects["hit"]],
        "misses": objects[~objects["hit"]],
        "false_alarms": alarms,
    }
    if dice is not None:
        rows["both_masks_empty"] = dice[dice["dice"].isna()]
    counts = {name: table["class"].value_counts() for name, table in rows.items()}
    classes = pd.DataFrame(counts, pd.Index(list(names), name="class")).fillna(0).astype(int)
    classes.insert(0, "name", list(names.values()))
    if dice is not None:
        classes["dice"] = dice.groupby("class")["dice"].mean()
    return classes.reset_index()
