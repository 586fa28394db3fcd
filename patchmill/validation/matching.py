"""Match detections to annotated objects. Only neighbours are compared, so time grows linearly."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from patchmill.utils.boxes import corners, volumes_of
from patchmill.utils.store.layout import SPACING_COLUMNS
from patchmill.utils.types import Array
from patchmill.validation.tables import CENTRE_COLUMNS, boxes_in, centres_in

Match = Literal["iou", "distance"]

_QUERIES_AT_ONCE = 256
# Scans and classes lie this far apart along a fourth axis, so that one tree serves them all.
_GROUP_DISTANCE = 1e9

# LUNA16's limit would hide objects of scans that have many more than its own.
_LUNA16_MARKS, _MARKS_PER_OBJECT = 100, 4


class Matches(NamedTuple):
    """The outcome for detections that are sorted best first."""

    found_by: Array
    """For each object the row of the detection that hits it, or −1."""
    is_ignored: Array
    """For each detection, whether it is neither a hit nor a false alarm."""

    def hit_counts(self) -> Array:
        """How many objects each detection hits."""
        return np.bincount(self.found_by[self.found_by >= 0], minlength=len(self.is_ignored))


def match_by_overlap(
    detections: pd.DataFrame, truth: pd.DataFrame, thresholds: Sequence[float]
) -> list[Matches]:
    """At each IoU, let each detection in turn take the free object that it overlaps most."""
    rows, objects, ious = _overlaps(detections, truth)
    order = np.lexsort((objects, -ious, rows))
    results = []
    for threshold in thresholds:
        pairs = order[ious[order] >= threshold]
        found_by, last_hit = [-1] * len(truth), -1
        for row, target in zip(rows[pairs].tolist(), objects[pairs].tolist(), strict=True):
            if row != last_hit and found_by[target] < 0:
                found_by[target] = last_hit = row
        results.append(Matches(np.array(found_by, int), np.zeros(len(detections), bool)))
    return results


def match_by_distance(
    detections: pd.DataFrame,
    truth: pd.DataFrame,
    excluded: pd.DataFrame | None,
    max_marks: int | Literal["auto"] | None,
) -> Matches:
    """LUNA16's rule: the best mark within an object's radius hits it, and the others are ignored.

    So are marks on `excluded` findings, and those beyond the best `max_marks` of their scan.
    """
    limits: Any = max_marks or np.inf
    if max_marks == "auto":
        counts = detections["pid"].map(truth["pid"].value_counts()).fillna(0).to_numpy()
        limits = np.maximum(_LUNA16_MARKS, _MARKS_PER_OBJECT * counts)
    is_surplus = detections.groupby("pid").cumcount().to_numpy() >= limits

    rows, objects = _marks_within(detections, truth, ["pid", "class"])
    found_by = np.full(len(truth), len(detections))
    np.minimum.at(found_by, objects[~is_surplus[rows]], rows[~is_surplus[rows]])
    found_by[found_by == len(detections)] = -1

    is_ignored = is_surplus.copy()
    is_ignored[rows] = True
    if excluded is not None:
        is_ignored[_marks_within(detections, excluded, ["pid"])[0]] = True
    is_ignored[found_by[found_by >= 0]] = False
    return Matches(found_by, is_ignored)


def _overlaps(detections: pd.DataFrame, truth: pd.DataFrame) -> tuple[Array, Array, Array]:
    """The rows of each detection and object of one scan and class that overlap, and their IoU."""
    found = [(np.empty(0, int), np.empty(0, int), np.empty(0))]
    if len(detections) and len(truth):
        lower, upper = corners(np.concatenate([boxes_in(detections), boxes_in(truth)]))
        groups = _group_numbers(detections, truth, ["pid", "class"])
        sizes = volumes_of(lower, upper)
        for rows, others in _candidates(lower, upper, groups, len(detections)):
            shared = volumes_of(
                np.maximum(lower[rows], lower[others]), np.minimum(upper[rows], upper[others])
            )
            keep = (shared > 0) & (groups[rows] == groups[others])
            rows, others, shared = rows[keep], others[keep], shared[keep]
            ious = shared / (sizes[rows] + sizes[others] - shared)
            found.append((rows, others - len(detections), ious))
    rows, objects, ious = map(np.concatenate, zip(*found, strict=True))
    return rows, objects, ious


def _candidates(
    lower: Array, upper: Array, groups: Array, split: int
) -> Iterator[tuple[Array, Array]]:
    """Pairs of a box before `split` and one from there on, among which are all that overlap.

    Their centres are no further apart than the larger box is long, so that one searches.
    """
    unit = np.maximum(np.median(upper - lower, axis=0), 1e-3)
    lengths = ((upper - lower) / unit).max(axis=1)
    centres = _set_apart((lower + upper) / 2 / unit, groups)
    for rows, others in _neighbours(centres[:split], lengths[:split], centres[split:], np.inf):
        is_larger = lengths[rows] >= lengths[others + split]
        yield rows[is_larger], others[is_larger] + split
    for others, rows in _neighbours(centres[split:], lengths[split:], centres[:split], np.inf):
        is_larger = lengths[others + split] > lengths[rows]
        yield rows[is_larger], others[is_larger] + split


def _marks_within(
    detections: pd.DataFrame, objects: pd.DataFrame, keys: list[str]
) -> tuple[Array, Array]:
    """The rows of each detection and object where the first lies in the second's sphere."""
    spacings = objects.reindex(columns=SPACING_COLUMNS, fill_value=1.0)
    by_scan = spacings.groupby(objects["pid"]).first()
    mark_spacings = by_scan.reindex(detections["pid"], fill_value=1.0).to_numpy(float)
    marks = centres_in(detections) * mark_spacings
    centres, radii = _spheres(objects, spacings.to_numpy(float))

    groups = _group_numbers(detections, objects, keys)
    marks, centres = np.split(_set_apart(np.vstack([marks, centres]), groups), [len(marks)])
    found = [np.empty((2, 0), int)]
    for targets, rows in _neighbours(centres, radii, marks, 2):
        is_inside = np.linalg.norm(marks[rows] - centres[targets], axis=1) < radii[targets]
        found.append(np.stack([rows, targets])[:, is_inside])
    rows, targets = np.hstack(found)
    return rows, targets


def _spheres(objects: pd.DataFrame, spacings: Array) -> tuple[Array, Array]:
    """Centres and radii in millimetres: as given, or else of the box and half its longest side."""
    if {*CENTRE_COLUMNS, "diameter_mm"} <= {*objects.columns}:
        centres, diameters = objects[CENTRE_COLUMNS].to_numpy(float), objects["diameter_mm"]
        return centres * spacings, diameters.to_numpy(float) / 2
    lower, upper = corners(boxes_in(objects))
    return (lower + upper) / 2 * spacings, ((upper - lower) * spacings).max(axis=1) / 2


def _group_numbers(first: pd.DataFrame, second: pd.DataFrame, keys: list[str]) -> Array:
    return np.asarray(pd.concat([first[keys], second[keys]]).groupby(keys).ngroup())


def _set_apart(points: Array, groups: Array) -> Array:
    return np.column_stack([points, groups * _GROUP_DISTANCE])


def _neighbours(
    centres: Array, radii: Array, points: Array, norm: float
) -> Iterator[tuple[Array, Array]]:
    """The indices of each centre and point that are at most its radius apart, in batches."""
    tree = KDTree(points)
    for start in range(0, len(centres), _QUERIES_AT_ONCE):
        part = slice(start, start + _QUERIES_AT_ONCE)
        found = tree.query_ball_point(centres[part], radii[part], norm, return_sorted=False)
        owners = np.repeat(np.arange(len(found)) + start, list(map(len, found)))
        yield owners, np.fromiter(itertools.chain.from_iterable(found), int)
