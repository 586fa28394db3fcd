"""LIDC-IDRI: lung nodules in CT, outlined and rated by four readers."""

from typing import Any

from patchmill.datasets import detection
from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.lidc.config import Config, Dataset
from patchmill.datasets.lidc.preparation import Options, prepare
from patchmill.datasets.lidc.regrcnn import import_regrcnn
from patchmill.loaders import BatchGenerator, PatientBatchIterator

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "Options",
    "PatientBatchIterator",
    "get_test_generator",
    "get_train_generators",
    "import_regrcnn",
    "prepare",
]


@with_shared_sections
def get_train_generators(cf: Config) -> dict[str, Any]:
    """The fold's `train`, `val_sampling`, `val_patient` and `n_val`."""
    return detection.train_generators(Dataset(cf))


@with_shared_sections
def get_test_generator(cf: Config) -> dict[str, Any]:
    """The fold's `test` and `n_test`."""
    return detection.testing_generator_of(cf, Dataset)
