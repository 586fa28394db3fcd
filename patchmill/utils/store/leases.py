"""Keep the scans that running jobs use, while a store is prepared again.

An open store holds a shared lock on its table of scans. Preparation moves that table aside, lock
and all, and deletes the scans that it lists only once nobody holds the lock. The system drops a
lock with its process, so a crashed job holds nothing back.
"""

import os
import re
import sys
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from patchmill.utils.store import layout

_RETIRED = ".retired-{}.csv"


class Lease:
    """Keeps a store's present scans for as long as it lives."""

    def __init__(self, root: Path | None = None) -> None:
        # Windows itself refuses to delete files that are in use.
        if root is None or sys.platform == "win32":
            return
        import fcntl

        # Some network file systems have no locks, and a missing table is reported elsewhere.
        with suppress(OSError):
            descriptor = os.open(root / layout.SCAN_TABLE, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker's copy is empty: the trainer holds the lock."""
        return Lease, ()


def retire_table(root: Path) -> None:
    """Move the table of scans aside, before a new one is written."""
    with suppress(FileNotFoundError):
        (root / layout.SCAN_TABLE).rename(root / _RETIRED.format(uuid.uuid4().hex))


def leased_folders(root: Path) -> set[str]:
    """The scan folders of retired tables that are still in use. The other tables are deleted."""
    folders = set()
    for path in root.glob(_RETIRED.format("[0-9a-f]" * 32)):
        if _is_locked(path):
            # The folder is the last column. This also reads a damaged table.
            names = re.findall(rb",(\w+)$", path.read_bytes(), re.MULTILINE)
            folders |= {name.decode() for name in names}
        else:
            path.unlink()
    return folders


def _is_locked(path: Path) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    # NFS grants an exclusive lock only to writers.
    with path.open("r+b" if os.access(path, os.W_OK) else "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
