"""Generated volumes with four kinds of object, whose radius is the regression target."""

from typing import TYPE_CHECKING, Any

from patchmill.datasets import detection
from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.toy.config import Config
from patchmill.loaders import BatchGenerator, PatientBatchIterator
from patchmill.loaders import DetectionDataset as Dataset
from patchmill.utils.lazy import on_first_use

if TYPE_CHECKING:
    from patchmill.datasets.toy.preparation import prepare
else:
    # Training need not wait for the libraries that preparing takes.
    __getattr__, __dir__ = on_first_use(__name__, prepare="preparation")

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "get_test_generator",
    "get_train_generators",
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
