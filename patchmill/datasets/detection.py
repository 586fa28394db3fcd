"""Ready streams for the data sets that sample by object."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from patchmill.datasets import factory
from patchmill.loaders import (
    BatchGenerator,
    DetectionConfig,
    DetectionDataset,
    MultiThreadedAugmenter,
    PatientBatchIterator,
    ValidationBatchGenerator,
)
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.loaders.splits import split

__all__ = ["held_out", "split", "testing_generator", "train_generators", "training_batches"]

_FACTORY = factory.Factory(
    BatchGenerator,
    ValidationBatchGenerator,
    PatientBatchIterator,
    testing=lambda cf, cases: PatientBatchIterator(cf, cases, cf.test_truth),
)


def training_batches(dataset: ObjectCollection) -> MultiThreadedAugmenter:
    """The configured training stream over all cases of a data set.

    Parameters
    ----------
    dataset
        The cases, with their settings.

    Examples
    --------
    >>> from patchmill.datasets import toy
    >>> store = toy.prepare("store", n_train=5, n_test=2, shape=(32, 32, 4))
    >>> cf = toy.Config(data_dir="store", patch_size=(16, 16), batch_size=4, n_workers=0)
    >>> next(training_batches(toy.Dataset(cf)))["data"].shape
    (4, 1, 16, 16)
    """
    return factory.augmented(BatchGenerator(dataset.cf, dataset))


def train_generators(dataset: ObjectCollection) -> dict[str, Any]:
    """The fold's `train`, `val_sampling` and `val_patient`, and `n_val` for `cf.val_mode`.

    Parameters
    ----------
    dataset
        The cases, with their settings.

    Examples
    --------
    >>> from patchmill.datasets import toy
    >>> store = toy.prepare("store", n_train=5, n_test=2, shape=(32, 32, 4))
    >>> cf = toy.Config(data_dir="store", patch_size=(16, 16), batch_size=4, n_workers=0)
    >>> len(train_generators(toy.Dataset(cf))["val_patient"])
    1
    """
    generators = _FACTORY.train_generators(_checked(dataset))
    if isinstance(dataset, DetectionDataset):
        dataset.save_preprocessing()
    return generators


def held_out(dataset: ObjectCollection) -> ObjectCollection:
    """The cases to test on: those in `test_data_dir`, or else those that the fold holds out.

    Parameters
    ----------
    dataset
        The cases, with their settings.

    Examples
    --------
    >>> from patchmill.datasets import toy
    >>> store = toy.prepare("store", n_train=5, n_test=2, shape=(32, 32, 4))
    >>> cf = toy.Config(data_dir="store", patch_size=(16, 16), batch_size=4, n_workers=0)
    >>> held_out(toy.Dataset(cf)).pids
    ['test_0000', 'test_0001']
    """
    return factory.held_out(dataset.cf, _reopening(dataset))


def testing_generator(dataset: ObjectCollection) -> dict[str, Any]:
    """`test`, and its length `n_test`.

    Parameters
    ----------
    dataset
        The cases, with their settings.

    Examples
    --------
    >>> from patchmill.datasets import toy
    >>> store = toy.prepare("store", n_train=5, n_test=2, shape=(32, 32, 4))
    >>> cf = toy.Config(data_dir="store", patch_size=(16, 16), batch_size=4, n_workers=0)
    >>> testing_generator(toy.Dataset(cf))["n_test"]
    2
    """
    return _FACTORY.test_generator(_checked(dataset).cf, _reopening(dataset))


def testing_generator_of(cf: DetectionConfig, kind: type[ObjectCollection]) -> dict[str, Any]:
    """As `testing_generator`, but the training data are opened only if they are needed."""
    return _FACTORY.test_generator(cf, kind)


def _checked(dataset: ObjectCollection) -> ObjectCollection:
    if not isinstance(dataset, ObjectCollection):
        raise TypeError(f"this takes a Dataset, not a {type(dataset).__name__}")
    return dataset


def _reopening(dataset: ObjectCollection) -> Callable[..., ObjectCollection]:
    def reopen(cf: DetectionConfig, root: Path | None = None, labelled: bool = True) -> Any:
        return dataset if root is None else dataset.at(root, labelled)

    return reopen
