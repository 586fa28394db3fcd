"""Bring a scan's masks from the store's grid back to that of its file."""

from typing import NamedTuple

import numpy as np

from patchmill.engine.cpu.render import render
from patchmill.engine.plan import Plan, Sampling
from patchmill.engine.regrid import grid_plan
from patchmill.loaders import DetectionDataset
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.regions import Region
from patchmill.utils.store.objects import label_dtype
from patchmill.utils.store.reader import StoredScan
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume
from patchmill.validation.outputs.spool import bands

_BY_VOTE = Sampling(1, "grid-constant", 0, "nearest")
# The rows and columns of a plan between grids, which is in the order (z, y, x).
_AS_STORED = [1, 2, 0, 3]


class OriginalMask(Volume):
    """Labels `(y, x, z)` of a store's scan on its file's grid, resampled as they are read.

    What the store has cropped away is background.
    """

    def __init__(self, labels: Volume, scan: StoredScan) -> None:
        self.shape, self.channel_count, self.dtype = scan.original_grid.shape, 1, labels.dtype
        plan = grid_plan(scan.grid, scan.original_grid)
        self._labels, self.is_exact = labels, plan.exact
        self._matrix = plan.matrix[np.ix_(_AS_STORED, _AS_STORED)]

    def read(self, region: Region) -> Array:
        shape = tuple(part.stop - part.start for part in region)
        crop = Plan.crop([part.start for part in region], shape)
        values = np.empty((1, *shape), self.dtype)
        plan = Plan(self._matrix @ crop.matrix, shape, self.is_exact)
        render(self._labels, plan, _BY_VOTE, values)
        return values

    def whole(self) -> Array:
        """All labels, from just the reads that saving them makes."""
        if self.shape == self._labels.shape and np.array_equal(self._matrix, np.eye(4)):
            return np.asarray(self._labels.to_array()[0])
        labels = np.empty(self.shape, self.dtype)
        for region in bands(self, axis=2):
            labels[region] = self.read(region)[0]
        return labels


class MaskPair(NamedTuple):
    """Two masks on one grid."""

    predicted: Array
    annotated: Array
    spacing: tuple[float, ...] | None
    is_original: bool = True
    """False if the store was resampled, and has not kept the original mask."""


def on_original_grid(
    predicted: Volume, annotated: Array, dataset: DetectionDataset, pid: str
) -> MaskPair:
    """Take a predicted mask and the annotated classes from the store's grid."""
    scan, name = dataset.store.open(pid), dataset.annotation
    saved = OriginalMask(predicted, scan)
    if name in scan.original_labels:
        annotated = _original_classes(dataset, pid)
    elif saved.is_exact:
        annotated = OriginalMask(Volume(annotated[None]), scan).whole()
    else:
        return MaskPair(predicted.to_array()[0], annotated, scan.grid.steps, is_original=False)
    return MaskPair(saved.whole(), annotated, scan.original_grid.steps)


def original_ids(dataset: DetectionDataset, pid: str) -> Array:
    """The ids of a scan's objects, on the grid that `on_original_grid` gives."""
    scan, name = dataset.store.open(pid), dataset.annotation
    if name in scan.original_labels:
        return np.asarray(scan.original_labels[name].to_array()[0])
    ids = OriginalMask(scan.labels[name], scan)
    return ids.whole() if ids.is_exact else scan.labels[name].to_array()[0]


def _original_classes(dataset: DetectionDataset, pid: str) -> Array:
    lost = dataset.store.open(pid).lost_classes[dataset.annotation]
    if "class" not in dataset.cf.prediction_tasks:
        lost = [1] * len(lost)
    classes, ids = [0, *dataset[pid]["class_targets"], *lost], original_ids(dataset, pid)
    # The id −1 finds the last entry.
    table = np.array(classes if ids.dtype.kind == "u" else [*classes, IGNORE])
    return np.asarray(table.astype(label_dtype(table))[ids])
