"""Validate over all cases in one call."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from patchmill.loaders import DetectionDataset, TiledIterator
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.labels import split_components
from patchmill.utils.settings import NonNegative
from patchmill.utils.types import Array, Batch
from patchmill.validation.evaluation import MetricOptions
from patchmill.validation.findings import findings_of, is_class_specific, is_per_slice
from patchmill.validation.images import image_scores, restored_image
from patchmill.validation.instances import instance_table
from patchmill.validation.masks import mask_table
from patchmill.validation.measures import case_means, measure_all
from patchmill.validation.originals import on_original_grid
from patchmill.validation.prediction import PatientPrediction, Predictor, predict_with
from patchmill.validation.report import Evaluation
from patchmill.validation.saving import ResultFolder
from patchmill.validation.scans import SPHERE_COLUMNS, evaluate_scans
from patchmill.validation.tables import FOREGROUND, box_table, in_table_order, joined
from patchmill.validation.tasks import InferenceOptions, predicted_label, task_of
from patchmill.validation.whole_cases import Patients, as_tiles


class _Options(InferenceOptions, MetricOptions):
    tolerance: NonNegative | None = 1


def validate(
    patients: Patients,
    predict: Predictor | Sequence[Predictor],
    out: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Predict every case, on any rank, and score the results against its mask, target or label.

    Parameters
    ----------
    patients
        A data set's `val_patient` or `test`.
    predict
        A function from a chunk of tiles to their predictions, or a list of them.
    out
        A folder for the metrics, tables and plots, and for each case's mask or image.
    options
        `docs/validation.md` lists them.
    """
    settings, tiles = _Options(**options), as_tiles(patients)
    task = task_of(tiles)
    case = tiles.case(tiles.pids[0])
    if not case.volumes.keys() & {"seg", "target"} and "label" not in case.attributes:
        raise InputError(f"{case.id} has no mask, target or label to score by: call predict_all")
    folder = None if out is None else ResultFolder(out, tiles.dataset)
    pids = tqdm(tiles.pids, "validating", unit="case", disable=None)
    predictions = (predict_with(tiles, pid, predict, settings) for pid in pids)
    if task == "masks":
        result = _score_masks(predictions, tiles, folder, settings)
    elif task == "images":
        result = _score_images(predictions, tiles, folder, settings)
    else:
        result = _score_labels(predictions, tiles, settings)
    if out is not None:
        result.save(out)
    return result


def _score_masks(
    predictions: Iterator[PatientPrediction],
    patients: TiledIterator,
    folder: ResultFolder | None,
    settings: _Options,
) -> Evaluation:
    dataset, first = patients.dataset, patients.case(patients.pids[0])
    per_slice, is_store = is_per_slice(patients, first.id), isinstance(dataset, DetectionDataset)
    detections, objects, masks, instances = [], [], [], []
    for prediction in predictions:
        pid, annotation = prediction.pid, patients.annotation(prediction.pid)
        mask = annotation["seg"][0, 0]
        labels, boxes = findings_of(prediction, patients, settings, mask)
        del prediction
        detections.append(boxes.assign(pid=pid))
        objects.append(_true_boxes(annotation, dataset.axes_of(pid), per_slice).assign(pid=pid))
        if labels is not None:
            masks.append(_mask_scores(labels, mask, patients, pid, settings).assign(pid=pid))
            if first.mask_kind == "instance" and not is_store:
                found = split_components(labels)[0]
                instances.append(instance_table(found, dataset[pid]["seg"][0]).assign(pid=pid))
            if folder is not None:
                folder.save_mask(pid, labels)
        del annotation, mask, labels

    truth = joined(objects)
    if first.mask_kind == "instance" and not per_slice and isinstance(dataset, ObjectCollection):
        listed = dataset.objects()
        truth = truth.join(listed.filter(SPHERE_COLUMNS))
        truth.insert(1, "roi_id", listed["roi_id"])
    dice = joined(masks) if masks else None
    if dice is not None and len(resampled := dice["pid"][~dice["on_original_grid"]].unique()):
        logging.getLogger("patchmill").warning(
            "%s lacks the original masks of %s, so they are scored on its own grid: prepare it "
            "again in a new folder to score masks as they are saved",
            dataset.root,
            shortlist(resampled, 3),
        )
    options = {name: getattr(settings, name) for name in MetricOptions.model_fields}
    options = {name: options[name] for name in options.keys() & settings.model_fields_set}
    options["instances"] = joined(instances) if instances else None
    result = evaluate_scans(joined(detections), dataset, truth, dice, **options)
    result.metrics["options"]["tolerance"] = settings.tolerance
    return result


def _mask_scores(
    labels: Array, mask: Array, patients: TiledIterator, pid: str, settings: _Options
) -> pd.DataFrame:
    """A row for each class, of the mask as it is saved."""
    dataset, spacing, is_original = patients.dataset, patients.case(pid).spacing, True
    if isinstance(dataset, DetectionDataset):
        labels, mask, spacing, is_original = on_original_grid(labels, mask, dataset, pid)
    names = dict(dataset.class_names)
    if not is_class_specific(patients):
        labels, mask = np.minimum(labels, 1), np.minimum(mask, 1)
        if list(names) != [1]:
            names = {1: FOREGROUND}
    table = mask_table(labels, mask, names or [1], spacing, settings.tolerance)
    table.insert(1, "name", [names.get(label, f"class {label}") for label in table["class"]])
    return table.assign(on_original_grid=is_original)


def _true_boxes(annotation: Batch, axes: str, per_slice: bool) -> pd.DataFrame:
    ending = "_2d" if per_slice else ""
    boxes = annotation[f"bb_target{ending}"]
    classes = np.concatenate(annotation[f"class_targets{ending}"])
    values = annotation.get(f"regression_targets{ending}")
    if per_slice:
        axes = "".join(axis for axis in axes if axis in "yx")
    ordered = in_table_order(np.concatenate(boxes), axes)
    table = box_table(ordered, classes, 1, values and np.concatenate(values))
    if not per_slice:
        return table
    slices = np.repeat(np.arange(len(boxes)), list(map(len, boxes)))
    return table.assign(z1=slices, z2=slices + 1)


def _score_images(
    predictions: Iterator[PatientPrediction],
    patients: TiledIterator,
    folder: ResultFolder | None,
    settings: _Options,
) -> Evaluation:
    rows = []
    for prediction in predictions:
        pid, image = prediction.pid, restored_image(prediction, patients)
        del prediction
        rows.append({"pid": pid} | image_scores(image, patients.dataset.raw(pid)["target"], pid))
        if folder is not None:
            folder.save_image(pid, image)
    table = pd.DataFrame(rows)
    values = {f"mean_{name}": table[[name]].to_numpy() for name in ("psnr", "ssim")}
    metrics = measure_all([case_means(values)], len(table), settings.resamples)
    return Evaluation(metrics | {"scans": len(table)}, {"images": table})


def _score_labels(
    predictions: Iterator[PatientPrediction], patients: TiledIterator, settings: _Options
) -> Evaluation:
    table = pd.DataFrame([predicted_label(prediction, patients) for prediction in predictions])
    table.insert(1, "class", [patients.case(pid).attributes["label"] for pid in table["pid"]])
    table["correct"] = table["predicted"] == table["class"]
    classes = table.groupby("class")["correct"].agg(cases="size", accuracy="mean").reset_index()
    classes.insert(1, "name", classes["class"].map(dict(patients.dataset.class_names)))
    accuracy = case_means({"accuracy": table[["correct"]].to_numpy(float)})
    metrics = measure_all([accuracy], len(table), settings.resamples)
    return Evaluation(metrics | {"scans": len(table)}, {"classes": classes, "labels": table})
