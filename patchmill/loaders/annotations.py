"""A whole case's classes and boxes, which predictions are held against."""

from collections.abc import Iterable

import numpy as np

from patchmill.engine.kernels.labels import find_objects, relabel
from patchmill.engine.kernels.runs import split_components
from patchmill.loaders.given_boxes import boxes_in
from patchmill.readers.case import Case
from patchmill.readers.table_masks import HeatMaps
from patchmill.utils.axes import slice_axis
from patchmill.utils.boxes import from_corners
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Converted, Cropped, Volume


def whole_annotation(case: Case, class_specific: bool = True, per_slice: bool = False) -> Batch:
    """`seg` as classes, `bb_target` and the objects' items, as in a batch of one sample.

    The objects of a semantic mask are its components. Those of an instance mask without an index
    have class 1. With `per_slice`, keys that end in `_2d` hold the objects of each slice.
    """
    mask = case.volumes["seg"]
    instances = None
    if case.mask_kind == "semantic":
        labels = mask.to_array()[0]
        instances, classes = split_components(labels)
        ids, lower, upper = find_objects(instances)
        boxes, items = from_corners(lower, upper), {"class_targets": classes}
        seg = labels if class_specific else np.minimum(labels, 1)
    elif case.objects is None:
        instances = mask.to_array()[0]
        seg = np.minimum(instances, 1)
        ids, lower, upper = find_objects(instances)
        boxes, items = from_corners(lower, upper), {"class_targets": np.ones(len(ids), int)}
    else:
        ids, boxes = case.objects.ids, case.objects.boxes.copy()
        items = {key: values.copy() for key, values in case.objects.items.items()}
        classes = items["class_targets"] if class_specific else np.ones(len(ids), int)
        seg = _whole_classes(mask, ids, classes)

    annotation: Batch = {"seg": seg[None, None], "bb_target": [boxes]}
    annotation |= {key: [values] for key, values in items.items()}
    if per_slice:
        instances = mask.to_array()[0] if instances is None else instances
        found = objects_by_slice(case, np.moveaxis(instances, slice_axis(case.axes), 0))
        annotation["bb_target_2d"] = [boxes for _, boxes in found]
        rows = [np.searchsorted(ids, present) for present, _ in found]
        for key, values in items.items():
            annotation[f"{key}_2d"] = [values[own] for own in rows]
    return annotation


def objects_by_slice(case: Case, planes: Iterable[Array]) -> list[tuple[Array, Array]]:
    """The ids and the boxes in each slice, given the slices of the case's mask of ids."""
    if case.objects is not None and case.objects.are_boxes:
        depth = case.shape[slice_axis(case.axes)]
        return [boxes_in(case.objects, index) for index in range(depth)]
    return [(ids, from_corners(lower, upper)) for ids, lower, upper in map(find_objects, planes)]


def annotated_points(heat_maps: Volume | None) -> tuple[Array, Array] | None:
    """The positions and classes of the points that some heat maps were painted from."""
    if isinstance(heat_maps, HeatMaps):
        return heat_maps.points, heat_maps.classes
    if not isinstance(heat_maps, Cropped) or not (found := annotated_points(heat_maps.source)):
        return None
    points = found[0] - heat_maps.starts
    is_inside = ((points >= -0.5) & (points < np.subtract(heat_maps.shape, 0.5))).all(axis=1)
    return points[is_inside], found[1][is_inside]


def as_classes(mask: Volume, ids: Array, classes: Array) -> Volume:
    """A mask with each of the sorted `ids` replaced by its class. Negative labels stay."""
    dtype = np.promote_types(mask.dtype, np.min_scalar_type(classes.max(initial=0)))

    def replaced(labels: Array) -> Array:
        changed = np.array(labels, dtype, order="C")
        relabel(changed.ravel(), ids.astype(np.int64), classes.astype(np.int64))
        return changed

    return Converted(mask, replaced, dtype)


def _whole_classes(mask: Volume, ids: Array, classes: Array) -> Array:
    """Only the parts of the mask that hold anything are looked at."""
    converted = as_classes(mask, ids, classes)
    seg = np.zeros(mask.shape, converted.dtype)
    for support in filter(None, map(mask.support, mask.blocks())):
        seg[support] = converted.read(support)[0]
    return seg
