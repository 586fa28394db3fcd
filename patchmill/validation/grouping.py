"""Kernels that decide which boxes belong together. Boxes are float64 `(n, 6)`, the best first."""

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.utils.boxes import corners
from patchmill.utils.types import Array

_TIP_AREA = 0.2
# A score within this share of the best one is as good.
_SCORE_MARGIN = 0.1


def greedy_groups(boxes: Array, classes: Array, threshold: float) -> tuple[Array, Array]:
    """Let the best free box take all free ones of its class above an IoU with it, and repeat.

    Return each box's leader, and its IoU with it.
    """
    leaders, overlaps = np.full(len(boxes), -1), np.ones(len(boxes))
    if len(boxes):
        # Only boxes that start nearby along one axis can overlap. Take the most telling axis.
        lower, upper = corners(boxes)
        longest = np.quantile(upper - lower, 0.99, axis=0, method="higher")
        axis = int(np.argmax(np.ptp(lower, axis=0) / np.maximum(longest, 1e-9)))
        # The few boxes that are longer still go first, and are always compared.
        is_long = (upper - lower)[:, axis] > longest[axis]
        starts = np.where(is_long, -np.inf, lower[:, axis])
        order = np.argsort(starts)
        windows = np.searchsorted(starts[order], [lower[:, axis] - longest[axis], upper[:, axis]])
        sweep = order, boxes[order], windows, int(is_long.sum())
        _take_groups(boxes, classes.astype(np.int64), *sweep, float(threshold), leaders, overlaps)
    return leaders, overlaps


@kernel
def _take_groups(
    boxes: Array,
    classes: Array,
    order: Array,
    ordered: Array,
    windows: Array,
    long_boxes: int,
    threshold: float,
    leaders: Array,
    overlaps: Array,
) -> None:
    for best in range(len(boxes)):
        if leaders[best] >= 0:
            continue
        leaders[best] = best
        for first, stop in ((0, long_boxes), (windows[0, best], windows[1, best])):
            for position in range(first, stop):
                depth = _shared(boxes, best, ordered, position, 4, 5)
                shared = depth * _area(boxes, best, ordered, position)
                other = order[position]
                if shared > 0 and leaders[other] < 0 and classes[other] == classes[best]:
                    iou = shared / (_volume(boxes, best) + _volume(boxes, other) - shared)
                    if iou > threshold:
                        leaders[other], overlaps[other] = best, iou


@kernel
def slice_runs(
    boxes: Array, scores: Array, classes: Array, order: Array, starts: Array, threshold: float
) -> Array:
    """Each box's leader, where the best free box grows through neighbouring slices.

    `order[starts[z]:starts[z + 1]]` are the boxes on slice z. A box joins if it continues the
    leader. One that is as good may also continue a member on the slice before, as in a bend.
    """
    leaders, members = np.full(len(boxes), -1), np.empty(len(boxes), np.int64)
    for best in range(len(boxes)):
        if leaders[best] >= 0:
            continue
        leaders[best] = best
        for direction in (-1, 1):
            members[0], previous, count = best, 0, 1
            z = int(boxes[best, 4]) + direction
            while previous < count and 0 <= z < len(starts) - 1:
                stop = count
                for other in order[starts[z] : starts[z + 1]]:
                    if leaders[other] >= 0 or classes[other] != classes[best]:
                        continue
                    joins = _continues(boxes, best, other, threshold)
                    if scores[best] - scores[other] <= _SCORE_MARGIN * abs(scores[best]):
                        for member in members[previous:stop]:
                            joins = joins or _continues(boxes, member, other, threshold)
                            joins = joins or _continues(boxes, other, member, threshold)
                    if joins:
                        leaders[other], members[count] = best, other
                        count += 1
                previous, z = stop, z + direction
    return leaders


@inline
def _continues(boxes: Array, a: int, b: int, threshold: float) -> bool:
    """Whether the boxes overlap in-plane, or `b` is a tip, too small for that, within `a`."""
    shared = _area(boxes, a, boxes, b)
    first = _area(boxes, a, boxes, a)
    second = _area(boxes, b, boxes, b)
    is_tip = second <= _TIP_AREA * first and shared > second / 2
    return is_tip or shared > threshold * (first + second - shared)


@inline
def _shared(first: Array, a: int, second: Array, b: int, low: int, high: int) -> float:
    length: float = min(first[a, high], second[b, high]) - max(first[a, low], second[b, low])
    return max(length, 0.0)


@inline
def _area(first: Array, a: int, second: Array, b: int) -> float:
    return _shared(first, a, second, b, 0, 2) * _shared(first, a, second, b, 1, 3)


@inline
def _volume(boxes: Array, a: int) -> float:
    return _area(boxes, a, boxes, a) * _shared(boxes, a, boxes, a, 4, 5)
