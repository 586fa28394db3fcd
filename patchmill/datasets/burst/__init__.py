"""Jittered bursts of clean photos through a simulated camera, for learning to denoise."""

from typing import Any

from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import Dataset
from patchmill.datasets.burst.inspection import explain, view_example
from patchmill.datasets.burst.loaders import BatchGenerator, CachedBursts, PatientBatchIterator
from patchmill.loaders import MultiThreadedAugmenter
from patchmill.utils.errors import InputError

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "explain",
    "get_test_generator",
    "get_train_generators",
    "view_example",
]


def get_train_generators(cf: Config) -> dict[str, Any]:
    """`train`; and with a `val_data_dir` also `val_sampling`, `val_patient` and its `n_val`."""
    generators: dict[str, Any] = {"train": _bursts(cf, Dataset(cf), validating=False), "n_val": 0}
    if cf.val_data_dir is not None:
        photos = Dataset(cf, cf.val_data_dir)
        validation = _bursts(cf, photos, validating=True)
        generators |= {
            "val_sampling": validation,
            "val_patient": PatientBatchIterator(cf, photos),
            "n_val": len(validation),
        }
    return generators


def get_test_generator(cf: Config) -> dict[str, Any]:
    """`test`: one repeatable burst of each photo in `test_data_dir`; and its batches, `n_test`."""
    if cf.test_data_dir is None:
        raise InputError(
            "testing needs test_data_dir, a folder of photos that training has not seen"
        )
    batches = _bursts(cf, Dataset(cf, cf.test_data_dir), validating=True)
    return {"test": batches, "n_test": len(batches)}


def _bursts(cf: Config, dataset: Dataset, validating: bool) -> MultiThreadedAugmenter:
    if cf.use_cache:
        return MultiThreadedAugmenter(CachedBursts(cf, dataset, validating), None, cf.n_workers)
    return MultiThreadedAugmenter(
        BatchGenerator(cf, dataset, validating), cf.pipeline(True), cf.n_workers
    )
