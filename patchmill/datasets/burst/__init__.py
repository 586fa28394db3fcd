"""Jittered bursts of clean photos through a simulated camera, for learning to denoise."""

from functools import partial
from typing import Any

from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import Dataset
from patchmill.datasets.burst.inspection import explain, view_example
from patchmill.datasets.burst.loaders import BatchGenerator, CachedBursts, PatientBatchIterator
from patchmill.datasets.factory import Factory, augmented

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "explain",
    "get_test_generator",
    "get_train_generators",
    "view_example",
]


def get_train_generators(cf: Config) -> dict[str, Any]:
    """`train`; and if any photos validate, also `val_sampling`, `val_patient` and `n_val`."""
    generators = _factory(cf).train_generators(Dataset(cf))
    return generators if generators["n_val"] else {"train": generators["train"], "n_val": 0}


def get_test_generator(cf: Config) -> dict[str, Any]:
    """`test`: one repeatable burst of each held-out photo; and its batches, `n_test`."""
    generators = _factory(cf).test_generator(cf, Dataset)
    return generators | {"test": augmented(generators["test"])}


def _factory(cf: Config) -> Factory:
    kind = CachedBursts if cf.use_cache else BatchGenerator
    repeatable = partial(kind, validating=True)
    return Factory(kind, repeatable, PatientBatchIterator, repeatable)
