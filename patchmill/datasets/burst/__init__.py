"""Jittered bursts of clean photos through a simulated camera, for learning to denoise."""

from functools import partial
from typing import Any

from patchmill.datasets.burst.bursts import RealBursts, holds_real_bursts
from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import Dataset
from patchmill.datasets.burst.inspection import explain, view_example
from patchmill.datasets.burst.loaders import BatchGenerator, CachedBursts
from patchmill.datasets.burst.patients import PatientBatchIterator
from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.factory import Factory, augmented

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "RealBursts",
    "explain",
    "get_test_generator",
    "get_train_generators",
    "view_example",
]


@with_shared_sections
def get_train_generators(cf: Config) -> dict[str, Any]:
    """`train` and `n_val`, and if any photos validate, also `val_sampling` and `val_patient`."""
    generators = _factory(cf).train_generators(Dataset(cf))
    return generators if generators["n_val"] else {"train": generators["train"], "n_val": 0}


@with_shared_sections
def get_test_generator(cf: Config) -> dict[str, Any]:
    """`test` and its length `n_test`: the held-out photos, or real bursts.

    Photos give batches with one repeatable patch of each, of which `validate` takes the whole. If
    `test_data_dir` holds the frames of a real burst, or a folder of them for each of several, those
    come one by one in tiles, for `predict_all`.
    """
    root = cf.test_data_dir
    if root is not None and holds_real_bursts(cf, root):
        bursts = RealBursts(cf, root)
        if cf.max_test_patients != "all":
            bursts = bursts.subset(bursts.pids[: cf.max_test_patients])
        return {"test": PatientBatchIterator(cf, bursts), "n_test": len(bursts)}
    generators = _factory(cf).test_generator(cf, Dataset)
    return generators | {"test": augmented(generators["test"])}


def _factory(cf: Config) -> Factory:
    kind = CachedBursts if cf.use_cache else BatchGenerator
    repeatable = partial(kind, validating=True)
    return Factory(kind, repeatable, PatientBatchIterator, repeatable)
