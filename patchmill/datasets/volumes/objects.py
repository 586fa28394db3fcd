"""Turn masks and table rows into an instance mask (z, y, x) and the attributes of its ids."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from patchmill.datasets.volumes.table import SPHERE_COLUMNS, Row
from patchmill.engine.kernels.runs import Runs
from patchmill.readers.medical.assembly import Objects
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import read_json
from patchmill.utils.grid import Grid
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.store.objects import (
    MAX_OBJECTS,
    check_ignore_label,
    label_dtype,
    split_classes,
)
from patchmill.utils.types import Array

MaskKind = Literal["binary", "semantic", "instance"]


def from_mask(
    labels: Array,
    kind: MaskKind,
    rows: list[Row] | None,
    class_names: Mapping[int, str],
    notes: list[str],
) -> tuple[Array, Objects]:
    """The objects in a mask. `rows`, if given, must describe exactly its ids."""
    runs = Runs.of(labels)
    check_ignore_label(runs)
    ids = np.unique(runs.values[runs.values > 0]).tolist()
    if kind != "instance":
        pieces = split_classes(runs._replace(values=_classes(runs.values, ids, kind, class_names)))
        notes += pieces.notes
        classes = enumerate(pieces.classes.tolist(), start=1)
        return pieces.labels, {label: {"class": value} for label, value in classes}
    if len(ids) > MAX_OBJECTS:
        raise InputError(f"the mask has {len(ids):,} objects, over the limit of {MAX_OBJECTS:,}")
    objects: Objects = {label: {} for label in ids} if rows is None else _match(ids, rows)
    if max(ids, default=0) < 2**15:
        labels = labels.astype(label_dtype(runs.values), copy=False)
    return labels, objects


def _classes(
    values: Array, ids: list[int], kind: MaskKind, class_names: Mapping[int, str]
) -> Array:
    """The class that each of a mask's values stands for."""
    ignored = [label for label, name in class_names.items() if name == "ignore"]
    classes = np.where(np.isin(values, ignored), IGNORE, values.astype(np.int64))
    # Tools that write masks as pictures use 255 for true.
    if kind == "binary" or (ids == [255] and 255 not in class_names):
        return np.asarray(np.minimum(classes, 1))
    if class_names and (unknown := set(ids) - class_names.keys()):
        raise InputError(
            f"the mask holds {shortlist(unknown)}, which dataset.json lists as no class"
        )
    return classes


def read_instances(path: Path) -> list[Row]:
    """The rows that nnDetection's JSON file stands for. Its classes count from 0."""
    try:
        instances = read_json(path)["instances"].items()
        return [{"roi_id": int(label), "class": int(kind) + 1} for label, kind in instances]
    except (AttributeError, TypeError, ValueError):
        raise InputError(f'"instances" in {path} must map ids to class numbers') from None


def from_shapes(rows: list[Row], grid: Grid) -> tuple[Array, Objects]:
    """Paint boxes, in the file's voxels, or spheres, in millimetres. Small ones go on top."""
    labels = np.zeros(grid.size[::-1], np.int32 if len(rows) > 255 else np.uint8)
    shapes = [(_box if "y1" in row else _sphere)(row, grid) for row in rows]
    for index in sorted(range(len(rows)), key=lambda index: -shapes[index][1].sum()):
        (y, x, z), mask = shapes[index]
        labels[z, y, x][mask.transpose(2, 0, 1)] = index + 1
    attributes = ({key: row[key] for key in row if key not in BOX_COLUMNS} for row in rows)
    return labels, dict(enumerate(attributes, start=1))


def _match(ids: list[int], rows: list[Row]) -> Objects:
    listed = Counter(row["roi_id"] for row in rows)
    findings = {
        "is listed but not in the mask": listed.keys() - {*ids},
        "is in the mask but not listed": {*ids} - listed.keys(),
        "is listed twice": [label for label, count in listed.items() if count > 1],
    }
    if faults := [
        f"object {shortlist(found)} {fault}" for fault, found in findings.items() if found
    ]:
        raise InputError("; ".join(faults))
    return {row["roi_id"]: row for row in rows}


def _box(row: Row, grid: Grid) -> tuple[list[slice], Array]:
    y1, x1, y2, x2, z1, z2 = (row[column] for column in BOX_COLUMNS)
    width, height, depth = grid.size
    if not (0 <= y1 < y2 <= height and 0 <= x1 < x2 <= width and 0 <= z1 < z2 <= depth):
        raise InputError(
            f"the box {(y1, x1, y2, x2, z1, z2)} is reversed, empty or outside the scan, whose "
            f"(y, x, z) are {(height, width, depth)}"
        )
    return [slice(y1, y2), slice(x1, x2), slice(z1, z2)], np.ones((y2 - y1, x2 - x1, z2 - z1), bool)


def _sphere(row: Row, grid: Grid) -> tuple[list[slice], Array]:
    *world, diameter = (row[column] for column in SPHERE_COLUMNS)
    centre = grid.to_voxels(np.array(world, float))
    size, spacing = np.array(grid.shape), np.array(grid.steps)
    nearest = np.rint(centre).astype(int)
    if diameter <= 0:
        raise InputError(f"the object at {tuple(world)} mm needs a diameter over 0")
    if (nearest < 0).any() or (nearest >= size).any():
        raise InputError(
            f"the object at {tuple(world)} mm lies outside the scan: "
            "coordinates must be ITK's and DICOM's (LPS)"
        )
    reach = np.ceil(np.minimum(diameter / 2 / spacing, size)).astype(int)
    lower, upper = np.maximum(nearest - reach, 0), np.minimum(nearest + reach + 1, size)
    region = list(map(slice, lower, upper))
    offsets = zip(np.ogrid[tuple(region)], centre, spacing, strict=True)
    mask = (
        np.asarray(sum(((at - middle) * step) ** 2 for at, middle, step in offsets))
        <= diameter**2 / 4
    )
    mask[*(nearest - lower)] = True
    return region, mask
