"""Which cases belong together, as the frames of a movie and the scans of a person do."""

import re
from collections import defaultdict
from pathlib import Path

from patchmill.loaders.collection import Collection
from patchmill.loaders.config import SplitConfig
from patchmill.readers.tables import read_user_table
from patchmill.utils.errors import InputError, shortlist

_COLUMNS = {
    **dict.fromkeys(("file", "filename", "file_name", "image", "name", "id"), "pid"),
    **dict.fromkeys(("patient", "movie"), "group"),
}


def groups_of(cf: SplitConfig, dataset: Collection) -> dict[str, str]:
    """Each case's group. The settings can join the data set's own groups, but never divide one."""
    own = dataset.groups()
    if cf.group_pattern is not None:
        return _by_pattern(cf.group_pattern, own)
    if cf.group_table is not None:
        return _by_table(cf.group_table, dataset, own)
    return own


def pids_by_name(dataset: Collection) -> dict[str, list[str]]:
    """The cases that each name in a user's file stands for."""
    found = defaultdict(list)
    for pid in dataset:
        for name in dataset.names_of(pid):
            found[name].append(pid)
    return dict(found)


def _by_pattern(pattern: str, own: dict[str, str]) -> dict[str, str]:
    groups, unmatched = {}, set()
    for pid, name in own.items():
        if found := re.search(pattern, name):
            groups[pid] = "/".join(found.groups("")) or found[0]
        else:
            unmatched.add(name)
    if unmatched:
        raise InputError(
            f"group_pattern={pattern!r} is not found in {shortlist(unmatched)}: correct it"
        )
    return groups


def _by_table(path: Path, dataset: Collection, own: dict[str, str]) -> dict[str, str]:
    table = read_user_table(path, "group", _COLUMNS)
    if "pid" not in table:
        raise InputError(f"{path} needs a column pid, with the names of the files")
    pids, joined = pids_by_name(dataset), dict[str, str]()
    for row, name, group in zip(table.index, table["pid"], table["group"], strict=True):
        for pid in pids.get(name, ()) if group else ():
            if joined.setdefault(own[pid], group) != group:
                raise InputError(f"{path}, row {row}: {own[pid]} is in {joined[own[pid]]} already")
    if unlisted := {*own.values()} - joined.keys():
        raise InputError(f"{path} gives no group for {shortlist(unlisted)}: add a row for each")
    return {pid: joined[name] for pid, name in own.items()}
