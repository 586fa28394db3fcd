"""Whole images in tiles."""

import copy

import numpy as np

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.microscopy.config import Config
from patchmill.datasets.microscopy.dataset import Dataset
from patchmill.engine.draft import Draft
from patchmill.loaders import Case, Pick, TiledIterator
from patchmill.loaders.samplers.placement import EnlargedCrops
from patchmill.loaders.tiling import tile_coordinates
from patchmill.transforms import Compose
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Array, Batch


@with_shared_sections
class PatientBatchIterator(TiledIterator):
    """Whole images in order, in tiles. For classification the one tile is the resized centre.

    Parameters
    ----------
    testing
        Whether targets stay as they are stored, and `cf.test_float16` applies.
    """

    cf: Config

    def __init__(self, cf: Config, dataset: Dataset, testing: bool = False) -> None:
        super().__init__(cf, dataset)
        self._is_testing = testing
        self.has_run_lengths = cf.masks_dir.lower().endswith(".csv")
        self._dtype = np.float16 if testing and cf.test_float16 else np.float32

    def case(self, pid: str) -> Case:
        case = super().case(pid)
        if not self._is_testing or "target" not in case.volumes:
            return case
        if self.cf.workflow == "self_supervised":
            return case.with_volumes(target=None)
        return case.with_volumes(target=self.dataset.raw(pid).volumes["target"].rescaled(1))

    def scored(self) -> "PatientBatchIterator":
        scored = copy.copy(self)
        scored._is_testing = False
        return scored

    def tiles(self, pid: str) -> Array:
        if self.cf.has_one_patch_per_case:
            return tile_coordinates(self.tile_size, self.tile_size, 0)
        return super().tiles(pid)

    def pick(self, case: Case, corner: list[int]) -> Pick:
        if not self.cf.has_one_patch_per_case:
            return super().pick(case, corner)
        crops = EnlargedCrops(self.tile_size, self.dataset.padding)
        return Pick(case, crops.plan(case, crops.centre(case.shape)))

    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        super().add_tiles(draft, pid, tiles)
        if (steps := self.cf.degradation()) and not self._is_testing:
            place = self.dataset.positions[pid], *tiles[0].tolist()
            Compose(steps).process(draft, Seed(self.seed).child(*place))
        if self._dtype == np.float16:
            draft.put("data", draft.read("data").astype(np.float16))

    def whole(self, pid: str) -> Batch:
        batch = super().whole(pid)
        return batch | {"data": batch["data"].astype(self._dtype, copy=False)}
