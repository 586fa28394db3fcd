"""Folds and ready pipelines for the data sets that live in a store."""

from typing import Any

from patchmill.loaders import (
    BatchGenerator,
    DetectionDataset,
    MultiThreadedAugmenter,
    PatientBatchIterator,
    ValidationBatchGenerator,
)
from patchmill.utils.errors import InputError
from patchmill.utils.folds import Split, load_parts, make_parts, save_parts, split_for_fold

SPLITS_FILE = "splits.json"


def training_batches(dataset: DetectionDataset) -> MultiThreadedAugmenter:
    """The configured training stream over all scans of a data set."""
    cf = dataset.cf
    return MultiThreadedAugmenter(BatchGenerator(cf, dataset), cf.pipeline(cf.do_aug), cf.n_workers)


def split(dataset: DetectionDataset) -> Split:
    """The configured fold. Splits are read from `splits_file`, or kept in `exp_dir`."""
    cf = dataset.cf
    people = dataset.store.scans.loc[dataset.pids, "patient"].to_dict()
    path = cf.splits_file or (cf.exp_dir and cf.exp_dir / SPLITS_FILE)
    if path and (cf.splits_file or path.exists()):
        parts = load_parts(path, people, cf.n_cv_splits)
    else:
        parts = make_parts(people, _strata(dataset, people), cf.n_cv_splits, cf.seed)
        if path:
            save_parts(parts, path)
    return split_for_fold(parts, cf.fold, cf.held_out_test_set)


def train_generators(dataset: DetectionDataset) -> dict[str, Any]:
    """`train`, `val_sampling`, `val_patient`, and `n_val` for `cf.val_mode`."""
    cf, fold = dataset.cf, split(dataset)
    sampler = ValidationBatchGenerator(cf, dataset.subset(fold.val))
    generators: dict[str, Any] = {
        "train": training_batches(dataset.subset(fold.train)),
        "val_sampling": MultiThreadedAugmenter(
            sampler, cf.pipeline(augment=False), min(cf.n_workers, len(sampler))
        ),
        "val_patient": PatientBatchIterator(
            cf, dataset.subset(_first(fold.val, cf.max_val_patients))
        ),
    }
    return generators | {"n_val": len(generators[cf.val_mode])}


def held_out(dataset: DetectionDataset) -> DetectionDataset:
    """The scans to test on: those in `test_data_dir`, or the fold's test part."""
    cf = dataset.cf
    if not cf.held_out_test_set:
        return dataset.subset(split(dataset).test)
    if cf.test_data_dir is None:
        raise InputError("held_out_test_set needs test_data_dir, the store to test on")
    other = type(dataset)(cf.model_copy(update={"data_dir": cf.test_data_dir}))
    ours, theirs = dataset.class_names, other.class_names
    if clashes := [label for label in ours.keys() & theirs.keys() if ours[label] != theirs[label]]:
        raise InputError(
            f"class {clashes[0]} is {ours[clashes[0]]!r} in data_dir but {theirs[clashes[0]]!r} in "
            "test_data_dir: number the classes in both tables"
        )
    return other


def testing_generator(dataset: DetectionDataset) -> dict[str, Any]:
    """`test`, and its length `n_test`."""
    cf, scans = dataset.cf, held_out(dataset)
    scans = scans.subset(_first(scans.pids, cf.max_test_patients))
    patients = PatientBatchIterator(cf, scans, cf.test_truth)
    return {"test": patients, "n_test": len(patients)}


def _strata(dataset: DetectionDataset, people: dict[str, str]) -> dict[str, int]:
    """Each person's rarest class, ranked from 1 for the rarest of all. The healthy get 0."""
    objects = dataset.objects()
    has_classes = "class" in dataset.cf.prediction_tasks
    classes = objects["class_targets" if has_classes else "rg_bin_targets"]
    ranks = classes.value_counts().sort_index().rank(method="first")
    rarest = classes.map(ranks).groupby(objects["pid"].map(people)).min()
    return dict.fromkeys(people.values(), 0) | rarest.astype(int).to_dict()  # type: ignore[no-any-return]


def _first(pids: list[str], most: int | str) -> list[str]:
    return pids[:most] if isinstance(most, int) else pids
