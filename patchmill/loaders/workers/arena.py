"""Shared memory for one batch.

An arena is a file without a name. So nothing is left behind however its processes end, and on
Linux the size of `/dev/shm` does not matter.
"""

import ctypes
import math
import mmap
import os
import tempfile
import weakref

import numpy as np

from patchmill.utils.types import Array, Shape

_ALIGNMENT = 4096
# Pages count only once they are written.
_LEAST_SIZE = 2**26
# Its value on Linux, macOS and the BSDs. Python has no name for it.
_MAP_FIXED = 0x10

_received: "weakref.WeakValueDictionary[int, ReceivedMapping]" = weakref.WeakValueDictionary()


class Mapping(mmap.mmap):
    """An arena's memory in one process, and whether any array still refers to it."""

    _lease: weakref.ref[Array] | None = None

    def lease(self) -> Array:
        """All bytes. The arena is in use until this array and every view of it are gone."""
        lease = np.frombuffer(self, np.uint8)
        self._lease = weakref.ref(lease)
        return lease

    def is_in_use(self) -> bool:
        """Whether the last lease lives on."""
        return self._lease is not None and self._lease() is not None


class ReceivedMapping(Mapping):
    """The trainer's mapping of an arena, whose descriptor it takes over.

    If the trainer forks while it holds the batch, the mapping turns into ordinary memory, which is
    copied on writing. Nobody can tell when the child is done, so the arena is never used again.
    """

    is_retired = False

    def __init__(self, descriptor: int, length: int) -> None:
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False
        _received[id(self)] = self

    def retire(self) -> None:
        """Map the same file privately, at the address that the arrays point to."""
        self.is_retired = True
        address = _address_of(np.frombuffer(self, np.uint8))
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
        arguments = ctypes.c_void_p(address), ctypes.c_size_t(len(self)), access, flags
        ctypes.CDLL(None).mmap(*arguments, self._descriptor, ctypes.c_int64(0))


class Arena:
    """The worker's side of an arena, from which it allocates one batch after another."""

    def __init__(self, needed: int) -> None:
        self.size = max(2 * needed, _LEAST_SIZE)
        self.unsent: int | None = nameless_file()
        """The file descriptor, until the trainer has it."""
        os.ftruncate(self.unsent, self.size)
        self.mapping = Mapping(self.unsent, 0)
        self.needed = 0
        """How large the arena would have to be for all that this batch has asked for."""
        self._bytes: Array | None = None
        self._address = _address_of(np.frombuffer(self.mapping, np.uint8))

    def __del__(self) -> None:
        self.close_descriptor()

    def close_descriptor(self) -> None:
        """Keep only the mapping."""
        if self.unsent is not None:
            os.close(self.unsent)
            self.unsent = None

    def start_batch(self) -> None:
        """Allocate from the start again."""
        self._bytes, self.needed = self.mapping.lease(), 0

    def end_batch(self) -> None:
        """Leave the memory to those arrays that outlive the batch, if there are any."""
        self._bytes = None

    def allocate(self, shape: Shape, dtype: np.dtype) -> Array:
        """An empty array: in the arena if there is room, else in private memory."""
        assert self._bytes is not None
        start, size = self.needed, math.prod(shape) * dtype.itemsize
        self.needed += size + -size % _ALIGNMENT
        if self.needed > self.size:
            return np.empty(shape, dtype)
        return self._bytes[start : start + size].view(dtype).reshape(shape)

    def place(self, buffer: Array) -> tuple[int, int] | None:
        """The span of some bytes, which are copied in unless they are there. None if it is full."""
        assert self._bytes is not None
        start = _address_of(buffer) - self._address
        if not 0 <= start < self.size:
            start = self.needed
            target = self.allocate(buffer.shape, buffer.dtype)
            if self.needed > self.size:
                return None
            target[:] = buffer
        return start, start + len(buffer)


def nameless_file() -> int:
    """The descriptor of a new, empty file, in memory where that is possible."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("patchmill-batch")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _retire_held_arenas() -> None:
    for reference in _received.valuerefs():
        mapping = reference()
        if mapping is not None and mapping.is_in_use() and not mapping.is_retired:
            mapping.retire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_retire_held_arenas)
