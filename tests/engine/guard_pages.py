"""Run kernels on arrays that border on unreadable pages, so that a stray access is a crash."""

import ctypes
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

from patchmill.engine.kernels.jit import kernel

_PROT_NONE = 0
_GUARD = 256 * mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Fence:
    """A copy of an allocation that starts right after a guard, or ends right before one."""

    def __init__(self, start, stop, at_end):
        self.start = start
        self.size = stop - start
        room = -(-self.size // mmap.PAGESIZE) * mmap.PAGESIZE
        self.memory = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD), np.uint8)
        for guard in (0, _GUARD + room):
            assert _mprotect(self.memory.ctypes.data + guard, _GUARD, _PROT_NONE) == 0
        self.offset = _GUARD + room - self.size if at_end else _GUARD
        ctypes.memmove(self.memory.ctypes.data + self.offset, start, self.size)

    def view(self, array):
        offset = self.offset + array.ctypes.data - self.start
        return np.ndarray(array.shape, array.dtype, self.memory, offset, array.strides)


def _owner(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


@contextmanager
def guarded_kernels(at_end):
    """Fence in the arguments of every kernel. Yields the set of the kernels that have run."""
    plain_call, called = kernel.__call__, set()

    def call(self, *arguments):
        fences, moved = {}, []

        def fenced(value):
            if type(value) is tuple:
                return tuple(map(fenced, value))
            if not isinstance(value, np.ndarray) or not value.size:
                return value
            bounds = byte_bounds(_owner(value))
            if bounds not in fences:
                fences[bounds] = Fence(*bounds, at_end)
            moved.append((value, fences[bounds].view(value)))
            return moved[-1][1]

        called.add(self)
        result = plain_call(self, *fenced(arguments))
        for original, copy in moved:
            if original.flags.writeable:
                original[...] = copy
        return result

    with mock.patch.object(kernel, "__call__", call):
        yield called
