"""Boxes from segmentations, and how well masks agree."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from patchmill.utils.boxes import corners
from patchmill.utils.labels import most_likely
from patchmill.utils.types import Array
from patchmill.validation.options import Components, Score, Tolerance
from patchmill.validation.outputs.classes import object_evidence
from patchmill.validation.outputs.components import ObjectFinder
from patchmill.validation.surfaces import surface_distances
from patchmill.validation.tables import boxes_in

# Headers hold float32, whose rounding must not push a distance over an equal tolerance.
_ROUNDING = 1e-6
_VOXELS_AT_ONCE = 2**19
# With finer voxels, a millimetre may be more than the whole image.
_FINEST_SCAN_MM = 0.05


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
    probabilities
        The spatial axes are y, x and perhaps z. One channel is the probability of the foreground.
    labels
        The most likely class of each voxel, if that is known already.
    score
        Which probability of its class within the component is a box's score.
    components
        With "foreground", touching voxels of different classes are one object, of the class that
        is most likely over all of it.
    min_voxels
        Components with fewer voxels get no box.

    Examples
    --------
    >>> boxes = boxes_from_segmentation(np.array([[[0.6, 0.7, 0.1, 0.9]]]))
    >>> boxes[["score", "x1", "x2"]].to_numpy().tolist()
    [[0.9, 3.0, 4.0], [0.7, 0.0, 2.0]]
    """
    labels = most_likely(probabilities) if labels is None else labels
    finder = ObjectFinder("yxz"[: labels.ndim], score)
    finder.add(*object_evidence(labels, probabilities, components))
    return finder.table(min_voxels)


def without_ignored(detections: pd.DataFrame, mask: Array) -> pd.DataFrame:
    """Drop the boxes that hold no foreground of a mask `(y, x[, z])`, and are mostly ignored."""
    lower, upper = corners(boxes_in(detections))
    counts = []
    for start, stop in zip(np.floor(lower).astype(int), np.ceil(upper).astype(int), strict=True):
        inside = mask[tuple(map(slice, start[: mask.ndim], stop))]
        counts.append((inside > 0).any() or 2 * np.count_nonzero(inside < 0) <= inside.size)
    return detections[np.array(counts, bool)]


def dice_table(predicted: Array, truth: Array, classes: Iterable[int]) -> pd.DataFrame:
    """Each class's `dice`, which is NaN where both masks lack it. Negative labels are ignored.

    Parameters
    ----------
    predicted, truth
        Maps of classes, of one shape.
    classes
        Those that get a row.

    Examples
    --------
    >>> table = dice_table(np.array([1, 1, 0, 1]), np.array([1, 0, 2, -1]), [1, 2])
    >>> table["dice"].round(2).tolist()
    [0.67, 0.0]
    """
    if predicted.shape != truth.shape:
        raise ValueError(f"the prediction is {predicted.shape}, but the annotation {truth.shape}")
    labels = list(classes)
    found, wanted, shared = _voxel_counts(predicted, truth, max(labels) + 1)[:, labels]
    dice = 2 * shared / np.where(found + wanted, found + wanted, np.nan)
    return pd.DataFrame(
        {"class": labels, "dice": dice, "predicted_voxels": found, "true_voxels": wanted}
    )


def _voxel_counts(predicted: Array, truth: Array, length: int) -> Array:
    """The predicted, the annotated and the shared voxels of each class from 0 up to a length."""
    counts, order = np.zeros((3, length), np.int64), _memory_order(truth)
    predicted, truth = predicted.transpose(order), truth.transpose(order)
    step = max(_VOXELS_AT_ONCE * len(truth) // max(truth.size, 1), 1)
    for start in range(0, len(truth), step):
        ours, theirs = predicted[start : start + step], truth[start : start + step]
        is_relevant = (theirs > 0) | ((ours > 0) & (theirs == 0))
        ours, theirs = ours[is_relevant].clip(0), theirs[is_relevant]
        for row, values in zip(counts, (ours, theirs, ours[ours == theirs]), strict=True):
            row += np.bincount(values.astype(int), minlength=length)[:length]
    return counts


def _memory_order(labels: Array) -> Array:
    return np.argsort(np.abs(labels.strides), kind="stable")[::-1]


def mask_table(
    predicted: Array,
    truth: Array,
    classes: Iterable[int] = (),
    spacing: Sequence[float] | None = None,
    tolerance: Tolerance | None = "auto",
) -> pd.DataFrame:
    """`dice`, `hd95` and `nsd` of each class that a mask holds. Negative labels are ignored.

    A class that one mask lacks has Dice and NSD 0, and the image's diagonal as HD95.

    Parameters
    ----------
    predicted, truth
        Maps of classes, of one shape.
    classes
        They get a row even if both masks lack them, with NaN.
    spacing
        The size of a voxel along each axis. Without it, distances count voxels.
    tolerance
        The distance within which surfaces agree. "auto" is 1, or two of the finest steps where
        those are under 0.05 mm. With None, only Dice is measured.

    Examples
    --------
    >>> predicted, truth = np.zeros((2, 8, 8), int)
    >>> predicted[2:6, 2:6], truth[2:6, 3:7] = 1, 1
    >>> mask_table(predicted, truth, spacing=(1, 2))[["class", "dice", "hd95", "nsd"]].round(2)
       class  dice  hd95   nsd
    0      1  0.75   2.0  0.67
    """
    if predicted.shape != truth.shape:
        raise ValueError(f"the prediction is {predicted.shape}, but the annotation {truth.shape}")
    listed = list(classes)
    highest = int(max(predicted.max(), truth.max(), *listed, 1))
    table = dice_table(predicted, truth, range(1, highest + 1))
    table = table[table["class"].isin(listed) | table["dice"].notna()].set_index("class")
    if tolerance is None:
        return table.reset_index()

    # An axis of one voxel would make every voxel a surface.
    order = _memory_order(truth)
    axes = [axis for axis in order if truth.shape[axis] > 1] or order[:1]
    steps = np.take(np.ones(truth.ndim) if spacing is None else spacing, axes)
    if tolerance == "auto":
        tolerance = 2 * float(steps.min()) if steps.min() < _FINEST_SCAN_MM else 1
    shape, is_counted = np.take(truth.shape, axes), truth >= 0

    def counted(labels: Array) -> Array:
        kept = (labels * (is_counted & (labels > 0))).transpose(order)
        return np.ascontiguousarray(kept, "u1" if highest < 256 else "i4").reshape(shape)

    hd95, nsd = {}, {}
    for label, both in surface_distances(
        counted(predicted), counted(truth), steps.tolist()
    ).items():
        hd95[label] = max(np.percentile(distances, 95) for distances in both)
        nsd[label] = np.mean(np.concatenate(both) <= tolerance * (1 + _ROUNDING))
    present = table.index[table["dice"].notna()]
    diagonal = np.linalg.norm(shape * steps)
    table.insert(1, "hd95", pd.Series(hd95, dtype=float).reindex(present, fill_value=diagonal))
    table.insert(2, "nsd", pd.Series(nsd, dtype=float).reindex(present, fill_value=0.0))
    return table.reset_index()
