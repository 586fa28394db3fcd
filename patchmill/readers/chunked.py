"""Zarr, OME-Zarr and HDF5 files."""

import itertools
import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from patchmill.readers.series import Series, in_millimetres
from patchmill.utils.errors import InputError, import_extra, shortlist
from patchmill.utils.names import natural_order

_LETTERS = {"time": "T", "channel": "C", "channels": "C"} | {a.lower(): a for a in "TZCYX"}


class SeveralArraysError(InputError):
    """A key is needed to choose among the members of a group."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return f"it holds {shortlist(self.names)}: name the path of one as image_key or mask_key"


def open_chunked(path: Path, key: str | None) -> list[Series]:
    """The array under a key, the only one, or each OME-Zarr image at its finest level."""
    if path.suffix.lower() == ".zarr":
        import zarr  # a third of a second to import

        node = zarr.open(path, mode="r")
    else:
        node = import_extra("h5py", "microscopy").File(path, "r", locking=False)
    parts = [] if key is None or _is_array(node) else key.strip("/").split("/")
    for depth, part in enumerate(parts):
        if _is_array(node) or part not in node:
            raise _no_such_array(node)
        if (level := _level(node, "/".join(parts[depth:]))) is not None:
            return [level._replace(array=_Chunks(level.array, path))]
        node = node[part]
    return [series._replace(array=_Chunks(series.array, path)) for series in _all_series(node)]


class _Chunks:
    """An array whose damaged chunks are named when they are read."""

    def __init__(self, array: Any, path: Path) -> None:
        self._array, self._path = array, path
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        codecs = getattr(array, "compressors", ())
        self._is_blosc = "blosc" in repr(codecs[-1:]).lower() and not array.shards

    def __getitem__(self, index: tuple[int | slice, ...]) -> Any:
        try:
            if self._is_blosc:
                self._check_lengths(index)
            return self._array[index]
        except (EOFError, OSError, RuntimeError, ValueError, zlib.error) as error:
            raise InputError(
                f"{self._path} has a damaged or cut chunk ({error}): copy it again"
            ) from None

    def _check_lengths(self, index: tuple[int | slice, ...]) -> None:
        """Blosc would read beyond the end of a cut chunk, and give whatever lies there."""
        spans = []
        for part, size, side in zip(index, self.shape, self.chunks, strict=True):
            span = part if isinstance(part, slice) else slice(part, part + 1)
            start, stop, _ = span.indices(size)
            spans.append(range(start // side, (stop - 1) // side + 1))
        for place in itertools.product(*spans):
            path = self._path / self._array.path / self._array.metadata.encode_chunk_key(place)
            # A chunk that holds only the fill value has no file.
            with suppress(FileNotFoundError), path.open("rb") as file:
                declared = int.from_bytes(file.read(16)[12:], "little")
                if not 16 <= declared <= file.seek(0, os.SEEK_END):
                    raise EOFError(f"{path.name} is shorter than its header says")


def _all_series(node: Any) -> list[Series]:
    if _is_array(node):
        return [_plain(node)]
    if (finest := _level(node)) is not None:
        return [finest]
    about = _ome(node)
    if "plate" in about:
        members = [well["path"] for well in about["plate"]["wells"]]
    elif "well" in about:
        members = [image["path"] for image in about["well"]["images"]]
    elif "bioformats2raw.layout" in about:
        members = sorted(filter(str.isdecimal, node.keys()), key=natural_order)
    elif len(members := list(node.keys())) != 1:
        raise _no_such_array(node)
    return [series for name in members for series in _all_series(node[name])]


def _level(group: Any, path: str | None = None) -> Series | None:
    """A level of an OME-Zarr image, if the group is one. They are listed from the finest on."""
    for pyramid in _ome(group).get("multiscales", [])[:1]:
        for level in pyramid["datasets"]:
            if path in (None, level["path"]):
                return _described(group[level["path"]], pyramid, level)
    return None


def _described(array: Any, pyramid: Any, level: Any) -> Series:
    # Before version 0.4 the axes are mere names, and before 0.3 they are always these five.
    axes = [{"name": a} if isinstance(a, str) else a for a in pyramid.get("axes", "tczyx")]
    letters = _letters(a["type"] if a.get("type") in _LETTERS else a["name"] for a in axes)
    scale = np.ones(len(axes))
    for owner in (level, pyramid):
        for step in owner.get("coordinateTransformations", []):
            scale *= step.get("scale", 1)
    sizes = {letters[n]: (scale[n], axis.get("unit")) for n, axis in enumerate(axes)}
    return Series(array, letters, in_millimetres(sizes))


def _plain(array: Any) -> Series:
    """An array with the names that Zarr, xarray, HDF5 or ilastik give its axes."""
    about = array.attrs
    if "axistags" in about:
        names = [axis["key"] for axis in json.loads(about["axistags"])["axes"]]
    elif hasattr(array, "metadata"):
        names = getattr(array.metadata, "dimension_names", None) or about.get("_ARRAY_DIMENSIONS")
    else:
        names = [dimension.label for dimension in array.dims]
    # ImageJ's HDF5 plugin and PlantSeg write this.
    sizes = np.ravel(about.get("element_size_um", []))[::-1]
    spacing = in_millimetres({axis: (size, "um") for axis, size in zip("XYZ", sizes, strict=False)})
    return Series(array, _letters(names or [None] * array.ndim), spacing)


def _letters(names: Iterable[object]) -> str:
    return "".join(_LETTERS.get(str(name).lower(), "?") for name in names)


def _ome(group: Any) -> dict[str, Any]:
    """From version 0.5 on, the metadata lie under one key. HDF5 files have none."""
    about = dict(group.attrs) if hasattr(group, "metadata") else {}
    return dict(about.get("ome", about))


def _is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def _no_such_array(node: Any) -> InputError:
    if _is_array(node):
        return InputError("image_key or mask_key leads through an array: shorten it")
    return SeveralArraysError(list(node.keys()))
