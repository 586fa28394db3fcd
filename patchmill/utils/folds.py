"""Cross-validation splits that keep each person's scans together."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchmill.utils.errors import InputError, some
from patchmill.utils.files import read_json, write_json
from patchmill.utils.seeds import Seed

SPLITS_VERSION = 1

Parts = list[list[str]]


class Split(NamedTuple):
    """The ids of one fold's subsets."""

    train: list[str]
    val: list[str]
    test: list[str]


def make_parts(
    people: Mapping[str, str], strata: Mapping[str, int], count: int, seed: int
) -> Parts:
    """Deal people into parts, stratum by stratum, and return the ids of each part's scans.

    `people` gives each scan's person, and `strata` each person's stratum. Every stratum, however
    small, is spread as evenly as it can be, and parts differ by one person at most.
    """
    names = sorted(set(people.values()))
    if len(names) < count:
        raise InputError(
            f"n_cv_splits={count} needs {count} patients, but there are {len(names)}: lower it, or "
            "use BatchGenerator(cf, dataset) without folds"
        )
    shuffled = [names[index] for index in Seed(seed).rng().permutation(len(names))]
    part_of = {
        name: turn % count for turn, name in enumerate(sorted(shuffled, key=strata.__getitem__))
    }
    return [sorted(pid for pid in people if part_of[people[pid]] == part) for part in range(count)]


def save_parts(parts: Parts, path: Path) -> None:
    """Write a splits file."""
    write_json(path, {"version": SPLITS_VERSION, "parts": parts})


def load_parts(path: Path, people: Mapping[str, str], count: int) -> Parts:
    """Read a splits file, and check that it fits the scans in `people`."""
    saved = read_json(path)
    parts = saved.get("parts") if isinstance(saved, dict) else None
    if not isinstance(parts, list) or not all(isinstance(part, list) and part for part in parts):
        raise InputError(f'{path} must hold {{"parts": [[pid, ...], ...]}}, with no part empty')
    if saved.get("version", SPLITS_VERSION) != SPLITS_VERSION:
        raise InputError(f"{path} has version {saved['version']}: upgrade patchmill to read it")
    parts = [list(map(str, part)) for part in parts]
    listed, repeats = np.unique([pid for part in parts for pid in part], return_counts=True)
    homes: dict[str, set[int]] = {}
    for number, part in enumerate(parts):
        for pid in part:
            homes.setdefault(people.get(pid, pid), set()).add(number)
    findings = {
        "scans that the data lack": set(listed.tolist()) - set(people),
        "scans that are in no part": set(people) - set(listed.tolist()),
        "scans that are listed twice": listed[repeats > 1].tolist(),
        "patients in several parts": [name for name, found in homes.items() if len(found) > 1],
    }
    problems = [f"{what}: {some(names)}" for what, names in findings.items() if names]
    if len(parts) != count:
        problems.append(f"it has {len(parts)} parts, but n_cv_splits={count}")
    if problems:
        heading = f"{path} does not fit the data. Correct it, or use a new exp_dir"
        raise InputError.listing(heading, problems)
    return parts


def split_for_fold(parts: Parts, fold: int, held_out_test_set: bool) -> Split:
    """Part `fold` tests, the one before it validates, and the rest train."""
    validation = (fold - 1) % len(parts)
    spared = {validation} if held_out_test_set else {validation, fold}
    train = sorted(pid for n, part in enumerate(parts) if n not in spared for pid in part)
    return Split(train, parts[validation], [] if held_out_test_set else parts[fold])
