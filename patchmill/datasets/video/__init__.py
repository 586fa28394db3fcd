"""Temporal super-resolution: pairs of a low and a high frame rate, cut from one clip."""

from typing import Any

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.factory import augmented
from patchmill.datasets.previews import view_example
from patchmill.datasets.video.config import Config
from patchmill.datasets.video.dataset import Dataset
from patchmill.datasets.video.loaders import BatchGenerator
from patchmill.datasets.video.patients import PatientBatchIterator
from patchmill.datasets.video.previews import write_frames

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "get_test_generator",
    "get_train_generators",
    "view_example",
    "write_frames",
]


@with_shared_sections
def get_train_generators(cf: Config) -> dict[str, Any]:
    """`train`. The clip is learnt from as a whole, so `n_val` is 0."""
    return {"train": augmented(BatchGenerator(cf, Dataset(cf))), "n_val": 0}


@with_shared_sections
def get_test_generator(cf: Config) -> dict[str, Any]:
    """`test`: the clip itself in tiles, to be upsampled. No sampling maps are built."""
    return {"test": PatientBatchIterator(cf, Dataset(cf)), "n_test": 1}
