"""Anything that is indexed like an array, in any axis order, as a volume."""

import math
import mmap
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from patchmill.utils.errors import InputError
from patchmill.utils.regions import Region
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume


class ArrayVolume(Volume):
    """A NumPy, Zarr or HDF5 array, or part of one, that is read by region.

    Parameters
    ----------
    array
        Anything with a `shape` and a `dtype` that can be sliced.
    axes
        A letter for each of the array's axes, with "c" for channels, and "s" for the colours
        of each channel.
    spatial
        The axes that the volume has, in its order.
    fixed
        The index along each of the other axes.
    reopen
        Gives the array for each read, which is then not kept. It may open a file in each process.
    """

    def __init__(
        self,
        array: Any,
        axes: str,
        spatial: str,
        fixed: Mapping[str, int] = {},
        reopen: Callable[[], Any] | None = None,
    ) -> None:
        if np.dtype(array.dtype).kind not in "biuf":
            raise InputError(f"it holds {array.dtype}, not numbers")
        self._source = reopen or _Held(array)
        self._axes, self._spatial, self._fixed = axes, spatial, dict(fixed)
        self.shape = tuple(array.shape[axes.index(axis)] for axis in spatial)
        self.channel_count = math.prod(array.shape[axes.index(a)] for a in "cs" if a in axes)
        self.dtype = self._stored_dtype = np.dtype(array.dtype).newbyteorder("=")
        if chunks := getattr(array, "chunks", None):
            self.chunks = tuple(int(np.max(chunks[axes.index(axis)])) for axis in spatial)

    def read(self, region: Region) -> Array:
        index = {**self._fixed, **dict(zip(self._spatial, region, strict=True))}
        part = self._source()[tuple(index.get(axis, slice(None)) for axis in self._axes)]
        values = np.asarray(part, self._stored_dtype)
        stored = [axis for axis in self._axes if axis not in self._fixed]
        values = values.transpose([stored.index(a) for a in "cs" + self._spatial if a in stored])
        return values.reshape(self.channel_count, *values.shape[-len(region) :])


class _Held:
    """An array. A memory map goes to workers by its name, and not as a copy."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __call__(self) -> Any:
        return self._array

    def __reduce__(self) -> tuple[Any, ...]:
        array = self._array
        owner = array
        while isinstance(owner, np.ndarray) and not isinstance(owner.base, mmap.mmap):
            owner = owner.base
        if not isinstance(owner, np.memmap) or owner.filename is None or owner.mode == "c":
            return _Held, (array,)
        start = owner.offset + array.ctypes.data - owner.ctypes.data
        return partial(_mapped, owner.filename, start), (array.shape, array.dtype, array.strides)


def _mapped(path: str, start: int, shape: Any, dtype: np.dtype, strides: Any) -> _Held:
    return _Held(np.ndarray(shape, dtype, np.memmap(path, mode="r"), start, strides))
