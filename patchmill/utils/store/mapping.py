"""Map a file into memory, and ask the disk for its pages before they are touched."""

import mmap
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from patchmill.utils.types import Array

# After this many batches in a row during which little came from disk, the data count as cached.
_QUIET_BATCHES = 3
# Systems drop a few cached pages all the time. Waiting for those costs less than asking for all.
_FEW_BLOCKS, _FEW_FAULTS = 1024, 3
# Linux cuts a request down to the device's read-ahead, which is seldom less than this.
_LARGEST_REQUEST = 2**17


class _DiskWatch:
    """Tells whether this process is reading from disk. Asking for cached pages only costs time."""

    def __init__(self) -> None:
        self._blocks = self._faults = self.quiet_batches = 0

    def is_reading(self) -> bool:
        if sys.platform == "win32":
            return False
        import resource

        usage = resource.getrusage(resource.RUSAGE_SELF)
        blocks, faults = usage.ru_inblock - self._blocks, usage.ru_majflt - self._faults
        self._blocks, self._faults = usage.ru_inblock, usage.ru_majflt
        is_quiet = blocks <= _FEW_BLOCKS and faults <= _FEW_FAULTS
        self.quiet_batches = self.quiet_batches + 1 if is_quiet else 0
        return self.quiet_batches < _QUIET_BATCHES


DISK = _DiskWatch()


class MappedFile:
    """A file that is mapped for reading."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        # Nothing is known yet about whether this file is cached.
        DISK.quiet_batches = 0

    def array(self, offset: int, count: int, dtype: np.dtype) -> Array:
        """`count` values from a byte on."""
        return np.frombuffer(self._memory, dtype, count, offset)

    def request(self, spans: Iterable[tuple[int, int]]) -> None:
        """Have the disk read from each first byte to each stop, and do not wait for it."""
        size = len(self._memory)
        for start, stop in spans:
            if start >= stop:
                continue
            start, stop = max(start - start % mmap.PAGESIZE, 0), min(stop, size)
            for at in range(start, stop, _LARGEST_REQUEST):
                self._memory.madvise(mmap.MADV_WILLNEED, at, min(stop - at, _LARGEST_REQUEST))
