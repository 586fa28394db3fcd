"""TIFF, OME-TIFF and ImageJ files."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from patchmill.readers.series import Series, in_millimetres, inverted, upright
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
    spacings = _spacings(file)
    found = [
        _series(file, series, spacings[number], as_labels)
        for number, series in enumerate(file.series)
        if _is_wanted(file, series)
    ]
    # Each read opens the file again, so that thousands of files need no descriptor each.
    file.close()
    return found


class _Pixels:
    """A series as an array. A region is read from the pages and tiles that hold it."""

    def __init__(self, series: Any, is_inverted: bool) -> None:
        self._series, self._is_inverted = series, is_inverted
        self.shape, self.dtype = series.shape, series.dtype
        self.chunks = ((1,) * len(self.shape) + series.keyframe.chunks)[-len(self.shape) :]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with self._series.parent.filehandle as handle:
            handle.open()
            return np.asarray(self._shown(self._series.asarray()), dtype)

    def __getitem__(self, index: Any) -> Any:
        return self._shown(self._regions[index])

    def _shown(self, stored: Array) -> Array:
        if not self._is_inverted:
            return stored
        return inverted(np.asarray(stored), self._series.keyframe.bitspersample)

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


def _series(file: Any, series: Any, spacing: dict[str, float], as_labels: bool) -> Series:
    page = series.keyframe
    axes = "".join(axis if axis in "TZCYXS" else "?" for axis in series.axes)
    has_alpha = axes.endswith("S") and any(kind in _ALPHAS for kind in page.extrasamples[-1:])
    array: Any = _Pixels(series, is_inverted=False)
    # ImageJ's palettes and its white zero are lookup tables for display.
    if not file.is_imagej:
        if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not as_labels:
            array = (page.colormap.T[np.asarray(array)] >> 8).astype(np.uint8)
            axes += "S"
        elif _is_inverted(page, as_labels):
            array = _inverted_series(series)
    found = Series(array, axes, spacing, has_alpha)
    return upright(found, int(page.tags.valueof("Orientation", 1)))


def _is_inverted(page: Any, as_labels: bool) -> bool:
    """Whether 0 is white, and the file means that rather than the numbers that it stores."""
    if page.tags.valueof("PhotometricInterpretation") != tifffile.PHOTOMETRIC.MINISWHITE:
        return False
    if page.bitspersample == 1:
        # tifffile gives this tag to any Boolean array, and stores true as 1 all the same.
        return not page.software.startswith("tifffile")
    # Labels are numbers, as a palette's indices are, and floats have no highest value.
    return not as_labels and page.dtype.kind in "iu"


def _inverted_series(series: Any) -> Any:
    if "S" not in series.axes:
        return _Pixels(series, is_inverted=True)
    # The tag is about the first sample alone, and not about alpha.
    values = np.array(_Pixels(series, is_inverted=False))
    grey = np.moveaxis(values, series.axes.index("S"), 0)[0]
    grey[...] = inverted(grey, series.keyframe.bitspersample)
    return values


def _spacings(file: Any) -> list[dict[str, float]]:
    """Of each series. Plain TIFF's resolution is that of a print, so it does not count."""
    if file.series[0].kind == "ome":
        images = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        return list(map(_ome_spacing, images if isinstance(images, list) else [images]))
    spacing = _imagej_spacing(file) if file.is_imagej else {}
    return [spacing] * len(file.series)


def _ome_spacing(image: Any) -> dict[str, float]:
    pixels, sizes = image["Pixels"], {}
    for axis in "ZYX":
        key = f"PhysicalSize{axis}"
        sizes[axis] = pixels.get(key), pixels.get(f"{key}Unit", "um")
    return in_millimetres(sizes)


def _imagej_spacing(file: Any) -> dict[str, float]:
    across, down = file.pages.first.resolution
    if not (across and down):
        return {}
    about = file.imagej_metadata
    unit = about.get("unit")
    sizes = {
        "Z": (about.get("spacing", 1), about.get("zunit", unit)),
        "Y": (1 / down, about.get("yunit", unit)),
        "X": (1 / across, unit),
    }
    return in_millimetres(sizes)


def _check_length(file: Any) -> None:
    """tifffile gives the pages of a cut file that it finds, and zeros for what they lack."""
    if not (_has_all_pages(file) and _has_all_imagej_planes(file)):
        file.close()
        raise InputError("it is cut short: copy or export it again")


def _has_all_pages(file: Any) -> bool:
    """Whether the last page that was found links to no other, and its pixels are there."""
    handle, pages = file.filehandle, file.pages
    if not len(pages):
        return False
    handle.seek(pages.next_page_offset)
    no_link = bytes(file.tiff.offsetsize)
    if handle.read(len(no_link)) != no_link:
        return False
    ends = np.add(pages[-1].dataoffsets, pages[-1].databytecounts)
    return bool(ends.max(initial=0) <= handle.size)


def _has_all_imagej_planes(file: Any) -> bool:
    """Beyond 4 GB, ImageJ describes only the first page."""
    if not file.is_imagej or "S" in file.series[0].axes:
        return True
    planes = math.prod(file.series[0].shape[:-2])
    return bool(planes >= file.imagej_metadata.get("images", 1))
