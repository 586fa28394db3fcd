"""Picture, NumPy, Zarr and HDF5 files as volumes `(c, [z,] y, x)`."""

import functools
import itertools
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchmill.readers.arrays import ArrayVolume
from patchmill.readers.pictures import PICTURES, decode
from patchmill.utils.errors import InputError, import_extra, some
from patchmill.utils.volume import Volume

STACKS = (".npy", ".h5", ".hdf5", ".hdf", ".zarr")
MEMORY_BUDGET = 2**31


class File(NamedTuple):
    """An array on disk: its file, its key within that, and its axes if the user gave them."""

    path: Path
    key: str | None = None
    axes: str | None = None
    as_labels: bool = False

    def __str__(self) -> str:
        return str(self.path)

    def is_chunked(self) -> bool:
        """Whether the file can be read in parts, and so is never loaded whole."""
        return self.path.suffix.lower() not in (*PICTURES, ".npy")

    def open(self) -> tuple[Any, str]:
        """Something to index like an array, and the axes that the file names."""
        suffix = self.path.suffix.lower()
        if suffix in PICTURES:
            return decode(self.path, self.as_labels)
        if suffix == ".npy":
            array = np.load(self.path, mmap_mode="r")
            return array, "?" * array.ndim
        if suffix == ".zarr":
            root = import_extra("zarr", "microscopy").open(self.path, mode="r")
        else:
            root = import_extra("h5py", "microscopy").File(self.path, "r", locking=False)
        array = _member(root, self.key)
        return array, "TZCYX" if array.ndim == 5 else "?" * array.ndim


class StackReader:
    """Opens files as samples of `dim` axes, and keeps up to `budget` bytes of them."""

    def __init__(self, dim: int, budget: int = MEMORY_BUDGET) -> None:
        self.axes = "zyx"[-dim:]
        self._room, self._lock = budget, threading.Lock()

    def samples(self, file: File) -> dict[str, Volume]:
        """Each time point, and in 2D each slice, by a place such as " t=0 z=3", or "" if alone."""
        reopen = functools.partial(_array, file, file.path.stat().st_mtime_ns)
        array, named = file.open()
        axes = (file.axes or _settle(named, array.shape, self.axes.upper())).lower()
        if sorted(axes) != sorted({*axes, *self.axes}) or len(axes) != array.ndim:
            raise InputError(
                f"it has shape {array.shape}, which does not fit the axes {axes.upper()} with "
                f"dim={len(self.axes)}"
            )
        across = [axis for axis in "tz" if axis in axes and axis not in self.axes]
        is_kept = not file.is_chunked() and self._reserve(array.nbytes)
        samples = {}
        for indices in itertools.product(*(range(array.shape[axes.index(a)]) for a in across)):
            fixed = dict(zip(across, indices, strict=True))
            volume: Volume = ArrayVolume(array, axes, self.axes, fixed, None if is_kept else reopen)
            if is_kept:
                # Kernels are fastest on contiguous planes, so colours are parted once and for all.
                volume = Volume(np.array(volume.to_array(), order="C"))
            samples["".join(f" {axis}={index}" for axis, index in fixed.items())] = volume
        return samples

    def _reserve(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._room
            if fits:
                self._room -= size
        return fits


def _settle(named: str, shape: tuple[int, ...], spatial: str) -> str:
    """Axes that a file leaves open are clear only if all of them are needed for space."""
    missing = [axis for axis in spatial if axis not in named]
    if named.count("?") not in (0, len(missing)):
        raise InputError(
            f"the axes of its shape {shape} are ambiguous: set axes or mask_axes, such as 'ZYXC'"
        )
    letters = iter(missing)
    return "".join(next(letters) if axis == "?" else axis for axis in named)


def _member(node: Any, key: str | None) -> Any:
    if hasattr(node, "shape"):
        return node
    names = list(node.keys())
    if key is None and len(names) == 1:
        return _member(node[names[0]], None)
    if key is None or key not in node:
        raise InputError(f"it holds {some(names)}: name one as image_key or mask_key")
    return _member(node[key], None)


def _array(file: File, version: int) -> Any:
    return _opened(file, version, os.getpid())


@functools.lru_cache(16)
def _opened(file: File, version: int, process: int) -> Any:
    """Handles are not shared between processes, and decoded files are kept for a little while."""
    return file.open()[0]
