"""Match detections to true objects, one to one and in order of score."""

from typing import Literal

import numpy as np
import pandas as pd

from patchmill.utils.boxes import box_iou, corners
from patchmill.utils.store.layout import SPACING_COLUMNS
from patchmill.utils.types import Array
from patchmill.validation.tables import boxes_in

Match = Literal["iou", "distance"]

_PAIRS_AT_ONCE = 2**22


def match(detections: pd.DataFrame, truth: pd.DataFrame, how: Match, iou: float) -> Array:
    """For detections that are sorted best first, the row of the object that each hits, or -1.

    By "distance", as in LUNA16, a box hits an object if its centre lies within the object's radius.
    """
    hits, boxes, true_boxes = np.full(len(detections), -1), boxes_in(detections), boxes_in(truth)
    spacing = truth.reindex(columns=SPACING_COLUMNS, fill_value=1.0).to_numpy(float)
    candidates = detections.groupby(["pid", "class"]).indices
    for key, objects in truth.groupby(["pid", "class"]).indices.items():
        rows, is_free = candidates.get(key, np.empty(0, int)), np.ones(len(objects), bool)
        for part in np.array_split(rows, 1 + len(rows) * len(objects) // _PAIRS_AT_ONCE):
            if how == "iou":
                fits = box_iou(boxes[part], true_boxes[objects])
                fits[fits < iou] = 0
            else:
                fits = _nearness(boxes[part], true_boxes[objects], spacing[objects])
            for index in np.flatnonzero(fits.any(axis=1)):
                if (free := fits[index] * is_free).any():
                    hits[part[index]], is_free[free.argmax()] = objects[free.argmax()], False
    return hits


def _nearness(boxes: Array, objects: Array, spacing: Array) -> Array:
    """1 at an object's centre, falling to 0 at half its longest side."""
    lower, upper = corners(objects)
    offsets = (np.mean(corners(boxes), axis=0)[:, None] - (lower + upper) / 2) * spacing
    radii = ((upper - lower) * spacing).max(axis=1) / 2
    nearness: Array = np.maximum(1 - np.linalg.norm(offsets, axis=2) / radii, 0)
    return nearness
