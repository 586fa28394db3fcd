"""Divide cases into training, validation and testing, without dividing any group."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from patchmill.loaders.collection import Collection
from patchmill.loaders.config import SplitConfig
from patchmill.loaders.groups import groups_of, pids_by_name
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import read_versioned, write_json
from patchmill.utils.seeds import Seed

SPLITS_FILE = "splits.json"
SPLITS_VERSION = 1

Parts = list[list[str]]


class Split(NamedTuple):
    """The ids of one fold's subsets."""

    train: list[str]
    val: list[str]
    test: list[str]


def split(dataset: Collection) -> Split:
    """The ids of the cases that train, validate and test in the configured fold.

    The parts are read from `splits_file`, or made from the seed and kept in `exp_dir`.

    Parameters
    ----------
    dataset
        All cases. Its settings give the fold.

    Examples
    --------
    >>> from patchmill.datasets import toy
    >>> _ = toy.prepare("store", n_train=10, n_test=0, shape=(64, 64, 8), n_workers=1)
    >>> cf = toy.Config(data_dir="store", n_cv_splits=5, held_out_test_set=False)
    >>> subsets = split(toy.Dataset(cf))
    >>> len(subsets.train), len(subsets.val), len(subsets.test)
    (6, 2, 2)
    """
    cf = dataset.cf
    assert isinstance(cf, SplitConfig)
    if cf.val_data_dir is not None:
        return Split(dataset.pids, [], [])
    groups = groups_of(cf, dataset)
    if cf.fold is None:
        return _with_rest(dataset, _fraction(cf, groups, dataset.strata(groups)), [])

    path = cf.splits_file or (cf.exp_dir and cf.exp_dir / SPLITS_FILE)
    if path is not None and (cf.splits_file or path.exists()):
        saved = read_versioned(path, SPLITS_VERSION)
        if isinstance(saved, list):
            if cf.asks_for_test_part:
                raise InputError(f"the folds of {path} have no test part: leave out test_part")
            return _nnunet_fold(path, saved, cf.fold, dataset, groups)
        parts = _checked_parts(path, saved, dataset, groups, cf)
    else:
        parts = make_parts(groups, dataset.strata(groups), cf.n_cv_splits, cf.seed)
        if path is not None:
            write_json(path, {"version": SPLITS_VERSION, "parts": parts})
    if not cf.test_part:
        return _with_rest(dataset, parts[cf.fold], [])
    return _with_rest(dataset, parts[cf.fold - 1], [] if cf.tests_elsewhere else parts[cf.fold])


def make_parts(
    groups: Mapping[str, str], strata: Mapping[str, Any], count: int, seed: int
) -> Parts:
    """Deal groups into parts, stratum by stratum, and return the ids of each part's cases.

    Every stratum, however small, is spread as evenly as it can be, and parts differ by one group
    at most.
    """
    names = sorted(set(groups.values()))
    if len(names) < count:
        raise InputError(
            f"n_cv_splits={count} needs {count} patients or groups, but there are {len(names)}: "
            "lower it, or use BatchGenerator(cf, dataset) without folds"
        )
    shuffled = [names[index] for index in Seed(seed).rng().permutation(len(names))]
    ranked = sorted(shuffled, key=strata.__getitem__)
    part_of = {name: rank % count for rank, name in enumerate(ranked)}
    parts: Parts = [[] for _ in range(count)]
    for pid in sorted(groups):
        parts[part_of[groups[pid]]].append(pid)
    return parts


def _with_rest(dataset: Collection, val: list[str], test: list[str]) -> Split:
    """All other cases train. Each subset is in the data set's order."""
    roles = dict.fromkeys(val, "val") | dict.fromkeys(test, "test")
    subsets: dict[str, list[str]] = {role: [] for role in Split._fields}
    for pid in dataset:
        subsets[roles.get(pid, "train")].append(pid)
    return Split(**subsets)


def _fraction(cf: SplitConfig, groups: dict[str, str], strata: Mapping[str, Any]) -> list[str]:
    """The cases of a share of the groups: of one at least, and never of all."""
    if not cf.val_fraction:
        return []
    if len(strata) == 1 and (cf.group_pattern or cf.group_table):
        raise InputError(
            f"all cases are in the group {shortlist(strata)}, so none can validate: correct "
            "group_pattern or group_table, or set val_fraction=0"
        )
    # One part per group, in the order of strata: evenly spaced ones are a stratified sample.
    parts = make_parts(groups, strata, len(strata), cf.seed)
    count = min(max(round(cf.val_fraction * len(parts)), 1), len(parts) - 1)
    return [pid for n in range(count) for pid in parts[int((n + 0.5) * len(parts) / count)]]


def _checked_parts(
    path: Path, saved: Any, dataset: Collection, groups: dict[str, str], cf: SplitConfig
) -> Parts:
    parts = saved.get("parts") if isinstance(saved, dict) else None
    if not isinstance(parts, list) or not all(isinstance(part, list) and part for part in parts):
        raise InputError(
            f'{path} must hold {{"parts": [[pid, ...], ...]}} with no part empty, or the list of '
            "nnU-Net's splits_final.json"
        )
    parts = _as_pids(parts, dataset)
    problems = _problems(parts, groups)
    if unlisted := groups.keys() - {pid for part in parts for pid in part}:
        problems.append(f"cases that are in no part: {shortlist(unlisted)}")
    if len(parts) != cf.n_cv_splits or (cf.fold or 0) >= len(parts):
        problems.append(
            f"it has {len(parts)} parts, but n_cv_splits={cf.n_cv_splits} and fold={cf.fold}"
        )
    _refuse(path, problems)
    return parts


def _nnunet_fold(
    path: Path, folds: list[Any], fold: int, dataset: Collection, groups: dict[str, str]
) -> Split:
    """A fold of `splits_final.json`. Cases that it does not list are left out."""
    if fold >= len(folds):
        raise InputError(f"{path} has {len(folds)} folds, so there is no fold={fold}")
    match folds[fold]:
        case {"train": [_, *_] as train, "val": list(val)}:
            parts = _as_pids([train, val], dataset)
            _refuse(path, _problems(parts, groups))
            position = dataset.positions.__getitem__
            return Split(sorted(parts[0], key=position), sorted(parts[1], key=position), [])
    raise InputError(f'fold {fold} of {path} must hold {{"train": [pid, ...], "val": [pid, ...]}}')


def _as_pids(parts: list[list[Any]], dataset: Collection) -> Parts:
    """An id stands for itself, and a file's name for all its cases."""
    pids = pids_by_name(dataset) | {pid: [pid] for pid in dataset}
    return [[pid for name in map(str, part) for pid in pids.get(name, [name])] for part in parts]


def _problems(parts: Parts, groups: dict[str, str]) -> list[str]:
    listed = Counter(pid for part in parts for pid in part)
    homes = defaultdict(set)
    for number, part in enumerate(parts):
        for pid in part:
            homes[groups.get(pid, pid)].add(number)
    findings = {
        "cases that the data lack": listed.keys() - groups.keys(),
        "cases that are listed twice": [pid for pid, count in listed.items() if count > 1],
        "patients or groups in several parts": [name for name in homes if len(homes[name]) > 1],
    }
    return [f"{what}: {shortlist(names)}" for what, names in findings.items() if names]


def _refuse(path: Path, problems: list[str]) -> None:
    if problems:
        heading = f"{path} does not fit the data. Correct it, or use a new exp_dir"
        raise InputError.listing(heading, problems)


def by_mask_size(dataset: Collection, groups: Mapping[str, str]) -> dict[str, tuple[int, str]]:
    """Strata in which groups rank by the size of their binary masks, and then by name."""
    coverage = Counter[str]()
    for pid in dataset.pids:
        coverage[groups[pid]] += int(dataset.raw(pid)["seg"].sum())
    return {group: (size, group) for group, size in coverage.items()}
