"""Boxes from segmentations, and how well masks agree."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from patchmill.utils.labels import most_likely
from patchmill.utils.regions import within
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume
from patchmill.validation.options import Components, Score, Tolerance
from patchmill.validation.outputs.blocks import blocks_of, ends_of, widened
from patchmill.validation.outputs.classes import object_evidence
from patchmill.validation.outputs.components import ObjectFinder
from patchmill.validation.surfaces import MARGIN, Surfaces

# Headers hold float32, whose rounding must not push a distance over an equal tolerance.
_ROUNDING = 1e-6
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
    finder.add(*object_evidence(labels, probabilities.max(axis=0), probabilities, components))
    return finder.table(min_voxels)


def dice_table(predicted: Array, truth: Array, classes: Iterable[int]) -> pd.DataFrame:
    """Each class's `dice`, which is NaN where both masks lack it. Negative labels are ignored.

    Parameters
    ----------
    predicted, truth
        Maps of classes, of one shape.
    classes
        Those that get a row, counted from 1.

    Examples
    --------
    >>> table = dice_table(np.array([1, 1, 0, 1]), np.array([1, 0, 2, -1]), [1, 2])
    >>> table["dice"].round(2).tolist()
    [0.67, 0.0]
    """
    labels = list(classes)
    table = mask_table(predicted, truth, labels, tolerance=None)
    return table.set_index("class").loc[labels].reset_index()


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
    found, wanted, order = as_volumes(predicted, truth)
    steps = None if spacing is None else np.take(spacing, order).tolist()
    return compare_masks(found, wanted, classes, steps, tolerance)


def as_volumes(predicted: Array, truth: Array) -> tuple[Volume, Volume, Array]:
    """Two masks with their axes in the order in which the second lies in memory, and that order."""
    if predicted.shape != truth.shape:
        raise ValueError(f"the prediction is {predicted.shape}, but the annotation {truth.shape}")
    order = np.argsort(np.abs(truth.strides), kind="stable")[::-1]
    return Volume(predicted.transpose(order)[None]), Volume(truth.transpose(order)[None]), order


def compare_masks(
    predicted: Volume,
    truth: Volume,
    classes: Iterable[int],
    spacing: Sequence[float] | None,
    tolerance: Tolerance | None,
) -> pd.DataFrame:
    """`mask_table` of two volumes, which are read block by block."""
    # An axis of one voxel would make every voxel a surface.
    axes = [axis for axis, size in enumerate(truth.shape) if size > 1] or [0]
    steps = np.ones(len(axes)) if spacing is None else np.take(spacing, axes)
    surfaces = None if tolerance is None else Surfaces(steps.tolist())
    overlaps = []
    for block in blocks_of(truth.shape):
        seen = block if surfaces is None else widened(block, MARGIN, truth.shape)
        found, wanted = _counted(predicted.read(seen)[0], truth.read(seen)[0])
        own = within(block, seen)
        overlaps.append(count_overlaps(found[own], wanted[own]))
        if surfaces is not None:
            shape, corner = np.take(found.shape, axes), ends_of(seen)[0][axes]
            own = tuple(own[axis] for axis in axes)
            surfaces.add(found.reshape(shape), wanted.reshape(shape), own, corner)

    table = _dice_by_class(pd.concat(overlaps), classes)
    if surfaces is not None and tolerance is not None:
        if tolerance == "auto":
            tolerance = 2 * float(steps.min()) if steps.min() < _FINEST_SCAN_MM else 1
        diagonal = float(np.linalg.norm(np.take(truth.shape, axes) * steps))
        _add_surface_metrics(table, surfaces, tolerance, diagonal)
    return table.reset_index()


def count_overlaps(predicted: Array, truth: Array) -> pd.DataFrame:
    """How many `voxels` each `predicted` value shares with each `annotated` one.

    >>> count_overlaps(np.array([7, 7, 0, 7]), np.array([1, 1, 1, 1])).to_numpy().tolist()
    [[0, 1, 1], [7, 1, 3]]
    """
    predicted, truth = predicted.ravel(), truth.ravel()
    # Runs in which neither mask changes are far fewer than the voxels.
    is_start = np.ones(len(truth), bool)
    np.not_equal(predicted[1:], predicted[:-1], out=is_start[1:])
    is_start[1:] |= truth[1:] != truth[:-1]
    starts = np.flatnonzero(is_start)
    rows, found = pd.factorize(predicted[starts], sort=True)
    columns, wanted = pd.factorize(truth[starts], sort=True)
    owners, pairs = pd.factorize(rows * len(wanted) + columns, sort=True)
    voxels = np.bincount(owners, np.diff(starts, append=len(truth))).astype(np.int64)
    rows, columns = np.divmod(pairs, len(wanted))
    return pd.DataFrame({"predicted": found[rows], "annotated": wanted[columns], "voxels": voxels})


def _counted(predicted: Array, truth: Array) -> tuple[Array, Array]:
    """Both in one small type, with background where a label is negative or the annotation is."""
    if predicted.min() < 0 or truth.min() < 0:
        predicted, truth = np.maximum(predicted, 0) * (truth >= 0), np.maximum(truth, 0)
    dtype = np.uint8 if max(predicted.max(), truth.max()) < 256 else np.int32
    return np.ascontiguousarray(predicted, dtype), np.ascontiguousarray(truth, dtype)


def _dice_by_class(overlaps: pd.DataFrame, classes: Iterable[int]) -> pd.DataFrame:
    """A row for each of the classes, and for each other that a mask holds."""
    predicted, annotated, voxels = overlaps.to_numpy(np.int64).T
    labels = np.unique([0, *classes, *predicted, *annotated])

    def total(owners: Array, counts: Array) -> Array:
        return np.bincount(labels.searchsorted(owners), counts, len(labels)).astype(np.int64)

    found, wanted = total(predicted, voxels), total(annotated, voxels)
    shared = total(predicted, voxels * (predicted == annotated))
    dice = 2 * shared / np.where(found + wanted, found + wanted, np.nan)
    columns = {"dice": dice, "predicted_voxels": found, "true_voxels": wanted}
    return pd.DataFrame(columns, pd.Index(labels, name="class")).drop(0)


def _add_surface_metrics(
    table: pd.DataFrame, surfaces: Surfaces, tolerance: float, diagonal: float
) -> None:
    hd95, nsd = {}, {}
    for label, both in surfaces.distances():
        hd95[label] = max(np.percentile(distances, 95) for distances in both)
        nsd[label] = np.mean(np.concatenate(both) <= tolerance * (1 + _ROUNDING))
    present = table.index[table["dice"].notna()]
    table.insert(1, "hd95", pd.Series(hd95, dtype=float).reindex(present, fill_value=diagonal))
    table.insert(2, "nsd", pd.Series(nsd, dtype=float).reindex(present, fill_value=0.0))
