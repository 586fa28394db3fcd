"""Predict cases that are resized or padded to the network's size, and not tiled."""

import numpy as np
import pandas as pd

from patchmill.loaders import Case, MultiThreadedAugmenter, PatchLoader, Pick, TiledIterator
from patchmill.loaders.samplers.placement import WholeCases
from patchmill.loaders.tiling import tile_coordinates
from patchmill.utils.boxes import BOX_COLUMNS, corners, from_corners
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array, Shape
from patchmill.validation.tables import boxes_in

Patients = TiledIterator | PatchLoader | MultiThreadedAugmenter
"""A data set's `val_patient` or `test`."""


class WholeCaseIterator(TiledIterator):
    """Each picture as one tile, adjusted as it was for training."""

    has_run_lengths = True

    def __init__(self, loader: PatchLoader, placement: WholeCases) -> None:
        super().__init__(loader.cf, loader.dataset, min_overlap=0)
        self.placement = placement

    def size_of(self, pid: str) -> Shape:
        return self.placement.plan(self.case(pid)).shape

    def tiles(self, pid: str) -> Array:
        return tile_coordinates(self.size_of(pid), self.size_of(pid), 0)

    def pick(self, case: Case, corner: list[int]) -> Pick:
        return Pick(case, self.placement.plan(case))

    def restore(self, pid: str, values: Array) -> Array:
        """An output `(c, *size)` at the picture's own size. One of another size stays as it is."""
        if values.shape[1:] != self.size_of(pid):
            return values
        return self.placement.restore(values, self.dataset.shape_of(pid))

    def restore_boxes(self, pid: str, detections: pd.DataFrame) -> pd.DataFrame:
        """Boxes in the picture's own pixels, without those that lie wholly in its padding."""
        case = self.case(pid)
        matrix = self.placement.plan(case).matrix
        # Plans map the centres of pixels, which lie half a pixel from the edges that boxes count.
        lower, upper = (
            np.clip((edges - 0.5) @ matrix[:2, :2].T + matrix[:2, 2] + 0.5, 0, case.shape)
            for edges in corners(boxes_in(detections)[:, :4])
        )
        restored = detections.copy()
        restored[BOX_COLUMNS[:4]] = from_corners(lower, upper)
        return restored[(lower < upper).all(axis=1)].reset_index(drop=True)


def as_tiles(patients: Patients) -> TiledIterator:
    """The iterator itself, or one over the cases of a loader with a `placement` or `patients`."""
    loader = getattr(patients, "generator", patients)
    if isinstance(loader, TiledIterator):
        return loader
    if isinstance(loader, PatchLoader):
        if isinstance(placement := getattr(loader, "placement", None), WholeCases):
            return WholeCaseIterator(loader, placement)
        if isinstance(tiled := getattr(loader, "patients", None), TiledIterator):
            return tiled
    raise InputError(
        f"a {type(loader).__name__} gives no whole cases: pass a data set's val_patient or test, "
        "or a PatientBatchIterator"
    )
