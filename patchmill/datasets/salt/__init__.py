"""2D binary segmentation with a loss weight for each pixel."""

from functools import partial
from typing import Any

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.factory import Factory, training_and_validation
from patchmill.datasets.salt.config import Config
from patchmill.datasets.salt.dataset import Dataset, masks_in
from patchmill.datasets.salt.loaders import BatchGenerator
from patchmill.datasets.salt.patients import PatientBatchIterator, ordered_batches, restore

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "get_test_generator",
    "get_train_generators",
    "restore",
]

_FACTORY = Factory(
    BatchGenerator, partial(BatchGenerator, validating=True), PatientBatchIterator, ordered_batches
)


@with_shared_sections
def get_train_generators(cf: Config) -> dict[str, Any]:
    """The fold's streams, with `evaluation`, and the batches of a training pass in `n_train`."""
    dataset = Dataset(cf)
    generators = _FACTORY.train_generators(dataset)
    generators["evaluation"] = ordered_batches(cf, training_and_validation(dataset)[1])
    return generators | {"n_train": generators["train"].generator.batches_per_pass}


@with_shared_sections
def get_test_generator(cf: Config) -> dict[str, Any]:
    """`test` and `n_test`: `test_data_dir`, a `data_dir` without masks, or the held-out fold."""
    if cf.test_data_dir is None and not masks_in(cf.data_dir, cf).exists():
        cf = cf.replace(test_data_dir=cf.data_dir)
    return _FACTORY.test_generator(cf, Dataset)
