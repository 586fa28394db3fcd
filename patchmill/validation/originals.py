"""Bring a scan's predicted and true masks to the grid on which the prediction is saved."""

from typing import NamedTuple

import numpy as np

from patchmill.engine.regrid import grid_plan, resample_labels
from patchmill.loaders import DetectionDataset
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.store.objects import label_dtype
from patchmill.utils.types import Array


class MaskPair(NamedTuple):
    """Two masks of classes on one grid."""

    predicted: Array
    truth: Array
    spacing: tuple[float, ...] | None
    is_original: bool
    """False if the store was resampled, and has not kept the original mask."""


def on_original_grid(
    predicted: Array, truth: Array, dataset: DetectionDataset, pid: str
) -> MaskPair:
    """Take masks `(y, x, z)` from the store's grid. Axes that were only reordered stay so."""
    scan, name = dataset.store.open(pid), dataset.annotation
    if name not in scan.original_labels:
        is_exact = grid_plan(scan.original_grid, scan.grid).exact
        return MaskPair(predicted, truth, scan.grid.steps, is_exact)
    lost = scan.lost_classes[name]
    if "class" not in dataset.cf.prediction_tasks:
        lost = [1] * len(lost)
    # The id −1 finds the last entry.
    classes = np.array([0, *dataset[pid]["class_targets"], *lost, IGNORE])
    ids = scan.original_labels[name].to_array()[0].transpose(2, 0, 1)
    if ids.dtype.kind == "u":
        classes = classes[:-1]
    original = classes.astype(label_dtype(classes))[ids]
    saved = resample_labels(predicted.transpose(2, 0, 1), scan.grid, scan.original_grid)
    return MaskPair(saved, original, tuple(scan.original_grid.spacing[::-1]), True)
