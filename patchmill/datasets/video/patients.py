"""The whole clip in tiles."""

from patchmill.datasets.video.config import Config
from patchmill.datasets.video.dataset import Dataset
from patchmill.loaders import TiledIterator


class PatientBatchIterator(TiledIterator):
    """The clip at its own frame rate, in tiles of `cf.tile_size`. Stream it with `in_chunks`."""

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(cf, dataset, tile_size=cf.tile_size)
