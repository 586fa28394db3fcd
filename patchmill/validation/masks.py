"""Boxes from segmentations, and the overlap of masks."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from patchmill.engine.kernels.labels import find_objects
from patchmill.utils.boxes import corners, from_corners
from patchmill.utils.labels import most_likely, split_components
from patchmill.utils.types import Array
from patchmill.validation.tables import best_first, box_table, boxes_in

Components = Literal["class", "foreground"]
Score = Literal["max", "median"]


def boxes_from_segmentation(
    probabilities: Array,
    labels: Array | None = None,
    *,
    score: Score = "max",
    components: Components = "class",
    min_voxels: int = 1,
) -> pd.DataFrame:
    """A box for each connected component of `(classes, *spatial)`, where class 0 is background.

    Parameters
    ----------
    labels
        The most likely class of each voxel, if that is known already.
    score
        Which probability of its class within the component is a box's score.
    components
        With "foreground", touching voxels of different classes are one object, of the class that
        is most likely over all of it.
    """
    labels = most_likely(probabilities) if labels is None else labels
    # The components' ids take eight bytes a voxel, so they cover only where there is foreground.
    _, starts, stops = find_objects(np.minimum(labels, 1))
    rows = []
    for start, stop in zip(starts, stops, strict=True):
        region = tuple(map(slice, start, stop))
        chances = probabilities[1:] if len(probabilities) > 1 else probabilities
        instances, classes = split_components(
            labels[region] if components == "class" else labels[region] > 0
        )
        for label, lower, upper in zip(*find_objects(instances), strict=True):
            box = tuple(map(slice, lower, upper))
            inside = chances[:, *region][:, *box][:, instances[box] == label]
            if inside.shape[1] >= min_voxels:
                kind = (
                    classes[label - 1] if components == "class" else inside.sum(axis=1).argmax() + 1
                )
                best = (np.max if score == "max" else np.median)(inside[kind - 1])
                rows.append([kind, best, *from_corners(lower + start, upper + start)])
    found = np.reshape(rows, (-1, 2 + 2 * labels.ndim))
    return best_first(box_table(found[:, 2:], found[:, 0], found[:, 1]))


def without_ignored(detections: pd.DataFrame, mask: Array) -> pd.DataFrame:
    """Drop the boxes that hold no foreground of a mask `(y, x[, z])`, and are mostly ignored."""
    lower, upper = corners(boxes_in(detections))
    counts = []
    for start, stop in zip(np.floor(lower).astype(int), np.ceil(upper).astype(int), strict=True):
        inside = mask[tuple(map(slice, start[: mask.ndim], stop))]
        counts.append((inside > 0).any() or 2 * np.count_nonzero(inside < 0) <= inside.size)
    return detections[np.array(counts, bool)]


def dice_table(predicted: Array, truth: Array, classes: Iterable[int]) -> pd.DataFrame:
    """Each class's `dice`, which is NaN where both masks lack it. Negative truth is ignored."""
    if predicted.shape != truth.shape:
        raise ValueError(f"the prediction has shape {predicted.shape}, but the truth {truth.shape}")
    labels = list(classes)
    relevant = (truth > 0) | ((predicted > 0) & (truth == 0))
    ours, theirs = predicted[relevant].astype(int), truth[relevant].astype(int)
    found, wanted, shared = (
        np.bincount(values, minlength=max(labels) + 1)[labels]
        for values in (ours, theirs, ours[ours == theirs])
    )
    dice = 2 * shared / np.where(found + wanted, found + wanted, np.nan)
    return pd.DataFrame(
        {"class": labels, "dice": dice, "predicted_voxels": found, "true_voxels": wanted}
    )
