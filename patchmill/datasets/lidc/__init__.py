"""LIDC-IDRI: lung nodules in CT, outlined and rated by four readers."""

from typing import Any

from patchmill.datasets import detection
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


def get_train_generators(cf: Config) -> dict[str, Any]:
    """The fold's `train`, `val_sampling`, `val_patient` and `n_val`.

    Parameters
    ----------
    cf
        The settings.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.utils.store import Scan, Source, Truth, build_store
    >>> nodule = Truth(np.ones((8, 8, 8), int), [{"malignancy": 4.5, "rated_by": 2}])
    >>> scan = Scan(np.zeros((1, 8, 8, 8)), {"merged": nodule})
    >>> store = build_store("store", [Source(pid, lambda: scan) for pid in "abcde"], kind="lidc")
    >>> cf = Config(data_dir="store", patch_size=(8, 8, 8), n_workers=0)
    >>> next(get_train_generators(cf)["val_sampling"])["data"].shape[1:]
    (1, 8, 8, 8)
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
    >>> import numpy as np
    >>> from patchmill.utils.store import Scan, Source, Truth, build_store
    >>> nodule = Truth(np.ones((8, 8, 8), int), [{"malignancy": 4.5, "rated_by": 2}])
    >>> scan = Scan(np.zeros((1, 8, 8, 8)), {"merged": nodule})
    >>> store = build_store("store", [Source(pid, lambda: scan) for pid in "abcde"], kind="lidc")
    >>> cf = Config(data_dir="store", patch_size=(8, 8, 8), n_workers=0)
    >>> get_test_generator(cf)["n_test"]
    1
    """
    return detection.testing_generator_of(cf, Dataset)
