"""Whole patients with their objects, cut into tiles."""

from typing import Any

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.loaders.annotations import whole_annotation
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.loaders.tiled import TiledIterator
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Array, Batch


class PatientBatchIterator(TiledIterator):
    """One batch for each patient, which holds all its tiles and its whole annotation.

    `docs/sampling.md` lists the keys. For large scans, `in_chunks` yields a few tiles at a time.

    Parameters
    ----------
    cf, dataset
        The settings, and the patients.
    truth
        The store's annotation to deliver. By default the one that `cf` validates against.

    Examples
    --------
    >>> from patchmill.datasets import arrays
    >>> cf, masks = arrays.Config(patch_size=(8, 8)), {"a": np.eye(12, dtype=np.uint8)}
    >>> batch = next(PatientBatchIterator(cf, arrays.Dataset(cf, masks, masks, "yx")))
    >>> batch["patient_bb_target"][0].tolist()
    [[0, 0, 12, 12]]
    """

    cf: DetectionConfig
    dataset: ObjectCollection

    def __init__(
        self, cf: DetectionConfig, dataset: ObjectCollection, truth: str | None = None
    ) -> None:
        self.truth = truth or cf.validation_truth
        super().__init__(cf, dataset.annotated(self.truth))
        self.merges_slices = cf.merge_2D_to_3D_preds
        raters = cf.training_truths if len(cf.training_truths) > 1 else ()
        self._raters = [self.dataset.annotated(name) for name in raters]
        self._to_boxes = cf.box_step()

    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        super().add_tiles(draft, pid, tiles)
        if self._to_boxes is not None and "seg" in draft.batch:
            self._to_boxes.process(draft, Seed(self.seed))

    def annotation(self, pid: str) -> Batch:
        """A whole case's `seg` as classes, and its objects' `bb_target` and items."""
        per_slice = self.sliced_axis(pid) is not None
        return whole_annotation(self.case(pid), self.cf.class_specific_seg, per_slice)

    def whole(self, pid: str) -> Batch:
        case = self.case(pid)
        batch = {"data": case["data"][None], "axes": case.axes}
        if "seg" not in case.volumes:
            return batch
        batch |= self.annotation(pid)
        if self._raters:
            raters = [whole_annotation(r[pid], self.cf.class_specific_seg) for r in self._raters]
            for key in ("bb_target", *self.cf.roi_items):
                batch[f"{key}_by_rater"] = [rater[key][0] for rater in raters]
            batch["seg_by_rater"] = np.concatenate([rater["seg"] for rater in raters], axis=1)
        return batch

    def identity(self) -> dict[str, Any]:
        identity = super().identity()
        return identity | {"settings": [identity["settings"], self.truth]}
