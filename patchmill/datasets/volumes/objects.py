"""Turn masks and table rows into a scan's labelling."""

from collections import Counter
from collections.abc import Mapping, Set
from pathlib import Path

import numpy as np

from patchmill.datasets.volumes.table import SPHERE_COLUMNS, Row
from patchmill.engine.kernels.runs import Runs
from patchmill.readers.medical.grids import boxes_around
from patchmill.readers.medical.raw import Labelling, Objects
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.choices import MaskValues
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import read_json
from patchmill.utils.grid import Grid
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.store.objects import (
    MAX_OBJECTS,
    check_ignore_label,
    label_dtype,
    paint_ellipsoids,
)
from patchmill.utils.types import Array


def from_mask(
    labels: Array,
    kind: MaskValues,
    rows: list[Row] | None,
    class_names: Mapping[int, str],
    scan_class: int | None,
) -> Labelling:
    """The labelling in a mask. `rows`, if given, must describe exactly its ids.

    All objects have the `scan_class`, if there is one.
    """
    runs = Runs.of(labels)
    check_ignore_label(runs)
    ignored = [label for label, name in class_names.items() if name == "ignore"]
    values = np.where(np.isin(runs.values, ignored), IGNORE, runs.values.astype(np.int64))
    ids = np.unique(values[values > 0]).tolist()
    objects = None
    if kind == "instance":
        objects = _instances(ids, rows, scan_class)
    else:
        values = _classes(values, ids, kind, class_names.keys() - {*ignored})
        values = np.where(values > 0, scan_class or values, values)
    dtype = label_dtype(values) if values.max(initial=0) < 2**31 else np.dtype(np.int64)
    if dtype != labels.dtype or not np.array_equal(values, runs.values):
        labels = runs.paint(values.astype(dtype))
    return Labelling(labels, objects, is_semantic=kind == "semantic")


def _instances(ids: list[int], rows: list[Row] | None, scan_class: int | None) -> Objects:
    if len(ids) > MAX_OBJECTS:
        raise InputError(f"the mask has {len(ids):,} objects, over the limit of {MAX_OBJECTS:,}")
    objects: Objects = {label: {} for label in ids} if rows is None else _match(ids, rows)
    if scan_class is None:
        return objects
    return {label: {**row, "class": scan_class} for label, row in objects.items()}


def _classes(values: Array, ids: list[int], kind: MaskValues, named: Set[int]) -> Array:
    """The class that each of a mask's values stands for."""
    # Tools that write masks as pictures use 255 for true.
    if kind == "binary" or (ids == [255] and 255 not in named):
        return np.asarray(np.minimum(values, 1))
    if named and (unknown := set(ids) - named):
        raise InputError(
            f"the mask holds {shortlist(unknown)}, but the classes are {shortlist(named)}: name "
            "each value in dataset.json or with --class, or give it as --ignore-label"
        )
    return values


def read_instances(path: Path) -> list[Row]:
    """The rows that nnDetection's JSON file stands for. Its classes count from 0."""
    try:
        instances = read_json(path)["instances"].items()
        return [{"roi_id": int(label), "class": int(kind) + 1} for label, kind in instances]
    except (AttributeError, TypeError, ValueError):
        raise InputError(f'"instances" in {path} must map ids to class numbers') from None


def from_shapes(rows: list[Row], grid: Grid) -> Labelling:
    """The labelling by boxes, in the file's voxels, or by spheres, in millimetres."""
    spheres = None
    if "y1" in rows[0]:
        boxes = np.array([_box(row, grid) for row in rows])
    else:
        spheres = np.array([_sphere(row, grid) for row in rows])
        boxes = boxes_around(spheres, grid)
    attributes = ({key: row[key] for key in row if key not in BOX_COLUMNS} for row in rows)
    objects = dict(enumerate(attributes, start=1))
    return Labelling(paint_ellipsoids(boxes, grid.shape), objects, boxes, spheres=spheres)


def _match(ids: list[int], rows: list[Row]) -> Objects:
    listed = Counter(row["roi_id"] for row in rows)
    findings = {
        "is listed but not in the mask": listed.keys() - {*ids},
        "is in the mask but not listed": {*ids} - listed.keys(),
        "is listed twice": [label for label, count in listed.items() if count > 1],
    }
    faults = [f"object {shortlist(found)} {fault}" for fault, found in findings.items() if found]
    if faults:
        raise InputError("; ".join(faults))
    return {row["roi_id"]: row for row in rows}


def _box(row: Row, grid: Grid) -> Array:
    y1, x1, y2, x2, z1, z2 = (row[column] for column in BOX_COLUMNS)
    width, height, depth = grid.size
    if not (0 <= y1 < y2 <= height and 0 <= x1 < x2 <= width and 0 <= z1 < z2 <= depth):
        raise InputError(
            f"the box {(y1, x1, y2, x2, z1, z2)} is reversed, empty or outside the scan, whose "
            f"(y, x, z) are {(height, width, depth)}"
        )
    return np.array([y1, x1, y2, x2, z1, z2])


def _sphere(row: Row, grid: Grid) -> Array:
    *world, diameter = (row[column] for column in SPHERE_COLUMNS)
    nearest = np.rint(grid.to_voxels(np.array(world, float)))
    if diameter <= 0:
        raise InputError(f"the object at {tuple(world)} mm needs a diameter over 0")
    if (nearest < 0).any() or (nearest >= grid.shape).any():
        raise InputError(
            f"the object at {tuple(world)} mm lies outside the scan: "
            "coordinates must be ITK's and DICOM's (LPS)"
        )
    return np.array([*world, diameter], float)
