"""nnU-Net's choice of patches, read only as far as the augmented patch shows them."""

from typing import Any

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.plan import Plan
from patchmill.integrations.nnunet.cases import Cases, Crop
from patchmill.loaders.base import IndexedLoader, Ticket
from patchmill.utils.generators import seeded
from patchmill.utils.seeds import Seed, new_seed
from patchmill.utils.types import Batch
from patchmill.utils.volume import Slice, Volume

OUTSIDE = -1
"""nnU-Net's label for what lies beyond the scan, or beyond the mask of its normalisation."""


def sampling_seed(ticket: Ticket) -> Seed:
    """What the global generators are seeded with while a batch's patches are chosen."""
    return Seed(new_seed(ticket.rng()))


class PreprocessedLoader(IndexedLoader):
    """Asks an `nnUNetDataLoader` which cases and boxes to take, and delivers batches in its form.

    A sample is that loader's enlarged patch, so a warp meets the same borders as it does there.
    """

    def __init__(self, original: Any, cases: Cases, stream: int) -> None:
        super().__init__(original.batch_size, stream=(stream,))
        self.original, self.cases = original, cases
        self._box_shape = tuple(map(int, original.patch_size))
        self.shape = self._box_shape[1:] if original.patch_size_was_2d else self._box_shape
        """Of a sample before its transforms."""

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        with seeded(sampling_seed(ticket)):
            self._sample(draft)

    def _sample(self, draft: Draft) -> None:
        """This samples from NumPy's global generator, in the same order as the original does."""
        keys = draft.batch["keys"] = self.original.get_indices()
        images, labels = [], []
        for sample, key in enumerate(keys):
            is_forced = self.original.get_do_oversample(sample)
            case = self.cases.open(key)
            lower, _ = self.original.get_bbox(case.image.shape, is_forced, case.class_locations)
            box = tuple(map(int, lower)), self._box_shape
            images.append(self._flattened(Crop([case.image], *box, 0, np.float32)))
            labels.append(self._flattened(Crop(case.labels, *box, OUTSIDE, np.int16)))
        draft.defer({"data": images, "seg": labels}, [Plan.identity(self.shape)] * len(keys))

    def finish(self, batch: Batch) -> None:
        target = batch.get("seg_scales", batch["seg"])
        delivered = {"data": batch["data"], "target": target, "keys": batch["keys"]}
        batch.clear()
        batch.update(delivered)

    def _flattened(self, crop: Crop) -> Volume:
        return Slice(crop, 0, 0) if len(self.shape) == 2 else crop
