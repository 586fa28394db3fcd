"""TIFF, OME-TIFF and ImageJ files."""

import functools
import math
import struct
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from patchmill.readers.series import Series, in_millimetres, upright
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array

# Slide scanners add small pictures of the slide.
_EXTRAS = {"thumbnail", "label", "macro", "overview"}
_ALPHAS = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)


def open_tiff(path: Path, as_labels: bool) -> list[Series]:
    """Each series at its finest level. Pixels are decoded when they are asked for."""
    file = tifffile.TiffFile(path)
    _check_length(file)
    if file.is_shaped and len(file.series) > 1 and all(len(s.pages) == 1 for s in file.series):
        # Pages that were appended one by one are one stack.
        file.close()
        file = tifffile.TiffFile(path, is_shaped=False)
    found = [
        _series(file, series, number, as_labels)
        for number, series in enumerate(file.series)
        if _is_wanted(file, series)
    ]
    # Each read opens the file again, so that thousands of files need no descriptor each.
    file.close()
    return found


class _Pixels:
    """A series as an array. A region is read from the pages and tiles that hold it."""

    def __init__(self, series: Any) -> None:
        self._series, self.shape, self.dtype = series, series.shape, series.dtype
        self.chunks = ((1,) * len(self.shape) + series.keyframe.chunks)[-len(self.shape) :]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with self._series.parent.filehandle as handle:
            handle.open()
            return np.asarray(self._series.asarray(), dtype)

    def __getitem__(self, index: Any) -> Any:
        return self._regions[index]

    @functools.cached_property
    def _regions(self) -> Any:
        series, file = self._series, self._series.parent
        if series.dataoffset is not None and series.keyframe.is_memmappable:
            dtype = self.dtype.newbyteorder(file.byteorder)
            return np.memmap(file.filehandle.path, dtype, "r", series.dataoffset, self.shape)
        import zarr  # a third of a second to import

        file.filehandle.open()
        return zarr.open(series.aszarr(level=0), mode="r")


def _is_wanted(file: Any, series: Any) -> bool:
    if len(file.series) == 1:
        return True
    is_extra = series.keyframe.is_reduced or (series.name or "").lower() in _EXTRAS
    # Each file of a set lists all positions, of which it holds one.
    first = next(filter(None, series.pages), None)
    return not is_extra and first is not None and first.parent is file


def _series(file: Any, series: Any, number: int, as_labels: bool) -> Series:
    page = series.keyframe
    axes = "".join(axis if axis in "TZCYXS" else "?" for axis in series.axes)
    has_alpha = axes.endswith("S") and any(kind in _ALPHAS for kind in page.extrasamples[-1:])
    found = Series(_Pixels(series), axes, _spacing(file, page, number), has_alpha)
    # ImageJ's palettes are lookup tables for display.
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not as_labels and not file.is_imagej:
        colours = (page.colormap.T[np.asarray(found.array)] >> 8).astype(np.uint8)
        found = found._replace(array=colours, axes=axes + "S")
    return upright(found, int(page.tags.valueof("Orientation", 1)))


def _spacing(file: Any, page: Any, number: int) -> dict[str, float]:
    """Plain TIFF's resolution is that of a print, so only OME's and ImageJ's count."""
    if file.series[number].kind == "ome":
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (images[number] if isinstance(images, list) else images)["Pixels"]
        keys = {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
        sizes = {a: (pixels.get(key), pixels.get(f"{key}Unit", "um")) for a, key in keys.items()}
        return in_millimetres(sizes)
    if file.is_imagej and all(page.resolution):
        about, (across, down) = file.imagej_metadata, page.resolution
        unit = about.get("unit")
        sizes = {
            "Z": (about.get("spacing", 1), about.get("zunit", unit)),
            "Y": (1 / down, about.get("yunit", unit)),
            "X": (1 / across, unit),
        }
        return in_millimetres(sizes)
    return {}


def _check_length(file: Any) -> None:
    """tifffile gives the pages of a cut file that it finds, and zeros for what they lack."""
    handle, pages, layout = file.filehandle, file.pages, file.tiff
    is_whole = len(pages) > 0
    if is_whole:
        handle.seek(pages.next_page_offset)
        link = handle.read(layout.offsetsize)
        is_whole = (
            len(link) == layout.offsetsize and not struct.unpack(layout.offsetformat, link)[0]
        )
    if is_whole:
        ends = np.add(pages[-1].dataoffsets, pages[-1].databytecounts)
        is_whole = ends.max(initial=0) <= handle.size
    if is_whole and file.is_imagej:
        # Beyond 4 GB, ImageJ describes only the first page.
        series = file.series[0]
        planes = math.prod(
            n for n, a in zip(series.shape, series.axes, strict=True) if a not in "YXS"
        )
        is_whole = planes >= file.imagej_metadata.get("images", 1) or "S" in series.axes
    if not is_whole:
        file.close()
        raise InputError("it is cut short: copy or export it again")
