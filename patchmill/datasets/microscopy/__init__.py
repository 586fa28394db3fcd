"""2D and 3D microscopy: segmentation, restoration, denoising and classification."""

from typing import Any

from patchmill.datasets.microscopy.config import Config
from patchmill.datasets.microscopy.dataset import Dataset
from patchmill.datasets.microscopy.inspection import export_tiff, save_examples
from patchmill.datasets.microscopy.loaders import (
    BatchGenerator,
    PatientBatchIterator,
    ValidationBatchGenerator,
)
from patchmill.datasets.microscopy.splits import held_out, split
from patchmill.loaders import MultiThreadedAugmenter

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "ValidationBatchGenerator",
    "export_tiff",
    "get_test_generator",
    "get_train_generators",
    "save_examples",
]


def get_train_generators(cf: Config) -> dict[str, Any]:
    """`train`, `val_sampling` and `val_patient`, and `n_val` batches in a validation pass."""
    training, validation = split(cf)
    sampler = ValidationBatchGenerator(cf, validation)
    pinned: dict[str, Any] = {"tensors": cf.pin_memory, "pin_memory": cf.pin_memory}
    train = BatchGenerator(cf, training), cf.pipeline(cf.do_aug), cf.n_workers
    val = sampler, cf.pipeline(False), min(cf.n_workers, len(sampler))
    return {
        "train": MultiThreadedAugmenter(*train, **pinned),
        "val_sampling": MultiThreadedAugmenter(*val, **pinned),
        "val_patient": PatientBatchIterator(cf, validation),
        "n_val": len(sampler),
    }


def get_test_generator(cf: Config) -> dict[str, Any]:
    """`test` over `test_data_dir`, or else the held-out fold, and its length `n_test`."""
    images = PatientBatchIterator(cf, held_out(cf), testing=True)
    return {"test": images, "n_test": len(images)}
