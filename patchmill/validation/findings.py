"""The mask and the objects that a prediction stands for, in the data set's classes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from patchmill.loaders import TiledIterator
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.utils.config import Settings
from patchmill.utils.errors import InputError
from patchmill.utils.settings import Count
from patchmill.utils.types import Array
from patchmill.validation.masks import Components, Score, boxes_from_segmentation, without_ignored
from patchmill.validation.prediction import PatientPrediction
from patchmill.validation.tables import table_order


class SegmentationOptions(Settings):
    """The arguments of `boxes_from_segmentation`."""

    score: Score = "max"
    components: Components = "class"
    min_voxels: Count = 1


class Findings(NamedTuple):
    """What was found in one case."""

    labels: Array | None
    boxes: pd.DataFrame
    """It has no `class` if the network does not tell the data set's classes apart."""


def is_class_specific(patients: TiledIterator) -> bool:
    """Whether the network was taught masks of classes, and not just of the foreground."""
    return bool(getattr(patients.cf, "class_specific_seg", True))


def is_per_slice(patients: TiledIterator, pid: str) -> bool:
    """Whether each slice of a case has objects of its own."""
    return patients.sliced_axis(pid) is not None and not patients.merges_slices


def findings_of(
    prediction: PatientPrediction,
    patients: TiledIterator,
    settings: SegmentationOptions,
    mask: Array | None = None,
) -> Findings:
    """Check a prediction against the classes. No object is found where `mask` says to ignore."""
    classes, labels = list(patients.dataset.class_names), None
    if prediction.probabilities is not None:
        _check_probabilities(prediction, patients)
        labels = prediction.labels
    if mask is not None and (mask.dtype.kind != "i" or mask.min() >= 0):
        mask = None

    if prediction.boxes is None:
        boxes = _components(prediction, is_per_slice(patients, prediction.pid), settings, mask)
        has_classes = not _is_binary(prediction)
    else:
        boxes, has_classes = prediction.boxes, prediction.has_classes
        if len(boxes) and (lowest := boxes["class"].min()) < 1:
            raise InputError(
                f"a box of {prediction.pid} has class {lowest}, but classes count from 1: add 1 "
                "to your network's classes, or drop its boxes of the background"
            )
        if mask is not None:
            boxes = without_ignored(boxes, mask.transpose(table_order(prediction.axes)))

    if len(classes) > 1 and not has_classes:
        boxes = boxes.drop(columns="class")
    if len(classes) == 1 and not has_classes:
        boxes = boxes.assign(**{"class": classes[0]})
    if labels is not None and len(classes) == 1 and classes != [1] and _is_binary(prediction):
        labels = labels * np.min_scalar_type(classes[0]).type(classes[0])
    return Findings(labels, boxes)


def _is_binary(prediction: PatientPrediction) -> bool:
    return prediction.probabilities is not None and len(prediction.probabilities) <= 2


def _check_probabilities(prediction: PatientPrediction, patients: TiledIterator) -> None:
    assert prediction.probabilities is not None
    dataset, count = patients.dataset, len(prediction.probabilities)
    shape, wanted = prediction.probabilities.shape[1:], dataset.shape_of(prediction.pid)
    if shape != wanted:
        raise InputError(
            f"the prediction for {prediction.pid} has the size {shape}, but its mask {wanted}: "
            "return (tiles, classes, *patch_size)"
        )
    if not dataset.class_names:
        return
    highest = max(dataset.class_names)
    has_one_class = len(dataset.class_names) == 1 or not is_class_specific(patients)
    if count <= highest and not (has_one_class and _is_binary(prediction)):
        raise InputError(
            f"predictions have {count} channels, but the classes go up to {highest}: return "
            "the probability of the background and of each class, not a label map"
        )
    # Where classes are only those that the masks happen to hold, a further one is a false alarm.
    if count > highest + 1 and not isinstance(dataset, ObjectCollection):
        raise InputError(
            f"predictions have {count} channels, but the classes only go up to {highest}: return "
            "the probability of the background and of each class"
        )


def _components(
    prediction: PatientPrediction,
    per_slice: bool,
    settings: SegmentationOptions,
    mask: Array | None,
) -> pd.DataFrame:
    assert prediction.probabilities is not None
    assert prediction.labels is not None
    order = table_order(prediction.axes)
    options = {name: getattr(settings, name) for name in SegmentationOptions.model_fields}
    chances = prediction.probabilities.transpose(0, *np.add(order, 1))
    labels = prediction.labels if mask is None else prediction.labels * (mask >= 0)
    labels = labels.transpose(order)
    if not per_slice:
        return boxes_from_segmentation(chances, labels, **options)
    planes = (
        boxes_from_segmentation(chances[..., z], labels[..., z], **options)
        for z in range(labels.shape[2])
    )
    return pd.concat([table.assign(z1=z, z2=z + 1) for z, table in enumerate(planes)])
