"""Generated volumes with four kinds of object, whose radius is the regression target."""

from typing import Any

from patchmill.datasets import detection
from patchmill.datasets.toy.config import Config
from patchmill.datasets.toy.preparation import prepare
from patchmill.loaders import BatchGenerator, PatientBatchIterator
from patchmill.loaders import DetectionDataset as Dataset

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "get_test_generator",
    "get_train_generators",
    "prepare",
]


def get_train_generators(cf: Config) -> dict[str, Any]:
    """The fold's `train`, `val_sampling`, `val_patient` and `n_val`.

    Parameters
    ----------
    cf
        The settings.

    Examples
    --------
    >>> store = prepare("store", n_train=5, n_test=2, shape=(32, 32, 4))
    >>> cf = Config(data_dir="store", patch_size=(16, 16), batch_size=4, n_workers=0)
    >>> next(get_train_generators(cf)["val_sampling"])["data"].shape[1:]
    (1, 16, 16)
    """
    return detection.train_generators(Dataset(cf))


def get_test_generator(cf: Config) -> dict[str, Any]:
    """The fold's `test` and `n_test`.

    Parameters
    ----------
    cf
        The settings.

    Examples
    --------
    >>> store = prepare("store", n_train=5, n_test=2, shape=(32, 32, 4))
    >>> cf = Config(data_dir="store", patch_size=(16, 16), batch_size=4, n_workers=0)
    >>> get_test_generator(cf)["n_test"]
    2
    """
    return detection.testing_generator_of(cf, Dataset)
