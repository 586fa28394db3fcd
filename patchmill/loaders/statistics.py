"""Keep the training data's statistics in `exp_dir`, where testing finds them."""

from pathlib import Path
from typing import Any

from filelock import FileLock

from patchmill.loaders.collection import Collection, Scalings
from patchmill.loaders.config import SplitConfig
from patchmill.utils.errors import InputError
from patchmill.utils.files import read_versioned, write_json
from patchmill.utils.normalisation import Scaling

STATISTICS_FILE = "normalisation.json"
STATISTICS_VERSION = 2
# Version 1 has one entry, which names neither its fold nor its rule.
_UNKNOWN_FOLD = "unknown"


def save_statistics(cf: SplitConfig, training: Collection) -> None:
    """Note the fold's statistics beside those of other folds, if there is an `exp_dir`."""
    if cf.exp_dir is None:
        return
    cf.exp_dir.mkdir(parents=True, exist_ok=True)
    path = cf.exp_dir / STATISTICS_FILE
    entry = {"rule": _rule(cf), "scaling": training.statistics}
    with FileLock(path.with_name(f".{path.name}.lock")):
        folds = _read_folds(path) | {_fold(cf): entry}
        write_json(path, {"version": STATISTICS_VERSION, "folds": folds})


def load_statistics(cf: SplitConfig) -> Scalings:
    """The statistics that the fold was trained with. This needs no training data."""
    path = cf.exp_dir and cf.exp_dir / STATISTICS_FILE
    folds = _read_folds(path) if path else {}
    entry = folds.get(_fold(cf), folds.get(_UNKNOWN_FOLD))
    if entry is None or entry.get("rule", _rule(cf)) != _rule(cf):
        raise InputError(
            f"testing needs the statistics of this fold and normalisation, but {path or 'exp_dir'} "
            "lacks them: set exp_dir and call get_train_generators first, or give mean and std"
        )
    return {key: Scaling(*values) for key, values in entry["scaling"].items()}


def _fold(cf: SplitConfig) -> str:
    return "none" if cf.fold is None else str(cf.fold)


def _rule(cf: SplitConfig) -> list[Any]:
    normalisation = cf.normalisation_rule()
    assert normalisation is not None
    return [[rule.method, *(rule.bounds or ())] for rule in normalisation.rules]


def _read_folds(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    match read_versioned(path, STATISTICS_VERSION):
        case {"version": 1, "scaling": scaling}:
            return {_UNKNOWN_FOLD: {"scaling": scaling}}
        case {"version": 2, "folds": dict(folds)}:
            return folds
    raise InputError(f"{path} holds no statistics of patchmill's: use another exp_dir")
