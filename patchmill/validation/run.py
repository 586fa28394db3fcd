"""Validate over all patients in one call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from tqdm import tqdm

from patchmill.loaders import DetectionDataset, PatientBatchIterator
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.config import Settings
from patchmill.utils.settings import Count
from patchmill.utils.store.layout import SPACING_COLUMNS
from patchmill.utils.types import Batch
from patchmill.validation.evaluation import Evaluation, MetricOptions, evaluate
from patchmill.validation.files import export_mask, with_world_coordinates
from patchmill.validation.masks import Components, Score, boxes_from_segmentation, dice_table
from patchmill.validation.prediction import (
    PatientPrediction,
    PredictionOptions,
    Predictor,
    predict_patient,
)
from patchmill.validation.tables import box_table


class SegmentationOptions(Settings):
    """The arguments of `boxes_from_segmentation`."""

    score: Score = "max"
    components: Components = "class"
    min_voxels: Count = 1


class _Options(PredictionOptions, MetricOptions, SegmentationOptions):
    def of(self, part: type[Settings]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.model_fields_set & {*part.model_fields}}


def validate(
    patients: PatientBatchIterator,
    predict: Predictor | Sequence[Predictor],
    out: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Predict every patient of the iterator, on any rank, and score the results.

    If there are only probabilities, their components are the boxes. With `out`, the metrics, tables
    and plots are saved there, and masks on the scans' original grids in its folder `masks`.
    `docs/validation.md` lists the options.
    """
    settings, dataset = _Options(**options), patients.dataset
    is_per_slice = patients.cf.dim == 2 and not patients.merges_slices
    detections, dice, truths = [], [], []
    for pid in tqdm(patients.pids, "validating", unit="patient", disable=None):
        prediction = predict_patient(patients, pid, predict, **settings.of(PredictionOptions))
        detections.append(_boxes(prediction, is_per_slice, settings).assign(pid=pid))
        truth = patients.patient_truth(pid)
        if is_per_slice:
            truths.append(_slice_truth(truth).assign(pid=pid))
        if prediction.labels is not None:
            classes = dataset.class_names if patients.cf.class_specific_seg else [1]
            dice.append(
                dice_table(prediction.labels, truth["patient_seg"][0, 0], classes).assign(pid=pid)
            )
            if out is not None:
                path = Path(out, "masks", f"{quote(pid, safe=' ')}.nii.gz")
                export_mask(prediction.labels, dataset.store.open(pid), path)
        del prediction, truth

    result = evaluate_scans(
        _joined(detections),
        dataset,
        _joined(truths) if is_per_slice else patients.truth,
        _joined(dice) if dice else None,
        **settings.of(MetricOptions),
    )
    if out is not None:
        result.save(out)
    return result


def evaluate_scans(
    detections: pd.DataFrame,
    dataset: DetectionDataset,
    truth: str | pd.DataFrame,
    dice: pd.DataFrame | None = None,
    **options: Any,
) -> Evaluation:
    """Score boxes against one of a store's truths, or against a table of objects in its scans."""
    cf = dataset.cf
    if isinstance(truth, str):
        objects = dataset.objects(truth)
        has_regression = "regression" in cf.prediction_tasks
        values = objects[list(cf.regression_columns)].to_numpy(float) if has_regression else None
        table = box_table(objects[BOX_COLUMNS].to_numpy(), objects["class_targets"], 1, values)
        truth = pd.concat([objects[["pid", "roi_id"]], table], axis=1)
    truth = truth.drop(columns="score").join(dataset.store.scans[SPACING_COLUMNS], on="pid")
    options = {"bin_edges": cf.bin_edges} | options
    result = evaluate(detections, truth, dataset.pids, dataset.class_names, dice, **options)
    result.tables["detections"] = with_world_coordinates(result.tables["detections"], dataset.store)
    return result


def _boxes(prediction: PatientPrediction, is_per_slice: bool, settings: _Options) -> pd.DataFrame:
    if prediction.boxes is not None:
        return prediction.boxes
    chances = prediction.probabilities
    labels = prediction.labels
    options = settings.of(SegmentationOptions)
    assert chances is not None
    assert labels is not None
    if not is_per_slice:
        return boxes_from_segmentation(chances, labels, **options)
    planes = (
        boxes_from_segmentation(chances[..., z], labels[..., z], **options)
        for z in range(labels.shape[2])
    )
    return pd.concat([table.assign(z1=z, z2=z + 1) for z, table in enumerate(planes)])


def _slice_truth(truth: Batch) -> pd.DataFrame:
    boxes, classes, values = (
        truth.get(f"patient_{key}_2d")
        for key in ("bb_target", "class_targets", "regression_targets")
    )
    assert boxes is not None
    assert classes is not None
    slices = np.repeat(np.arange(len(boxes)), list(map(len, boxes)))
    table = box_table(
        np.concatenate(boxes), np.concatenate(classes), 1, values and np.concatenate(values)
    )
    return table.assign(z1=slices, z2=slices + 1)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True)
    return table[["pid", *table.columns.drop("pid")]]
