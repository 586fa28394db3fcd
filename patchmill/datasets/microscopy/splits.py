"""Training, validation and test images, all normalised by the training images' statistics."""

from patchmill.datasets.microscopy.config import Config
from patchmill.datasets.microscopy.dataset import Dataset
from patchmill.datasets.microscopy.normalisation import Normalisation, needs_measuring
from patchmill.datasets.pictures.files import stamp
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest, read_json, write_json
from patchmill.utils.folds import make_parts

STATISTICS_FILE = "normalisation.json"
STATISTICS_VERSION = 1


def split(cf: Config, testing: bool = False) -> tuple[Dataset, Dataset]:
    """The training and the validation images. Samples of one file or folder stay together."""
    dataset = Dataset(cf)
    if cf.val_data_dir is not None:
        training, validation = dataset, _alike(Dataset(cf, cf.val_data_dir), dataset)
    else:
        held = _validation_pids(dataset)
        training = dataset.subset([pid for pid in dataset.pids if pid not in held])
        validation = dataset.subset([pid for pid in dataset.pids if pid in held])
    if cf.application_mode == "dataset" and needs_measuring(cf):
        training.shared_scaling = validation.shared_scaling = _statistics(training, testing)
    return training, validation


def held_out(cf: Config) -> Dataset:
    """The images of `test_data_dir`, with their truth if it is there, or else the fold's."""
    if cf.test_data_dir is None and cf.fold is None:
        raise InputError("testing needs test_data_dir, or a fold to test on")
    if cf.test_data_dir is None:
        return split(cf, testing=True)[1]
    test = Dataset(cf, cf.test_data_dir, needs_truth=False)
    if cf.workflow == "classification" or (
        cf.application_mode == "dataset" and needs_measuring(cf)
    ):
        return _alike(test, split(cf, testing=True)[0])
    return test


def _alike(other: Dataset, training: Dataset) -> Dataset:
    if unknown := {*other.class_names.values()} - {*training.class_names.values()}:
        raise InputError(f"the training data have no class {', '.join(sorted(unknown))}")
    other.class_names = training.class_names
    other.shared_scaling = vars(training).get("shared_scaling", {})
    return other


def _validation_pids(dataset: Dataset) -> set[str]:
    cf = dataset.cf
    groups = {pid: image.entry.group for pid, image in dataset.images.items()}
    labels = {name: number for number, name in dataset.class_names.items()}
    strata = {i.entry.group: labels.get(i.entry.label or "", 0) for i in dataset.images.values()}
    if cf.fold is not None:
        return set(make_parts(groups, strata, cf.n_cv_splits, cf.seed)[cf.fold])
    # One part per group, in the order of strata: evenly spaced ones are a stratified sample.
    parts = make_parts(groups, strata, len(strata), cf.seed)
    count = min(max(round(cf.val_fraction * len(parts)), cf.val_fraction > 0), len(parts) - 1)
    return {pid for n in range(count) for pid in parts[int((n + 0.5) * len(parts) / count)]}


def _statistics(training: Dataset, testing: bool) -> dict[str, Normalisation]:
    """Those saved in `exp_dir` if they are of these files and settings, and else new ones."""
    cf = training.cf
    source = digest(
        [
            stamp(training.files()),
            training.pids,
            cf.normalisation,
            cf.percentiles,
            cf.image_key,
            cf.mask_key,
        ]
    )
    path = cf.exp_dir and cf.exp_dir / STATISTICS_FILE
    saved = read_json(path) if path and path.exists() else {}
    if saved.get("source") == source:
        return {key: Normalisation(*values) for key, values in saved["scaling"].items()}
    if testing:
        raise InputError(
            f"testing needs the statistics of these training images, but {path or 'exp_dir'} "
            "lacks them: set exp_dir and call get_train_generators first, or give mean and std"
        )
    if path:
        write_json(
            path,
            {"version": STATISTICS_VERSION, "source": source, "scaling": training.shared_scaling},
        )
    return training.shared_scaling
