"""Your own scans: NIfTI, NRRD, MHA or DICOM, with masks or a table of objects."""

from typing import Any

from patchmill.datasets import detection
from patchmill.datasets.volumes.config import Config
from patchmill.datasets.volumes.preparation import Options, prepare
from patchmill.loaders import BatchGenerator, PatientBatchIterator
from patchmill.loaders import DetectionDataset as Dataset

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "Options",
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
    >>> import SimpleITK as sitk
    >>> scan = sitk.GaussianSource(size=[16, 16, 16], mean=[8, 8, 8], sigma=[4, 4, 4])
    >>> for n in range(5):
    ...     sitk.WriteImage(scan, f"scan{n}.nii")
    ...     sitk.WriteImage(scan > 200, f"scan{n}_mask.nii")
    >>> cf = Config(data_dir=prepare(".", None, "store").root, n_workers=0)
    >>> next(get_train_generators(cf)["val_sampling"])["data"].shape[1:]
    (1, 16, 16, 16)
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
    >>> import SimpleITK as sitk
    >>> scan = sitk.GaussianSource(size=[16, 16, 16], mean=[8, 8, 8], sigma=[4, 4, 4])
    >>> for n in range(5):
    ...     sitk.WriteImage(scan, f"scan{n}.nii")
    ...     sitk.WriteImage(scan > 200, f"scan{n}_mask.nii")
    >>> cf = Config(data_dir=prepare(".", None, "store").root, n_workers=0)
    >>> get_test_generator(cf)["n_test"]
    1
    """
    return detection.testing_generator_of(cf, Dataset)
