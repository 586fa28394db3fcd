"""LIDC-IDRI: lung nodules in CT, outlined and rated by four readers."""

from typing import TYPE_CHECKING, Any

from patchmill.datasets import detection
from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.lidc.config import Config, Dataset
from patchmill.loaders import BatchGenerator, PatientBatchIterator
from patchmill.utils.lazy import on_first_use

if TYPE_CHECKING:
    from patchmill.datasets.lidc.preparation import Options, prepare
    from patchmill.datasets.lidc.regrcnn import import_regrcnn
else:
    # Training need not wait for the libraries that preparing takes.
    __getattr__, __dir__ = on_first_use(
        __name__, Options="preparation", prepare="preparation", import_regrcnn="regrcnn"
    )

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
