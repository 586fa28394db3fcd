"""Whole bursts in tiles."""

import numpy as np

from patchmill.datasets.burst.bursts import RealBursts, SimulatedBursts, WholeBursts, unfolded
from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import Dataset
from patchmill.engine.draft import Draft
from patchmill.loaders import TiledIterator
from patchmill.loaders.units import ImageUnits
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array, Batch, Shape


class PatientBatchIterator(TiledIterator):
    """Each burst in tiles `(tiles, 3, frames, P, P)`, as a network got them in training.

    Parameters
    ----------
    cf
        The settings.
    dataset
        Real bursts, or photos. Each of those gives one repeatable burst, with its `target`.
    min_overlap
        The least overlap of tiles, in pixels.

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Image.new("RGB", (48, 32)).save(f"{folder}/photo.png")
    ...     cf = Config(data_dir=folder, patch_size=16, down_sample=1, big_jitter=2)
    ...     patients = PatientBatchIterator(cf, Dataset(cf), min_overlap=0)
    >>> patients.tiles("photo.png").shape
    (6, 4)
    """

    dataset: WholeBursts

    def __init__(self, cf: Config, dataset: Dataset | WholeBursts, min_overlap: int = 16) -> None:
        # The camera follows any augmentation, so the network has never seen a mirrored one.
        cf = cf.replace(do_aug=False)
        if isinstance(dataset, Dataset) and dataset.pids:
            dataset = SimulatedBursts(cf, dataset)
        super().__init__(cf, dataset, min_overlap, (cf.patch_size, cf.patch_size))

    def scored(self) -> "PatientBatchIterator":
        if isinstance(self.dataset, RealBursts):
            raise InputError(
                f"{self.dataset.root} holds real bursts, which have no clean target to score by: "
                "call predict_all. If it holds clean photos, set real_bursts=False"
            )
        return self

    def image_units(self, pid: str) -> ImageUnits:
        return self.dataset.units(pid)

    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        super().add_tiles(draft, pid, tiles)
        draft.put("data", unfolded(draft.read("data")))
        draft.batch |= {"axes": "tyx", "kinds": {}}

    def whole(self, pid: str) -> Batch:
        batch = super().whole(pid)
        return batch | {"data": unfolded(batch["data"]), "axes": "tyx"}

    def mirrored(self, chunk: Batch, flips: Shape) -> Batch:
        if not flips:
            return dict(chunk)
        axes, keys = tuple(axis - 2 for axis in flips), ("data", "target", "noise_map")
        return chunk | {key: np.flip(chunk[key], axes).copy() for key in keys if key in chunk}
