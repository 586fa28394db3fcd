"""Image files of any axis order as volumes `(c, [z,] y, x)` that are read by region."""

import functools
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchmill.datasets.pictures.files import PICTURES, decode
from patchmill.utils.errors import InputError, import_extra, some
from patchmill.utils.regions import Region
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume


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
        if self.path.suffix.lower() in PICTURES:
            return decode(self.path, self.as_labels)
        if not self.is_chunked():
            array = np.load(self.path, mmap_mode="r")
        elif self.path.suffix.lower() == ".zarr":
            array = _member(import_extra("zarr", "microscopy").open(self.path, mode="r"), self.key)
        else:
            array = _member(
                import_extra("h5py", "microscopy").File(self.path, "r", locking=False), self.key
            )
        return array, "TZCYX" if array.ndim == 5 and self.is_chunked() else "?" * array.ndim


class Stack(Volume):
    """One sample of a file: a time point and, for 2D, one slice."""

    def __init__(
        self, file: File, array: Any, axes: str, fixed: dict[str, int], keep: bool
    ) -> None:
        self.file, self.fixed, self._axes = file, fixed, axes
        self._kept, self._version = array if keep else None, file.path.stat().st_mtime_ns
        sizes = dict(zip(axes, array.shape, strict=True))
        self._order = [axis for axis in "CZYX" if axis in axes and axis not in fixed]
        self.shape = tuple(sizes[axis] for axis in self._order if axis != "C")
        self.channel_count, self.coding = sizes.get("C", 1), None
        self.dtype = np.dtype(array.dtype)

    def read(self, region: Region) -> Array:
        array = _opened(self.file, self._version, os.getpid()) if self._kept is None else self._kept
        index = {
            "C": slice(None),
            **self.fixed,
            **dict(zip("ZYX"[-len(region) :], region, strict=True)),
        }
        values = np.asarray(array[tuple(index[axis] for axis in self._axes)])
        stored = [axis for axis in self._axes if axis not in self.fixed]
        values = values.transpose([stored.index(axis) for axis in self._order])
        return values if "C" in stored else values[None]


def open_stacks(file: File, dim: int, room: int) -> tuple[list[Stack], int]:
    """Each sample in a file, and the bytes that keeping it takes, if it fits into `room`."""
    array, named = file.open()
    axes = file.axes or _settle(named, array.shape, dim)
    if sorted(axes) != sorted({*axes} | {*"ZYX"[-dim:]}) or len(axes) != array.ndim:
        raise InputError(
            f"it has shape {array.shape}, which does not fit the axes {axes} with dim={dim}"
        )
    if np.dtype(array.dtype).kind not in "biuf":
        raise InputError(f"it holds {array.dtype}, not numbers")
    keep = not file.is_chunked() and array.nbytes <= room
    if keep:
        # Kernels are fastest on planes that are contiguous, so colours are parted once and for all.
        order = sorted(axes, key="TCZYX".index)
        array = np.array(array.transpose([axes.index(a) for a in order]), order="C")
        axes = "".join(order)
    across = [axis for axis in ("T" if dim == 3 else "TZ") if axis in axes]
    places = itertools.product(*(range(array.shape[axes.index(axis)]) for axis in across))
    stacks = [
        Stack(file, array, axes, dict(zip(across, place, strict=True)), keep) for place in places
    ]
    return stacks, array.nbytes if keep else 0


def _settle(named: str, shape: tuple[int, ...], dim: int) -> str:
    """Axes that a file leaves open are clear only if all of them are needed for space."""
    missing = [axis for axis in "ZYX"[-dim:] if axis not in named]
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


@functools.lru_cache(16)
def _opened(file: File, version: int, process: int) -> Any:
    """Handles are not shared between processes, and decoded files are kept for a little while."""
    return file.open()[0]
