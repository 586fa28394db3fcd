"""Validate over all patients in one call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from patchmill.loaders import Collection, DetectionDataset, TiledIterator
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.config import Settings
from patchmill.utils.errors import InputError
from patchmill.utils.settings import Count
from patchmill.utils.store.layout import SPACING_COLUMNS
from patchmill.utils.types import Array, Batch
from patchmill.validation.evaluation import Evaluation, MetricOptions, evaluate
from patchmill.validation.files import save_mask, with_world_coordinates
from patchmill.validation.masks import (
    Components,
    Score,
    boxes_from_segmentation,
    dice_table,
    without_ignored,
)
from patchmill.validation.prediction import (
    PatientPrediction,
    PredictionOptions,
    Predictor,
    predict_patient,
)
from patchmill.validation.tables import box_table, in_table_order, table_order


class SegmentationOptions(Settings):
    """The arguments of `boxes_from_segmentation`."""

    score: Score = "max"
    components: Components = "class"
    min_voxels: Count = 1


class _Options(PredictionOptions, MetricOptions, SegmentationOptions):
    def of(self, part: type[Settings]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set & {*part.model_fields}}


def validate(
    patients: TiledIterator,
    predict: Predictor | Sequence[Predictor],
    out: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Predict every case of the iterator, on any rank, and score the results against its mask.

    If there are only probabilities, their components are the boxes. With `out`, the metrics, tables
    and plots are saved there, and masks on the cases' original grids in its folder `masks`.
    `docs/validation.md` lists the options.
    """
    settings, dataset = _Options(**options), _checked(patients)
    is_per_slice = patients.sliced_axis(patients.pids[0]) is not None and not patients.merges_slices
    classes = dataset.class_names if getattr(patients.cf, "class_specific_seg", True) else [1]
    detections, dice, objects = [], [], []
    for pid in tqdm(patients.pids, "validating", unit="patient", disable=None):
        prediction = predict_patient(patients, pid, predict, **settings.of(PredictionOptions))
        annotation = patients.annotation(pid)
        mask = annotation["seg"][0, 0]
        _check_channels(prediction, max(classes, default=1))
        detections.append(_boxes(prediction, mask, is_per_slice, settings).assign(pid=pid))
        objects.append(_true_boxes(annotation, prediction.axes, is_per_slice).assign(pid=pid))
        if prediction.labels is not None:
            table = dice_table(prediction.labels, mask, classes or range(1, max(mask.max(), 1) + 1))
            dice.append(table.assign(pid=pid))
            if out is not None:
                save_mask(prediction.labels, dataset, pid, Path(out, "masks"))
        del prediction, annotation, mask
    truth = _joined(objects)
    has_ids = dataset[pid].mask_kind == "instance" and not is_per_slice
    if has_ids and isinstance(dataset, ObjectCollection):
        truth.insert(1, "roi_id", dataset.objects()["roi_id"])
    metric_options = settings.of(MetricOptions)
    result = evaluate_scans(
        _joined(detections), dataset, truth, _joined(dice) if dice else None, **metric_options
    )
    if out is not None:
        result.save(out)
    return result


def evaluate_scans(
    detections: pd.DataFrame,
    dataset: Collection,
    truth: str | pd.DataFrame,
    dice: pd.DataFrame | None = None,
    **options: Any,
) -> Evaluation:
    """Score boxes against one of a store's annotations, or against a table of objects."""
    if isinstance(truth, str):
        assert isinstance(dataset, DetectionDataset)
        truth = _stored_objects(dataset, truth)
    truth = truth.drop(columns="score").join(_spacings(dataset), on="pid")
    options = {"bin_edges": getattr(dataset.cf, "bin_edges", ())} | options
    result = evaluate(detections, truth, dataset.pids, dataset.class_names, dice, **options)
    if isinstance(dataset, DetectionDataset):
        found = result.tables["detections"]
        result.tables["detections"] = with_world_coordinates(found, dataset.store)
    return result


def _checked(patients: TiledIterator) -> Collection:
    if not isinstance(patients, TiledIterator):
        raise InputError("validate needs a PatientBatchIterator, such as a fold's val_patient")
    if not patients.pids:
        raise InputError("there are no cases to validate")
    if "seg" not in patients.case(patients.pids[0]).volumes:
        raise InputError(
            f"validate scores against masks, and {patients.pids[0]} has none: call predict_patient"
        )
    return patients.dataset


def _stored_objects(dataset: DetectionDataset, annotation: str) -> pd.DataFrame:
    cf, objects = dataset.cf, dataset.objects(annotation)
    has_regression = "regression" in cf.prediction_tasks
    values = objects[list(cf.regression_columns)].to_numpy(float) if has_regression else None
    table = box_table(objects[BOX_COLUMNS].to_numpy(), objects["class_targets"], 1, values)
    return pd.concat([objects[["pid", "roi_id"]], table], axis=1)


def _spacings(dataset: Collection) -> pd.DataFrame:
    """Each case's voxel size along y, x and z, and 1 where it is unknown."""
    if isinstance(dataset, DetectionDataset):
        return dataset.store.scans[SPACING_COLUMNS]
    spacings = np.ones((len(dataset), 3))
    for row, case in zip(spacings, dataset.values(), strict=True):
        if case.spacing is not None:
            row[: len(case.axes)] = np.take(case.spacing, table_order(case.axes))
    return pd.DataFrame(spacings, dataset.pids, SPACING_COLUMNS)


def _check_channels(prediction: PatientPrediction, highest_class: int) -> None:
    if prediction.probabilities is None:
        return
    count = len(prediction.probabilities)
    if max(count - 1, 1) < highest_class:
        raise InputError(
            f"predictions have {count} channels, but the classes go up to {highest_class}: return "
            "the probability of the background and of each class, not a label map"
        )


def _boxes(
    prediction: PatientPrediction, mask: Array, is_per_slice: bool, settings: _Options
) -> pd.DataFrame:
    """The predicted objects, without what lies where the mask says to ignore."""
    order, options = table_order(prediction.axes), settings.of(SegmentationOptions)
    mask = mask.transpose(order)
    has_ignored = mask.dtype.kind == "i" and mask.min() < 0
    if prediction.boxes is not None:
        return without_ignored(prediction.boxes, mask) if has_ignored else prediction.boxes
    assert prediction.probabilities is not None
    assert prediction.labels is not None
    chances = prediction.probabilities.transpose(0, *np.add(order, 1))
    labels = prediction.labels.transpose(order)
    if has_ignored:
        labels = labels * (mask >= 0)
    if not is_per_slice:
        return boxes_from_segmentation(chances, labels, **options)
    planes = (
        boxes_from_segmentation(chances[..., z], labels[..., z], **options)
        for z in range(labels.shape[2])
    )
    return pd.concat([table.assign(z1=z, z2=z + 1) for z, table in enumerate(planes)])


def _true_boxes(annotation: Batch, axes: str, is_per_slice: bool) -> pd.DataFrame:
    ending = "_2d" if is_per_slice else ""
    boxes = annotation[f"bb_target{ending}"]
    classes = np.concatenate(annotation[f"class_targets{ending}"])
    values = annotation.get(f"regression_targets{ending}")
    if is_per_slice:
        axes = "".join(axis for axis in axes if axis in "yx")
    ordered = in_table_order(np.concatenate(boxes), axes)
    table = box_table(ordered, classes, 1, values and np.concatenate(values))
    if not is_per_slice:
        return table
    slices = np.repeat(np.arange(len(boxes)), list(map(len, boxes)))
    return table.assign(z1=slices, z2=slices + 1)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True)
    return table[["pid", *table.columns.drop("pid")]]
