"""2D and 3D microscopy: segmentation, restoration, denoising and classification."""

from functools import partial
from typing import Any

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.factory import Factory
from patchmill.datasets.microscopy.config import Config
from patchmill.datasets.microscopy.dataset import Dataset
from patchmill.datasets.microscopy.patients import PatientBatchIterator
from patchmill.datasets.previews import export_tiff, save_examples
from patchmill.loaders import EpochGenerator as BatchGenerator
from patchmill.loaders import OrderedGenerator as ValidationBatchGenerator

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

_FACTORY = Factory(
    patients=PatientBatchIterator, testing=partial(PatientBatchIterator, testing=True)
)


@with_shared_sections
def get_train_generators(cf: Config) -> dict[str, Any]:
    """`train`, `val_sampling` and `val_patient`, and `n_val` batches in a validation pass."""
    return _FACTORY.train_generators(Dataset(cf))


@with_shared_sections
def get_test_generator(cf: Config) -> dict[str, Any]:
    """`test` over `test_data_dir`, or else the held-out fold, and its length `n_test`."""
    return _FACTORY.test_generator(cf, Dataset)
