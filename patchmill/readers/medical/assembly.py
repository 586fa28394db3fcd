"""From images and masks on a file's grid to a scan for the store."""

import math

import numpy as np

from patchmill.engine.kernels.labels import find_objects, relabel
from patchmill.engine.kernels.runs import Runs
from patchmill.engine.regrid import grid_plan, resample_labels
from patchmill.readers.medical.grids import boxes_around, boxes_on, cropped, upright
from patchmill.readers.medical.intensities import normalised_channels
from patchmill.readers.medical.raw import Labelling, Objects, RawScan, box_around
from patchmill.utils.boxes import from_corners
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.grid import Grid
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.store.objects import paint_ellipsoids, split_classes
from patchmill.utils.store.plan import PreparationPlan
from patchmill.utils.store.scan import OriginalMask, Scan, Truth
from patchmill.utils.types import Array

# Hounsfield units, between air and fat.
_AIR = -500


def assemble(raw: RawScan, plan: PreparationPlan, sparse: bool = False) -> Scan:
    """Reorient, resample and normalise. With `sparse`, slices without labels are ignored."""
    plan = plan.for_channels(len(raw.channels))
    if len(raw.channels) != len(plan.channels):
        raise InputError(
            f"it has {len(raw.channels)} channels, but the plan is for {len(plan.channels)}"
        )
    source = raw.channels[0].grid
    target = upright(source, plan.spacing, plan.orientation)
    if plan.crop:
        target = _without_margins(raw, plan, target)
    truths = {}
    for name, labelling in raw.labellings.items():
        if sparse:
            labelling = _ignoring_empty_slices(labelling, source, target)
        truths[name] = _resampled(labelling, source, target, raw.notes)
    return Scan(
        normalised_channels(raw, target, plan),
        truths,
        target,
        source,
        attributes=raw.attributes,
        notes=raw.notes,
        is_labelled=raw.is_labelled,
    )


def numbered(labels: Array, objects: Objects, notes: list[str], is_semantic: bool = False) -> Truth:
    """Renumber a contiguous mask (z, y, x) from 1 in place. Objects keep their id as `roi_id`."""
    ids = find_objects(labels)[0]
    lost = sorted(objects.keys() - set(ids.tolist()))
    if lost and is_semantic:
        classes = shortlist({objects[label]["class"] for label in lost})
        notes.append(f"{len(lost)} small pieces of class {classes} have no voxel left")
    elif lost:
        notes.append(f"object {shortlist(lost)} has no voxel left, and is dropped")
    relabel(labels.reshape(-1), ids, np.arange(1, len(ids) + 1))
    rows = [{"roi_id": label, **objects[label]} for label in ids.tolist()]
    return Truth(labels.transpose(1, 2, 0), rows, is_semantic)


def _resampled(labelling: Labelling, source: Grid, target: Grid, notes: list[str]) -> Truth:
    original, objects = labelling.labels, labelling.objects
    is_exact = grid_plan(source, target).exact
    if labelling.boxes is not None and objects:
        if labelling.spheres is None:
            boxes = boxes_on(labelling.boxes, source, target)
        else:
            boxes = boxes_around(labelling.spheres, target)
        rows = [{"roi_id": label, **row} for label, row in objects.items()]
        labels = paint_ellipsoids(boxes, target.shape).transpose(1, 2, 0)
        kept = None if is_exact else OriginalMask(Runs.of(original), [])
        return Truth(labels, rows, original=kept, boxes=boxes)

    if objects is None:
        original, classes, remarks = split_classes(Runs.of(original))
        objects = {label: {"class": value} for label, value in enumerate(classes.tolist(), start=1)}
        notes += remarks
    if objects or original.min() == IGNORE:
        labels = resample_labels(_with_lone_slices(original, source, target), source, target)
    else:
        labels = np.zeros(target.size[::-1], np.uint8)
    kept = None if is_exact else _original_mask(original, labels, objects)
    truth = numbered(labels, objects, notes, labelling.is_semantic)
    truth.original = kept
    return truth


def _original_mask(labels: Array, resampled: Array, objects: Objects) -> OriginalMask:
    """The mask with the ids that `numbered` gives to its resampled copy."""
    runs, kept = Runs.of(labels), find_objects(resampled)[0]
    is_object = runs.values > 0
    lost = np.setdiff1d(runs.values[is_object], kept).astype(np.int64)
    numbers = np.argsort(np.concatenate([kept, lost])) + 1
    values = runs.values.astype(np.int64)
    values[is_object] = numbers[np.searchsorted(np.union1d(kept, lost), values[is_object])]
    lost_classes = [int(objects[label].get("class", 1)) for label in lost.tolist()]
    return OriginalMask(runs._replace(values=values), lost_classes)


def _ignoring_empty_slices(labelling: Labelling, source: Grid, target: Grid) -> Labelling:
    """Slices were annotated across the axis along which labels come in the thinnest runs.

    A scan without any label is healthy, and stays so.
    """
    is_object = labelling.labels > 0
    if not is_object.any():
        return labelling
    lines = [np.asarray(is_object.any(axis=_others(axis), keepdims=True)) for axis in range(3)]
    across = int(np.abs(grid_plan(source, target).matrix[:3, 0]).argmax())
    is_labelled = min([lines[across], *lines], key=_mean_run)
    return labelling._replace(labels=np.where(is_labelled, labelling.labels, np.int8(IGNORE)))


def _others(axis: int) -> tuple[int, ...]:
    return tuple({0, 1, 2} - {axis})


def _mean_run(is_set: Array) -> float:
    starts = np.diff(is_set.ravel().astype(int), prepend=0) == 1
    return float(is_set.sum() / starts.sum())


def _with_lone_slices(labels: Array, source: Grid, target: Grid) -> Array:
    """Copy annotated slices over ignored neighbours, which would outvote them in thicker slices."""
    matrix = grid_plan(source, target).matrix
    for axis in range(3):
        step, start = matrix[axis, np.abs(matrix[axis, :3]).argmax()], matrix[axis, 3]
        planes = np.moveaxis(labels, axis, 0)
        suspects = np.flatnonzero(planes[:, 0, 0] == IGNORE).tolist()
        ignored = {index for index in suspects if planes[index].max() == IGNORE}
        if not ignored or abs(step) <= 1:
            continue
        filled = planes.copy()
        for index in sorted({*range(len(planes))} - ignored):
            nearest = start + step * round((index - start) / step)
            nearest = min(max(nearest, 0), len(planes) - 1)
            filled[list(ignored & {math.floor(nearest), math.ceil(nearest)})] = planes[index]
        labels = np.ascontiguousarray(np.moveaxis(filled, 0, axis))
    return labels


def _without_margins(raw: RawScan, plan: PreparationPlan, target: Grid) -> Grid:
    """Background is zero, or a CT's air, or what a window that was asked for clips from below."""
    filled = [(raw.channels[0].grid, own.labels > 0) for own in raw.labellings.values()]
    for image, channel in zip(raw.channels, plan.channels, strict=True):
        if channel.window is None:
            filled.append((image.grid, image.values != 0))
            continue
        darkest = min(channel.window[0], _AIR) if channel.method == "ct" else channel.window[0]
        filled.append((image.grid, image.values > max(darkest, image.values.min())))
    boxes = []
    for grid, is_filled in filled:
        if region := box_around(is_filled):
            z, y, x = region
            ends = np.array([[y.start, x.start, z.start], [y.stop, x.stop, z.stop]])
            boxes.append(boxes_on(from_corners(ends[:1], ends[1:]), grid, target, outward=True))
    return cropped(target, np.concatenate(boxes)) if boxes else target
