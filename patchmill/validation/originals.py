"""Bring a scan's masks from the store's grid back to that of its file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchmill.engine.cpu.render import render
from patchmill.engine.plan import Plan, Sampling
from patchmill.engine.regrid import grid_plan
from patchmill.loaders import DetectionDataset
from patchmill.loaders.annotations import as_classes
from patchmill.utils.regions import Region
from patchmill.utils.store.reader import StoredScan
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume
from patchmill.validation.outputs.spool import Spool, bands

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

    def as_saved(self, scratch: Path | None) -> Volume:
        """The labels from just the reads that saving makes: rounding may differ in other ones."""
        if self.shape == self._labels.shape and np.array_equal(self._matrix, np.eye(4)):
            return self._labels
        if self.is_exact:
            return self
        spool = Spool(1, self.shape, self.dtype, scratch)
        for region in bands(self, axis=2):
            spool.write(region, self.read(region))
        return spool


class MaskPair(NamedTuple):
    """Two masks on one grid."""

    predicted: Volume
    annotated: Volume
    """As classes."""
    ids: Volume
    """The annotation as it is stored, which for instances is by their ids."""
    spacing: tuple[float, ...] | None
    is_original: bool = True
    """False if the store was resampled, and has not kept the original mask."""


def on_original_grid(
    pair: MaskPair, dataset: DetectionDataset, pid: str, scratch: Path | None
) -> MaskPair:
    """Take a scan's masks from the store's grid, if the annotation is known on the original."""
    scan, name = dataset.store.open(pid), dataset.annotation
    predicted = OriginalMask(pair.predicted, scan)
    if name in scan.original_labels:
        ids, lost = scan.original_labels[name], scan.lost_classes[name]
        if "class" not in dataset.cf.prediction_tasks:
            lost = [1] * len(lost)
        classes = np.array([*dataset[pid]["class_targets"], *lost], int)
        annotated = as_classes(ids, np.arange(1, len(classes) + 1), classes)
    elif predicted.is_exact:
        ids = OriginalMask(pair.ids, scan).as_saved(scratch)
        annotated = OriginalMask(pair.annotated, scan).as_saved(scratch)
    else:
        return pair._replace(is_original=False)
    return MaskPair(predicted.as_saved(scratch), annotated, ids, scan.original_grid.steps)
