"""2D binary segmentation with a loss weight for each pixel."""

from typing import Any

from patchmill.datasets.salt.config import Config
from patchmill.datasets.salt.dataset import Dataset
from patchmill.datasets.salt.loaders import (
    BatchGenerator,
    OrderedBatches,
    PatientBatchIterator,
    restore,
)
from patchmill.loaders import MultiThreadedAugmenter

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "OrderedBatches",
    "PatientBatchIterator",
    "get_test_generator",
    "get_train_generators",
    "restore",
]


def get_train_generators(cf: Config) -> dict[str, Any]:
    """`train` and `val_sampling`, which are endless, with the batches of a pass in `n_train` and
    `n_val`; and the whole validation fold as `evaluation` and, tiled, as `val_patient`.
    """
    training, validation = Dataset(cf).split()
    train, val = BatchGenerator(cf, training), BatchGenerator(cf, validation, validating=True)
    return {
        "train": MultiThreadedAugmenter(train, cf.pipeline(cf.do_aug), cf.n_workers),
        "val_sampling": MultiThreadedAugmenter(
            val, cf.pipeline(False, mix=False), min(cf.n_workers, 2)
        ),
        "evaluation": OrderedBatches(cf, validation),
        "val_patient": PatientBatchIterator(cf, validation),
        "n_train": train.batches_per_pass,
        "n_val": val.batches_per_pass,
    }


def get_test_generator(cf: Config) -> dict[str, Any]:
    """`test`: the images of `test_data_dir`, or else `data_dir`, without masks; and `n_test`."""
    batches = OrderedBatches(
        cf, Dataset(cf.replace(data_dir=cf.test_data_dir or cf.data_dir), masks=False)
    )
    return {"test": batches, "n_test": len(batches)}
