"""Whole patients, cut into tiles."""

from typing import Any

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kernels.labels import find_objects
from patchmill.engine.plan import Plan
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.dataset import DetectionDataset
from patchmill.loaders.detection.patches import Patch, add_patches
from patchmill.loaders.tiled import TiledIterator
from patchmill.transforms import ConvertSegToBoundingBoxCoordinates
from patchmill.utils.boxes import from_corners
from patchmill.utils.regions import whole
from patchmill.utils.seeds import Seed
from patchmill.utils.store.layout import SHAPE_COLUMNS
from patchmill.utils.types import Array, Batch, Shape


class PatientBatchIterator(TiledIterator):
    """One batch for each patient, which holds all its tiles and its whole truth.

    `docs/sampling.md` lists the keys. For large scans, `in_chunks` yields a few tiles at a time.

    Parameters
    ----------
    truth
        The store's truth to deliver. By default the one that `cf` validates against.
    """

    def __init__(
        self, cf: DetectionConfig, dataset: DetectionDataset, truth: str | None = None
    ) -> None:
        super().__init__(dataset.pids, cf.patch_size, cf.min_overlap, cf.seed)
        self.cf, self.dataset, self.truth = cf, dataset.under(cf), truth or cf.validation_truth
        self.tiles_per_chunk, self.merges_slices = cf.batch_size, cf.merge_2D_to_3D_preds
        self._raters = cf.training_truths if len(cf.training_truths) > 1 else ()
        self._indexes = {name: self.dataset.index(name) for name in (self.truth, *self._raters)}
        self._shapes = dataset.store.scans.loc[dataset.pids, SHAPE_COLUMNS].to_numpy().tolist()
        self._to_boxes = ConvertSegToBoundingBoxCoordinates(
            cf.dim, cf.roi_items, class_specific_seg=cf.class_specific_seg
        )

    def shape_of(self, pid: str) -> Shape:
        return tuple(self._shapes[self.position_of(pid)])

    def patient_data(self, pid: str) -> Array:
        return self.dataset.store.open(pid).image(self.cf.channels).to_array()[None]

    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        cf, scan = self.cf, self.position_of(pid)
        patches = [
            Patch(scan, z if cf.dim == 2 else None, Plan.crop((y, x, z)[: cf.dim], cf.patch_size))
            for y, x, z in tiles[:, ::2].tolist()
        ]
        add_patches(draft, self.dataset, self.truth, self._indexes[self.truth], patches)
        self._to_boxes.process(draft, Seed(self.seed))

    def patient_truth(self, pid: str) -> Batch:
        truth = self._whole_truth(pid, self.truth)
        if self._raters:
            raters = [self._whole_truth(pid, name) for name in self._raters]
            for key in ("bb_target", *self.cf.roi_items):
                truth[f"{key}_by_rater"] = [rater[key][0] for rater in raters]
            truth["seg_by_rater"] = np.concatenate([rater["seg"] for rater in raters], axis=1)
        return {f"patient_{key}": value for key, value in truth.items()}

    def identity(self) -> dict[str, Any]:
        return {"data": self.dataset.identity(), "settings": [self.cf.identity(), self.truth]}

    def _whole_truth(self, pid: str, name: str) -> Batch:
        index = self._indexes[name]
        rows, labels = index.rows(self.position_of(pid)), self.dataset.store.open(pid).labels[name]
        items = {key: values[rows].copy() for key, values in index.items.items()}
        instances = labels.to_array()[0]
        classes = items["class_targets"]
        values = np.r_[0, classes if self.cf.class_specific_seg else np.ones_like(classes)]
        values = values.astype(np.promote_types(labels.dtype, np.min_scalar_type(values.max())))
        seg = np.zeros(np.roll(labels.shape, 1), values.dtype).transpose(1, 2, 0)
        if support := labels.support(whole(labels.shape)):
            seg[support] = values[instances[support]]
        truth = {"seg": seg[None, None], "bb_target": [index.boxes[rows].copy()]}
        truth |= {key: [values] for key, values in items.items()}
        if self.cf.dim == 2:
            found = [find_objects(plane) for plane in instances.transpose(2, 0, 1)]
            truth["bb_target_2d"] = [from_corners(lower, upper) for _, lower, upper in found]
            for key, values in items.items():
                truth[f"{key}_2d"] = [values[ids - 1] for ids, _, _ in found]
        return truth
