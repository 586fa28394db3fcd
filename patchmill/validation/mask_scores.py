"""Score the mask and the objects found in each case against its annotation."""

import logging

import numpy as np
import pandas as pd

from patchmill.loaders import Case, Collection, DetectionDataset, TiledIterator
from patchmill.loaders.annotations import annotated_points
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.utils.boxes import from_corners
from patchmill.utils.errors import shortlist
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted, Volume
from patchmill.validation.annotations import (
    annotated_boxes,
    annotated_classes,
    foreground_of,
    numbered_components,
    without_ignored,
)
from patchmill.validation.instances import compare_instances
from patchmill.validation.masks import compare_masks
from patchmill.validation.options import MetricOptions, Tolerance, ValidationOptions
from patchmill.validation.originals import MaskPair, on_original_grid
from patchmill.validation.outputs.base import Findings, Job
from patchmill.validation.outputs.classes import representatives
from patchmill.validation.points import point_counts
from patchmill.validation.report import Evaluation
from patchmill.validation.scans import SPHERE_COLUMNS, evaluate_scans
from patchmill.validation.tables import (
    CENTRE_COLUMNS,
    FOREGROUND,
    box_table,
    centres_in,
    in_table_order,
    steps_in_table_order,
)
from patchmill.validation.tasks import is_class_specific, is_per_slice

Tables = dict[str, pd.DataFrame]


def score_case(findings: Findings, job: Job, settings: ValidationOptions) -> Tables:
    """One case's `detections` and `objects`, and any rows of `dice`, `regions` and `instances`."""
    patients, dataset, pid = job.patients, job.patients.dataset, job.pid
    case, detections = patients.case(pid), findings.rows
    if job.has_ignored_voxels:
        detections = without_ignored(detections, case)
    objects = annotated_boxes(case, is_per_slice(patients, pid), job.scratch)
    if findings.kind == "regions":
        # Regions cannot tell apart the classes that lie in just the same ones.
        objects["class"] = representatives(dataset.labels)[objects["class"]]
    tables = {"detections": detections, "objects": objects}
    if findings.kind == "points":
        tables |= _point_scores(detections, objects, case, settings.point_tolerance)
    if findings.volume is None:
        return tables

    pair = MaskPair(findings.volume, annotated_classes(case), case.volumes["seg"], case.spacing)
    if isinstance(dataset, DetectionDataset):
        pair = on_original_grid(pair, dataset, pid, job.scratch)
    if _has_instances(findings, patients):
        found = pair.predicted
        if findings.kind != "instances":
            found, _ = numbered_components(found, job.scratch)
        tables["instances"] = compare_instances(found, pair.ids)
    tables["dice"] = _class_scores(pair, findings, patients, settings.tolerance)
    if dataset.labels.regions and _knows_classes(findings, patients):
        tables["regions"] = _region_scores(pair, dataset, settings.tolerance)
    return tables


def mask_evaluation(
    tables: Tables, patients: TiledIterator, settings: ValidationOptions
) -> Evaluation:
    """The metrics from the joined tables of `score_case`."""
    dataset, first = patients.dataset, patients.case(patients.pids[0])
    objects, dice = tables["objects"], tables.get("dice")
    has_rows = isinstance(dataset, ObjectCollection) and first.mask_kind == "instance"
    if has_rows and not is_per_slice(patients, first.id):
        assert isinstance(dataset, ObjectCollection)
        listed = dataset.objects()
        objects = objects.join(listed.filter(SPHERE_COLUMNS))
        objects.insert(1, "roi_id", listed["roi_id"])
    if dice is not None and len(resampled := dice["pid"][~dice["on_original_grid"]].unique()):
        logging.getLogger("patchmill").warning(
            "%s lacks the original masks of %s, so they are scored on its own grid: prepare it "
            "again in a new folder to score masks as they are saved",
            dataset.root,
            shortlist(resampled, 3),
        )
    given = MetricOptions.model_fields.keys() & settings.model_fields_set
    options = {name: getattr(settings, name) for name in given}
    if "points" in tables:
        options = {"match": "distance", "max_marks": None} | options
    options |= {name: tables.get(name) for name in ("instances", "regions", "points")}
    result = evaluate_scans(
        tables["detections"], dataset, objects[objects["class"] > 0], dice, **options
    )
    result.metrics["options"]["tolerance"] = settings.tolerance
    return result


def _point_scores(
    points: pd.DataFrame, objects: pd.DataFrame, case: Case, tolerance: float
) -> Tables:
    """The counts of `points`, and the `objects` as spheres within which a point finds them."""
    if annotated := annotated_points(case.volumes.get("heat_maps")):
        positions, classes = annotated
        boxes = from_corners(positions, positions + 1)
        objects = box_table(in_table_order(boxes, case.axes), classes)
    steps = steps_in_table_order(case.axes, case.spacing)
    radius = tolerance * min(case.spacing or [1])
    centres = centres_in(objects)
    spheres = objects.assign(**dict(zip(CENTRE_COLUMNS, centres.T, strict=True)))
    counts = point_counts(points, objects, steps, radius)
    return {"points": counts, "objects": spheres.assign(diameter_mm=2 * radius)}


def _has_instances(findings: Findings, patients: TiledIterator) -> bool:
    """A store numbers the objects of any mask, so there it takes a network for instances."""
    if patients.case(findings.pid).mask_kind != "instance":
        return False
    return findings.kind == "instances" or not isinstance(patients.dataset, DetectionDataset)


def _knows_classes(findings: Findings, patients: TiledIterator) -> bool:
    return findings.kind != "instances" and is_class_specific(patients)


def _class_scores(
    pair: MaskPair, findings: Findings, patients: TiledIterator, tolerance: Tolerance | None
) -> pd.DataFrame:
    predicted, annotated = pair.predicted, pair.annotated
    names = dict(patients.dataset.class_names)
    if not _knows_classes(findings, patients):
        predicted, annotated = foreground_of(predicted), foreground_of(annotated)
        names = names if list(names) == [1] else {1: FOREGROUND}
    elif findings.kind == "regions":
        stand_ins = representatives(patients.dataset.labels)
        annotated = _looked_up(stand_ins, annotated)
        names = {label: name for label, name in names.items() if stand_ins[label] == label}
    table = compare_masks(predicted, annotated, names or [1], pair.spacing, tolerance)
    table.insert(1, "name", [names.get(label, f"class {label}") for label in table["class"]])
    return table.assign(on_original_grid=pair.is_original)


def _region_scores(
    pair: MaskPair, dataset: Collection, tolerance: Tolerance | None
) -> pd.DataFrame:
    rows = []
    for number, (name, classes) in enumerate(dataset.labels.regions.items(), start=1):
        is_member = np.isin(np.arange(max(classes, default=0) + 2), classes)
        predicted, annotated = (_looked_up(is_member, labels) for labels in pair[:2])
        row = compare_masks(predicted, annotated, [1], pair.spacing, tolerance)
        row.insert(1, "name", name)
        rows.append(row.assign(**{"class": number}))
    return pd.concat(rows)


def _looked_up(values: Array, classes: Volume) -> Volume:
    """The value of each voxel's class. Higher classes get the last, and negative labels stay."""
    table = np.append(IGNORE, values)
    table = table.astype(np.min_scalar_type(-len(table)))

    def look_up(labels: Array) -> Array:
        return np.asarray(table.take(np.add(labels, 1, dtype=np.intp), mode="clip"))

    return Converted(classes, look_up, table.dtype)
