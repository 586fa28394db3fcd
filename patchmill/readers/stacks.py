"""Picture, TIFF, NumPy, Zarr and HDF5 files as volumes `(c, [z,] y, x)`."""

import functools
import itertools
import math
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchmill.readers.arrays import ArrayVolume
from patchmill.readers.chunked import open_chunked
from patchmill.readers.file_axes import FileAxes
from patchmill.readers.pictures import PICTURES, open_picture
from patchmill.readers.series import Series
from patchmill.readers.tiff import open_tiff
from patchmill.utils.errors import InputError
from patchmill.utils.normalisation import full_scale
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

STACKS = (".npy", ".h5", ".hdf5", ".hdf", ".zarr")
MEMORY_BUDGET = 2**31

_SAMPLE_AXES = "tz"


class File(NamedTuple):
    """An array on disk, and what the user has said about it."""

    path: Path
    key: str | None = None
    axes: str | None = None
    as_labels: bool = False
    drops_alpha: bool = True
    """Otherwise an image's alpha is a channel, unless all of it is opaque."""

    def __str__(self) -> str:
        return str(self.path)

    def is_chunked(self) -> bool:
        """Whether the file is made to be read in parts, and so is never loaded whole."""
        return self.path.suffix.lower() not in (*PICTURES, ".npy")

    def open(self) -> list[Series]:
        """The images in the file."""
        suffix = self.path.suffix.lower()
        if suffix == ".npy":
            return [_open_numpy(self.path)]
        if suffix in (".tif", ".tiff"):
            found = open_tiff(self.path, self.as_labels)
        elif suffix in PICTURES:
            found = [open_picture(self.path, self.as_labels)]
        else:
            found = open_chunked(self.path, self.key)
        return [self._resolve_alpha(series) for series in found]

    def _resolve_alpha(self, series: Series) -> Series:
        if not series.has_alpha:
            return series
        values = np.asarray(series.array)
        colours, alpha = values[..., :-1], values[..., -1:]
        if self.as_labels:
            values = _labels_with_alpha(colours, alpha)
        elif self.drops_alpha or (alpha == full_scale(alpha.dtype)).all():
            values = colours
        return series._replace(array=values, has_alpha=False)


class Sample(NamedTuple):
    """A 2D or 3D part of a file, and the size of its voxels in millimetres if the file says."""

    volume: Volume
    spacing: tuple[float, ...] | None
    file_axes: FileAxes


class StackReader:
    """Opens files as samples of `dim` axes, and keeps up to `budget` bytes of them."""

    def __init__(self, dim: int, budget: int = MEMORY_BUDGET) -> None:
        self.axes = "zyx"[-dim:]
        self._room, self._lock = budget, threading.Lock()

    def samples(self, file: File, image: FileAxes | None = None) -> dict[str, Sample]:
        """Each series and time point, and in 2D each slice, by a place such as " t=0 z=3".

        A mask or a target takes the axes that it leaves open from those of its `image`.
        """
        version = file.path.stat().st_mtime_ns
        found = file.open()
        samples = {}
        for number, series in enumerate(found):
            reopen = functools.partial(_array, file, version, number)
            prefix = f" s={number}" if len(found) > 1 else ""
            given = file.axes
            if given is None and image is not None:
                given = image.of_partner(series.axes)
            for place, sample in self._samples_of(file, series, given, reopen).items():
                samples[prefix + place] = sample
        return samples

    def _samples_of(
        self, file: File, series: Series, given: str | None, reopen: Any
    ) -> dict[str, Sample]:
        array, axes = series.array, resolve_axes(series, given, self.axes)
        size = math.prod(array.shape) * np.dtype(array.dtype).itemsize
        if is_kept := not file.is_chunked() and self._reserve(size):
            array, reopen = np.asarray(array), None
        spacing = None
        if all(axis.upper() in series.spacing for axis in self.axes):
            spacing = tuple(series.spacing[axis.upper()] for axis in self.axes)
        others = sorted({*axes} - {*self.axes, "c", "s"})
        samples = {}
        for indices in itertools.product(*(range(array.shape[axes.index(a)]) for a in others)):
            fixed = dict(zip(others, indices, strict=True))
            volume: Volume = ArrayVolume(array, axes, self.axes, fixed, reopen)
            if is_kept:
                # Kernels are fastest on contiguous planes, so colours are split once and for all.
                volume = Volume(np.array(volume.to_array(), order="C"))
            place = "".join(f" {axis}={fixed[axis]}" for axis in _SAMPLE_AXES if axis in fixed)
            samples[place] = Sample(volume, spacing, FileAxes(series.axes, given, axes))
        return samples

    def _reserve(self, size: int) -> bool:
        with self._lock:
            fits = size <= self._room
            if fits:
                self._room -= size
        return fits


def resolve_axes(series: Series, given: str | None, spatial: str) -> str:
    """A small letter for each axis. Unnamed ones of length 1 that space does not need get digits.

    Axes that a file leaves open are clear only if all the longer ones are needed for space.
    """
    shape = series.array.shape
    named = (given or series.axes).lower()
    if named == "syx" and len(spatial) == 3:
        # tifffile saves a stack of three or four planes as colours.
        named = "?yx"
    missing = [axis for axis in spatial if axis not in named]
    letters = list(named)
    for position, (axis, size) in enumerate(zip(named, shape, strict=False)):
        if axis == "?" and size == 1 and letters.count("?") > len(missing):
            letters[position] = str(position)
    if letters.count("?") > len(missing):
        raise InputError(
            f"the axes of its shape {shape} are ambiguous: set axes or mask_axes, such as 'ZYXC'"
        )
    axes = "".join(missing.pop(0) if axis == "?" else axis for axis in letters)
    if missing or len({*axes}) < len(axes) or len(axes) != len(shape):
        raise InputError(
            f"it has shape {shape}, which does not fit the axes {named.upper()} with "
            f"dim={len(spatial)}: correct dim, axes or mask_axes"
        )
    return axes


def read_picture(path: Path, as_labels: bool = False) -> Array:
    """The one flat picture in a file, as contiguous (c, y, x)."""
    samples = list(StackReader(2).samples(File(Path(path), as_labels=as_labels)).values())
    if len(samples) != 1:
        raise InputError(f"it holds {len(samples)} pictures, not one")
    return samples[0].volume.to_array()


def _open_numpy(path: Path) -> Series:
    with path.open("rb") as file:
        is_pickle = b"'|O'" in file.read(128)
    if is_pickle and path.name.endswith("_seg.npy"):
        raise InputError(
            "it is a pickle of Cellpose's, which could run code: export the masks with Cellpose's "
            "--save_tif or --save_png"
        )
    array = np.load(path, mmap_mode="r")
    return Series(array, "?" * array.ndim)


def _labels_with_alpha(colours: Array, alpha: Array) -> Array:
    """What is transparent is background. If all else is black, the mask lies in alpha."""
    if alpha.min() == alpha.max():
        return colours
    visible = colours * (alpha > 0)
    if not visible.any():
        return alpha
    if alpha.min() == 0 and ((alpha > 0) & ~visible.any(axis=-1, keepdims=True)).any():
        raise InputError(
            "it has black as well as transparent pixels, and either may be the background: save "
            "it without transparency"
        )
    return visible


def _array(file: File, version: int, number: int) -> Any:
    return _opened(file, version, os.getpid())[number].array


@functools.lru_cache(16)
def _opened(file: File, version: int, process: int) -> list[Series]:
    """Handles are not shared between processes, and decoded files are kept for a little while."""
    return file.open()
