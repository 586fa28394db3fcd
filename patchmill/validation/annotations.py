"""A case's annotated classes and objects, read in parts so that no mask is held whole."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from patchmill.engine.kernels.labels import find_objects
from patchmill.loaders import Case
from patchmill.loaders.annotations import as_classes, objects_by_slice
from patchmill.utils.axes import slice_axis
from patchmill.utils.boxes import corners, from_corners
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted, Volume
from patchmill.validation.outputs.blocks import blocks_of, ends_of
from patchmill.validation.outputs.components import Fragments
from patchmill.validation.outputs.spool import Spool, bands
from patchmill.validation.tables import box_table, boxes_in, in_table_order, table_order

# An id takes four bytes, and looking it up eight more.
_IDS_IN_A_BAND = 2**22


def annotated_classes(case: Case) -> Volume:
    """A case's mask as classes. Instances without an index have class 1."""
    mask = case.volumes["seg"]
    if case.mask_kind == "semantic":
        return mask
    if case.objects is None:
        return foreground_of(mask)
    return as_classes(mask, case.objects.ids, case.objects.items["class_targets"])


def foreground_of(labels: Volume) -> Volume:
    """1 for all classes or ids. Negative labels stay."""
    return Converted(labels, functools.partial(np.minimum, 1), labels.dtype)


def numbered_components(labels: Volume, scratch: Path | None) -> tuple[Volume, Array]:
    """Ids from 1 for the connected components of each positive class, and their classes."""
    fragments, spool = Fragments(), Spool(1, labels.shape, np.int32, scratch)
    fragment_classes = []
    for region in bands(labels, most_values=_IDS_IN_A_BAND):
        values = np.maximum(labels.read(region), 0)
        runs, numbers = fragments.add(values[0])
        spool.write(region, runs.paint((numbers + 1).astype(np.int32)).reshape(values.shape))
        fragment_classes.append(runs.values[np.unique(numbers, return_index=True)[1]])
    if not fragments.count:
        return spool, np.empty(0, int)
    components = fragments.components()
    first_fragments = np.unique(components, return_index=True)[1]
    ids = as_classes(spool, np.arange(1, fragments.count + 1), components + 1)
    return ids, np.concatenate(fragment_classes)[first_fragments].astype(int)


def annotated_boxes(case: Case, per_slice: bool, scratch: Path | None) -> pd.DataFrame:
    """The table of a case's objects, or of each slice's. A semantic mask's are its components."""
    mask, regression = case.volumes["seg"], None
    if case.mask_kind == "semantic":
        mask, classes = numbered_components(mask, scratch)
        ids, boxes = _find_boxes(mask)
    elif case.objects is None:
        ids, boxes = _find_boxes(mask)
        classes = np.ones(len(ids), int)
    else:
        ids, boxes = case.objects.ids, case.objects.boxes
        classes = case.objects.items["class_targets"]
        regression = case.objects.items.get("regression_targets")
    if not per_slice:
        return box_table(in_table_order(boxes, case.axes), classes, 1, regression)

    planes = _slices_of(mask, slice_axis(case.axes))
    slice_ids, slice_boxes = zip(*objects_by_slice(case, planes), strict=True)
    rows = np.searchsorted(ids, np.concatenate(slice_ids))
    plane_axes = "".join(axis for axis in case.axes if axis in "yx")
    boxes = in_table_order(np.concatenate(slice_boxes), plane_axes)
    table = box_table(boxes, classes[rows], 1, None if regression is None else regression[rows])
    slices = np.repeat(np.arange(len(slice_ids)), list(map(len, slice_ids)))
    return table.assign(z1=slices, z2=slices + 1)


def without_ignored(detections: pd.DataFrame, case: Case) -> pd.DataFrame:
    """Drop the boxes that are mostly ignored, and hold no annotated object."""
    mask, order = case.volumes["seg"], np.argsort(table_order(case.axes))
    lower, upper = corners(boxes_in(detections))
    lower = np.floor(lower[:, order]).astype(int).clip(0, mask.shape)
    upper = np.ceil(upper[:, order]).astype(int).clip(0, mask.shape)
    ignored = _count_in_boxes(mask, lower, upper, lambda labels: labels < 0)
    rows = np.flatnonzero(2 * ignored > (upper - lower).prod(axis=1))
    annotated = _count_in_boxes(mask, lower[rows], upper[rows], lambda labels: labels > 0)
    is_kept = np.ones(len(detections), bool)
    is_kept[rows] = annotated > 0
    return detections[is_kept]


def _count_in_boxes(
    mask: Volume, lower: Array, upper: Array, is_counted: Callable[[Array], Array]
) -> Array:
    counts = np.zeros(len(lower), int)
    for block in blocks_of(mask.shape):
        start, stop = ends_of(block)
        firsts, stops = np.maximum(lower, start) - start, np.minimum(upper, stop) - start
        if len(rows := np.flatnonzero((firsts < stops).all(axis=1))):
            marked = is_counted(mask.read(block)[0])
            for row in rows:
                counts[row] += np.count_nonzero(marked[*map(slice, firsts[row], stops[row])])
    return counts


def _find_boxes(mask: Volume) -> tuple[Array, Array]:
    """The sorted positive ids of a mask, and their boxes."""
    pieces = []
    for block in blocks_of(mask.shape):
        ids, lower, upper = find_objects(mask.read(block)[0])
        start, _ = ends_of(block)
        pieces.append((ids, lower + start, upper + start))
    ids, lower, upper = map(np.concatenate, zip(*pieces, strict=True))
    lower = pd.DataFrame(lower).groupby(ids).min().to_numpy()
    upper = pd.DataFrame(upper).groupby(ids).max().to_numpy()
    return np.unique(ids), from_corners(lower, upper)


def _slices_of(mask: Volume, axis: int) -> Iterator[Array]:
    for region in bands(mask, axis, _IDS_IN_A_BAND):
        yield from np.moveaxis(mask.read(region)[0], axis, 0)
