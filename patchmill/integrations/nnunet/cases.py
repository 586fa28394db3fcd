"""Read the cases of nnU-Net's preprocessed folder by region, and never write there."""

import functools
import mmap
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import blosc2
import numpy as np
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2, nnUNetDatasetNumpy

from patchmill.engine.cpu.padding import copy_region
from patchmill.integrations.nnunet.locations import class_locations
from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic
from patchmill.utils.regions import Region, overlap, whole
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_MOST_OPEN_FILES = 256


class Case(NamedTuple):
    """A preprocessed scan."""

    image: Volume
    labels: Sequence[Volume]
    """The annotation, and in a cascade the prediction of the previous stage."""
    class_locations: Any


class Cases:
    """Opens what one of nnU-Net's datasets holds.

    An `.npz` file cannot be read by region. Unless nnU-Net has unpacked it, it is unpacked into
    `scratch` when it is first needed.
    """

    def __init__(self, dataset: Any, scratch: Path) -> None:
        self.dataset, self.scratch = dataset, scratch

    def open(self, key: str) -> Case:
        """A case, of which no voxel has been read yet."""
        load_case = type(self.dataset).load_case
        if load_case not in (nnUNetDatasetBlosc2.load_case, nnUNetDatasetNumpy.load_case):
            image, *labels, properties = self.dataset.load_case(key)
            volumes = [_Sliced(array) for array in labels if array is not None]
            return Case(_Sliced(image), volumes, properties["class_locations"])

        folder = Path(self.dataset.source_folder)
        labels = [self._volume(folder, key, "seg", "_seg")]
        if previous_stage := self.dataset.folder_with_segs_from_previous_stage:
            labels.append(self._volume(Path(previous_stage), key, "seg"))
        locations = class_locations(folder / f"{key}.pkl")
        return Case(self._volume(folder, key, "data"), labels, locations)

    def _volume(self, folder: Path, key: str, member: str, suffix: str = "") -> Volume:
        if isinstance(self.dataset, nnUNetDatasetBlosc2):
            return _open(folder / f"{key}{suffix}.b2nd")
        # An interrupted training can leave a file cut short.
        with suppress(FileNotFoundError, InputError):
            return _open(folder / f"{key}{suffix}.npy")
        return _open(self._unpacked(folder / f"{key}.npz", member))

    def _unpacked(self, archive: Path, member: str) -> Path:
        stat = archive.stat()
        name = f"{archive.stem}.{member}.{stat.st_size}-{stat.st_mtime_ns}.npy"
        path = self.scratch / archive.parent.name / name
        if path.exists():
            return path
        try:
            with (
                zipfile.ZipFile(archive) as packed,
                atomic(path) as partial,
                partial.open("wb") as unpacked,
            ):
                shutil.copyfileobj(packed.open(f"{member}.npy"), unpacked)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise _damaged(archive, error) from None
        return path


def _open(path: Path) -> Volume:
    return _open_version(path, path.stat().st_mtime_ns)


@functools.lru_cache(_MOST_OPEN_FILES)
def _open_version(path: Path, modified: int) -> Volume:
    try:
        if path.suffix == ".npy":
            array = np.asarray(np.load(path, "r"))
            return Volume(array.reshape(-1, *array.shape[-3:]))
        # blosc2 maps files only where the system has POSIX's way to.
        mapping = {"mmap_mode": "r"} if hasattr(mmap, "MAP_SHARED") else {}
        return _Sliced(blosc2.open(str(path), mode="r", dparams={"nthreads": 1}, **mapping))
    except (EOFError, RuntimeError, ValueError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is damaged ({error}): run nnUNetv2_preprocess again")


class _Sliced(Volume):
    """Anything that can be indexed as `(c, z, y, x)`, or as `(z, y, x)` for one channel."""

    def __init__(self, array: Any) -> None:
        self._source, self.dtype = array, np.dtype(array.dtype)
        self.shape = tuple(array.shape[-3:])
        self.channel_count = array.shape[0] if len(array.shape) == 4 else 1

    def read(self, region: Region) -> Array:
        values = np.asarray(self._source[..., *region])
        return values if values.ndim == 4 else values[None]


class Crop(Volume):
    """A box of some volumes, whose channels it joins. Beyond their edges it holds `fill`."""

    def __init__(
        self, volumes: Sequence[Volume], corner: Shape, shape: Shape, fill: int, dtype: type
    ) -> None:
        self._volumes, self._corner, self._fill = volumes, corner, fill
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.channel_count = sum(volume.channel_count for volume in volumes)

    def read(self, region: Region) -> Array:
        shifts = zip(region, self._corner, strict=True)
        region = tuple(slice(part.start + shift, part.stop + shift) for part, shift in shifts)
        first, *others = self._volumes
        if not others and overlap(region, whole(first.shape)) == region:
            return first.read(region).astype(self.dtype, copy=False)
        sides = [part.stop - part.start for part in region]
        values, channel = np.empty((self.channel_count, *sides), self.dtype), 0
        for volume in self._volumes:
            own = values[channel : channel + volume.channel_count]
            copy_region(volume, region, "constant", self._fill, own)
            channel += volume.channel_count
        return values
