"""From a collection to the ready streams of one fold."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from patchmill.loaders import (
    Collection,
    EpochConfig,
    EpochGenerator,
    IndexedLoader,
    MultiThreadedAugmenter,
    OrderedGenerator,
    PatchLoader,
    TiledIterator,
)
from patchmill.loaders.config import Cap, SplitConfig
from patchmill.loaders.folder_plan import check_settings, like_training, save_plan
from patchmill.loaders.single_stack import divide_stack
from patchmill.loaders.splits import split
from patchmill.loaders.statistics import load_statistics, save_statistics
from patchmill.utils.errors import InputError

Cases = TypeVar("Cases", bound=Collection)


@dataclass(frozen=True)
class Factory:
    """A data set's loaders, each a function of the settings and some cases.

    Parameters
    ----------
    training, validation
        They make the batches of `train` and of `val_sampling`.
    patients, testing
        They make `val_patient` and `test`. By default the two are alike.
    """

    training: Callable[[Any, Any], PatchLoader] = EpochGenerator
    validation: Callable[[Any, Any], PatchLoader] = OrderedGenerator
    patients: Callable[[Any, Any], TiledIterator] = TiledIterator
    testing: Callable[[Any, Any], IndexedLoader] | None = None

    def train_generators(self, dataset: Collection) -> dict[str, Any]:
        """The fold's `train`, `val_sampling` and `val_patient`, and `n_val` for `cf.val_mode`."""
        cf = _settings(dataset)
        training, validation = training_and_validation(dataset)
        save_plan(training)
        if cf.pools_statistics():
            save_statistics(cf, training)
        generators: dict[str, Any] = {
            "train": augmented(self.training(cf, training)),
            "val_sampling": augmented(self.validation(cf, validation)),
            "val_patient": self.patients(cf, _first(validation, cf.max_val_patients)),
        }
        return generators | {"n_val": len(generators[cf.val_mode])}

    def test_generator(self, cf: SplitConfig, open_dataset: Callable[..., Any]) -> dict[str, Any]:
        """`test`, and its length `n_test`. `open_dataset` is a subclass of `Collection`."""
        cases = _first(held_out(cf, open_dataset), cf.max_test_patients)
        loader = (self.testing or self.patients)(cf, cases)
        return {"test": loader, "n_test": len(loader)}


def augmented(loader: PatchLoader) -> MultiThreadedAugmenter:
    """A loader with its pipeline, on the configured workers."""
    cf, workers = loader.cf, loader.cf.n_workers
    if loader.repeatable:
        workers = min(workers, len(loader))
    return MultiThreadedAugmenter(
        loader, loader.pipeline(), workers, tensors=cf.pin_memory, pin_memory=cf.pin_memory
    )


def training_and_validation(dataset: Cases) -> tuple[Cases, Cases]:
    """The fold's two subsets. Pooled statistics are of the first, for both."""
    cf, fold = _settings(dataset), split(dataset)
    training, validation = dataset.subset(fold.train), dataset.subset(fold.val)
    if cf.val_data_dir is not None:
        validation = dataset.at(cf.val_data_dir).like(lambda: dataset)
    elif isinstance(cf, EpochConfig) and cf.val_fraction and not fold.val:
        training, validation = divide_stack(dataset, cf.val_fraction, cf.patch_size)
    if cf.pools_statistics():
        training.statistics = validation.statistics = training.measure()
    return training, validation


def held_out(cf: SplitConfig, open_dataset: Callable[..., Cases]) -> Cases:
    """The cases to test on: those in `test_data_dir`, or else those that the fold holds out.

    The training data are opened only if they are needed.
    """
    dataset = functools.cache(functools.partial(open_dataset, cf))
    if cf.test_data_dir is not None:
        cases = like_training(open_dataset(cf, cf.test_data_dir, False), dataset)
    elif cf.held_out_test_set:
        raise InputError("held_out_test_set needs test_data_dir, the data to test on")
    elif cf.fold is None:
        raise InputError("testing needs test_data_dir, or a fold to test on")
    else:
        fold = split(dataset())
        cases = dataset().subset(fold.test or fold.val)
    check_settings(cases)
    if cf.pools_statistics() and cf.exp_dir is not None:
        cases.statistics = load_statistics(cf)
    elif cf.pools_statistics():
        cases.statistics = training_and_validation(dataset())[0].statistics
    return cases


def _settings(dataset: Collection) -> SplitConfig:
    assert isinstance(dataset.cf, SplitConfig)
    return dataset.cf


def _first(dataset: Cases, most: Cap) -> Cases:
    return dataset if most == "all" else dataset.subset(dataset.pids[:most])
