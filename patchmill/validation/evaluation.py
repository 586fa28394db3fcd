"""Metrics for objects and patients, beside those for masks."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.types import Array
from patchmill.validation.curves import FROC_RATES, roc
from patchmill.validation.instances import instance_measure
from patchmill.validation.matching import Matches, match_by_distance, match_by_overlap
from patchmill.validation.measures import (
    MASK_METRICS,
    Measure,
    Rankings,
    mask_means,
    masks_by_class,
    mean_ap,
    measure_all,
    patient_auc,
)
from patchmill.validation.options import MetricOptions
from patchmill.validation.points import point_measure
from patchmill.validation.report import Evaluation
from patchmill.validation.tables import best_first, regression_columns


def evaluate(
    detections: pd.DataFrame,
    truth: pd.DataFrame,
    pids: Sequence[str],
    class_names: Mapping[int, str] | None = None,
    dice: pd.DataFrame | None = None,
    *,
    excluded: pd.DataFrame | None = None,
    instances: pd.DataFrame | None = None,
    regions: pd.DataFrame | None = None,
    points: pd.DataFrame | None = None,
    **options: Any,
) -> Evaluation:
    """Score a table of boxes against another.

    Parameters
    ----------
    detections
        A row for each box, with `pid`, `class`, `score`, `y1`, `x1`, `y2`, `x2`, `z1` and `z2` in
        voxels, and perhaps `regression_1` and so on.
    truth
        The annotated objects, likewise but without scores.
    pids
        All scans, the clean ones too.
    class_names
        The name of each class, counted from 1.
    dice, regions, instances
        The rows of `mask_table` for classes and for regions, and of `instance_table`, with a `pid`.
    excluded
        Findings on which a mark counts neither way, for matching by distance.
    points
        Each `pid`'s `hits`, `misses` and `false_alarms` among points.
    **options
        Those of `MetricOptions`.

    Examples
    --------
    >>> from patchmill.validation.tables import box_table
    >>> boxes = box_table(np.array([[0, 0, 4, 4], [0, 0, 4, 6]]), classes=1, scores=[0.9, 0.6])
    >>> boxes["pid"] = "a"
    >>> metrics = evaluate(boxes, boxes[:1], ["a"], resamples=0).metrics
    >>> metrics["mean_ap"], metrics["false_alarms"]
    (1.0, 1)
    """
    settings = MetricOptions(**options)
    order = {pid: position for position, pid in enumerate(pids)}
    if unknown := {*detections["pid"], *truth["pid"]} - order.keys():
        raise InputError(f"there are boxes for {shortlist(unknown)}, which are not among the scans")
    if not order:
        raise InputError("there are no scans to evaluate")
    labels = sorted({*(class_names or ()), *truth["class"].tolist()})
    if 0 not in labels and (detections["class"] == 0).any():
        raise InputError("there are boxes of class 0, but classes count from 1: add 1 to all")
    labels = sorted({*labels, *detections["class"].tolist()})
    if class_names:
        check_class_of_interest(settings.class_of_interest, labels)
    names = {label: (class_names or {}).get(label, f"class {label}") for label in labels}
    detections = detections.sort_values("pid", key=lambda pid: pid.map(order), kind="stable")
    detections, truth = best_first(detections), truth.reset_index(drop=True)

    matches, by_iou = _match(detections, truth, excluded, settings)
    detections = detections.assign(hit=matches.hit_counts() > 0, ignored=matches.is_ignored)
    counted = detections[~matches.is_ignored]
    objects = _objects(truth, detections, matches.found_by, settings)
    positive_class = settings.class_of_interest or max(labels, default=1)
    patients = _patients(counted, truth, pids, positive_class)
    classes = _classes(counted, objects, names, settings.threshold)

    rankings = Rankings(detections, truth, labels, pids)
    once = np.ones(len(order))
    overall, by_class = rankings.overall(matches), rankings.by_class(matches)
    classes.insert(2, "ap", [ranking.average_precision(once) for ranking in by_class])
    curves = [
        ranking.precision_recall(once).assign(name=name)
        for ranking, name in zip(by_class, names.values(), strict=True)
    ]
    tables = {
        "classes": classes,
        "objects": objects,
        "detections": detections,
        "patients": patients,
        "precision_recall": pd.concat(curves) if curves else pd.DataFrame(columns=["name"]),
        "froc": overall.froc(once),
        "roc": roc(patients),
    }

    def detection_measure(weights: Array) -> dict[str, float]:
        froc_score = float(overall.sensitivities(weights).mean())
        return {"mean_ap": mean_ap(by_class, weights), "froc_score": froc_score}

    headline: list[Measure] = [detection_measure, patient_auc(patients)]
    details = _details(classes, objects, overall.sensitivities(once))
    if by_iou:
        aps = {f"{iou:g}": mean_ap(rankings.by_class(m), once) for iou, m in by_iou.items()}
        details |= {"mean_ap_by_iou": aps, "mean_ap_over_ious": float(np.mean([*aps.values()]))}
    if dice is not None:
        if "name" not in dice:
            dice = dice.assign(name=[names.get(n, f"class {n}") for n in dice["class"]])
        tables |= {"classes": _with_masks(classes, dice), "dice": dice}
        headline.append(mask_means(dice, pids))
        details |= masks_by_class(dice)
    if regions is not None:
        tables["regions"] = regions.rename(columns={"class": "region"})
        headline.append(mask_means(regions, pids, "region_"))
        details |= {f"region_{name}": means for name, means in masks_by_class(regions).items()}
    if instances is not None:
        tables["instances"] = instances
        headline.append(instance_measure(instances, pids))
    if points is not None:
        tables["points"] = points
        headline.append(point_measure(points, pids))
    metrics = measure_all(headline, len(order), settings.resamples) | details
    return Evaluation(metrics | {"scans": len(order), "options": settings.model_dump()}, tables)


def check_class_of_interest(label: int | None, classes: Collection[int]) -> None:
    """Refuse a class that could make no patient positive."""
    if label is not None and label not in classes:
        raise InputError(f"class_of_interest={label} is no class: choose from {shortlist(classes)}")


def _match(
    detections: pd.DataFrame,
    truth: pd.DataFrame,
    excluded: pd.DataFrame | None,
    settings: MetricOptions,
) -> tuple[Matches, dict[float, Matches]]:
    """The matches that all metrics use, and those at each of several IoUs."""
    if settings.match == "distance":
        return match_by_distance(detections, truth, excluded, settings.max_marks), {}
    if excluded is not None:
        raise InputError("excluded findings have no boxes to overlap: match by distance")
    matches, *others = match_by_overlap(detections, truth, [settings.iou, *settings.ious])
    return matches, dict(zip(settings.ious, others, strict=True))


def _details(classes: pd.DataFrame, objects: pd.DataFrame, sensitivities: Array) -> dict[str, Any]:
    details: dict[str, Any] = {
        "ap": dict(zip(classes["name"], classes["ap"], strict=True)),
        "sensitivity": {f"{n:g}": float(s) for n, s in zip(FROC_RATES, sensitivities, strict=True)},
    }
    for name in ("objects", "hits", "misses", "false_alarms"):
        details[name] = int(classes[name].sum())
    for name in objects.columns.intersection(["regression_error", "bin_accuracy"]):
        details[name] = float(objects[name].mean())
    return details


def _objects(
    truth: pd.DataFrame, detections: pd.DataFrame, found_by: Array, settings: MetricOptions
) -> pd.DataFrame:
    """The annotated objects, with the score of each object's detection and its regression error."""
    found = detections.reindex(found_by).set_index(truth.index)
    objects = truth.assign(score=found["score"], hit=found["score"] >= settings.threshold)
    if columns := [name for name in regression_columns(truth) if name in found]:
        predicted, true = found[columns].astype(float), truth[columns].astype(float)
        objects = objects.join(predicted.add_prefix("predicted_"))
        objects["regression_error"] = (predicted - true).abs().mean(axis=1).where(objects["hit"])
        if settings.bin_edges:
            predicted_bins = np.digitize(predicted.mean(axis=1), settings.bin_edges)
            is_right = predicted_bins == np.digitize(true.mean(axis=1), settings.bin_edges)
            objects["bin_accuracy"] = np.where(objects["hit"], is_right, np.nan)
    return objects


def _patients(
    detections: pd.DataFrame, truth: pd.DataFrame, pids: Sequence[str], label: int
) -> pd.DataFrame:
    best = detections[detections["class"] == label].groupby("pid")["score"].max()
    table = pd.DataFrame({"pid": pids})
    lowest = min(0, detections["score"].min()) if len(detections) else 0
    positive = table["pid"].isin(truth["pid"][truth["class"] == label])
    scores = table["pid"].map(best).astype(float).fillna(lowest)
    return table.assign(positive=positive, score=scores)


def _classes(
    detections: pd.DataFrame, objects: pd.DataFrame, names: Mapping[int, str], threshold: float
) -> pd.DataFrame:
    rows = {
        "objects": objects,
        "hits": objects[objects["hit"]],
        "misses": objects[~objects["hit"]],
        "false_alarms": detections[~detections["hit"] & (detections["score"] >= threshold)],
    }
    counts = {name: table["class"].value_counts() for name, table in rows.items()}
    classes = pd.DataFrame(counts, pd.Index(list(names), name="class")).fillna(0).astype(int)
    classes.insert(0, "name", list(names.values()))
    return classes.reset_index()


def _with_masks(classes: pd.DataFrame, masks: pd.DataFrame) -> pd.DataFrame:
    """Masks of the foreground say nothing about the classes of boxes, so names must agree too."""
    keys = ["class", "name"]
    by_class = masks.assign(both_masks_empty=masks["dice"].isna()).groupby(keys)
    means = by_class[masks.columns.intersection(MASK_METRICS)].mean()
    return classes.join(by_class["both_masks_empty"].sum(), on=keys).join(means, on=keys)
