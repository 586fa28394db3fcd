"""Score boxes against the objects of a data set."""

from typing import Any

import numpy as np
import pandas as pd

from patchmill.loaders import Collection, DetectionDataset
from patchmill.utils.boxes import BOX_COLUMNS, corners
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.store.layout import SPACING_COLUMNS
from patchmill.validation.evaluation import check_class_of_interest, evaluate
from patchmill.validation.files import with_world_coordinates
from patchmill.validation.luna16 import WORLD_COLUMNS, with_boxes, with_centres
from patchmill.validation.report import Evaluation
from patchmill.validation.tables import (
    FOREGROUND,
    box_table,
    boxes_in,
    steps_in_table_order,
    table_order,
)

SPHERE_COLUMNS = [*WORLD_COLUMNS, "diameter_mm"]


def evaluate_scans(
    detections: pd.DataFrame,
    dataset: Collection,
    truth: str | pd.DataFrame,
    dice: pd.DataFrame | None = None,
    *,
    excluded: pd.DataFrame | None = None,
    **options: Any,
) -> Evaluation:
    """Score boxes against one of a store's annotations, or against a table of objects.

    Detections without a `class` find objects of any class. Marks in world millimetres, as in a
    submission to LUNA16, are matched by distance.

    Parameters
    ----------
    detections
        A table of boxes or marks, as `read_predictions` gives it.
    dataset
        The scans to score.
    truth
        The name of an annotation in the store, such as "default", or a table of objects.
    dice
        The rows of `mask_table`, with a `pid`.
    excluded
        Findings on which a mark counts neither way, as `read_findings` gives them.
    **options
        Those of `evaluate`.

    Examples
    --------
    >>> from patchmill.datasets import arrays
    >>> masks = {"a": np.ones((8, 8), np.uint8)}
    >>> dataset = arrays.Dataset(arrays.Config(patch_size=(8, 8)), masks, masks, "yx")
    >>> boxes = box_table(np.array([[0, 0, 8, 8]]), classes=1).assign(pid="a")
    >>> evaluate_scans(boxes, dataset, boxes, resamples=0).metrics["hits"]
    1
    """
    if BOX_COLUMNS[0] in detections:
        _refuse_boxes_outside(detections, dataset)
    if isinstance(dataset, DetectionDataset):
        if isinstance(truth, str):
            truth = _stored_objects(dataset, truth)
        if BOX_COLUMNS[0] not in detections:
            if options.setdefault("match", "distance") != "distance":
                raise InputError("marks have no boxes to overlap: match them by distance")
            detections = with_boxes(detections, dataset.store)
    if isinstance(truth, str):
        raise InputError(f"only a store has annotations such as {truth!r}: pass a table of objects")

    class_names = dataset.class_names
    if "class" not in detections:
        detections, truth = (table.assign(**{"class": 1}) for table in (detections, truth))
        check_class_of_interest(options.pop("class_of_interest", None), class_names or [1])
        class_names = {1: FOREGROUND}
    truth = _placed(truth.drop(columns="score", errors="ignore"), dataset)
    if excluded is not None:
        excluded = _placed(excluded, dataset)
    options = {"bin_edges": getattr(dataset.cf, "bin_edges", ())} | options
    result = evaluate(
        detections, truth, dataset.pids, class_names, dice, excluded=excluded, **options
    )
    if isinstance(dataset, DetectionDataset):
        found = result.tables["detections"]
        result.tables["detections"] = with_world_coordinates(found, dataset.store)
    return result


def _refuse_boxes_outside(detections: pd.DataFrame, dataset: Collection) -> None:
    lower, upper = corners(boxes_in(detections))
    is_outside = np.asarray((upper <= 0).any(axis=1))
    for pid, rows in detections.groupby("pid").indices.items():
        if pid in dataset:
            shape = np.take(dataset.shape_of(pid), table_order(dataset.axes_of(pid)))
            is_outside[rows] |= (lower[rows, : len(shape)] >= shape).any(axis=1)
    if is_outside.any():
        raise InputError(
            f"boxes of {shortlist({*detections['pid'][is_outside]})} lie wholly outside their "
            f"scans: give (y1, x1, y2, x2, z1, z2) in the voxels of {dataset.root}"
        )


def _stored_objects(dataset: DetectionDataset, annotation: str) -> pd.DataFrame:
    cf, objects = dataset.cf, dataset.objects(annotation)
    has_regression = "regression" in cf.prediction_tasks
    values = objects[list(cf.regression_columns)].to_numpy(float) if has_regression else None
    table = box_table(objects[BOX_COLUMNS].to_numpy(), objects["class_targets"], 1, values)
    return pd.concat([objects[["pid", "roi_id"]], table, objects.filter(SPHERE_COLUMNS)], axis=1)


def _placed(objects: pd.DataFrame, dataset: Collection) -> pd.DataFrame:
    """Add each object's voxel size, and the exact centre of one that was given as a sphere."""
    if isinstance(dataset, DetectionDataset) and {*SPHERE_COLUMNS} <= {*objects.columns}:
        objects = with_centres(objects, dataset.store)
    return objects.join(_spacings(dataset), on="pid")


def _spacings(dataset: Collection) -> pd.DataFrame:
    """Each case's voxel size along y, x and z, and 1 where it is unknown."""
    if isinstance(dataset, DetectionDataset):
        return dataset.store.scans[SPACING_COLUMNS]
    spacings = [steps_in_table_order(case.axes, case.spacing) for case in dataset.values()]
    return pd.DataFrame(spacings, dataset.pids, SPACING_COLUMNS)
