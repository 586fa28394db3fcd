"""Decode pictures."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import tifffile
from PIL import Image

from patchmill.utils.errors import InputError
from patchmill.utils.types import Array

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_MODES = {"1": "L", "LA": "L", "P": "RGB", "PA": "RGB", "RGBA": "RGB", "CMYK": "RGB"}


def decode(path: Path, as_labels: bool = False) -> tuple[Array, str]:
    """A picture's values and its axes, such as "YXC". Alpha is dropped.

    A palette gives colours, or `as_labels` its indices. "?" marks an axis that a TIFF leaves open.
    """
    if path.suffix.lower() in (".tif", ".tiff"):
        return _decode_tiff(path, as_labels)
    with Image.open(path) as picture:
        # Pillow would cut 16-bit colour down to 8 bits.
        if picture.format == "PNG" and picture.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B"):
            values = sitk.GetArrayFromImage(sitk.ReadImage(str(path)))
            return values[..., : 3 if values.shape[2] > 2 else 1], "YXC"
        mode = (
            picture.mode
            if as_labels and picture.mode == "P"
            else _MODES.get(picture.mode, picture.mode)
        )
        values = np.array(picture if mode == picture.mode else picture.convert(mode))
    return values, "YXC"[: values.ndim]


def read_picture(path: Path, as_labels: bool = False) -> Array:
    """A flat picture as contiguous (c, y, x), with one channel or three."""
    values, axes = decode(path, as_labels)
    planes = {"YX": values[None], "CYX": values, "YXC": np.moveaxis(values, -1, 0)}.get(axes)
    if planes is None or len(planes) not in (1, 3):
        raise InputError(f"it has shape {values.shape}, but must be a grey or colour picture")
    return np.ascontiguousarray(planes, values.dtype.newbyteorder("="))


def _decode_tiff(path: Path, as_labels: bool) -> tuple[Array, str]:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        values, axes, page = series.asarray(), series.axes, series.keyframe
        if (
            page.photometric == tifffile.PHOTOMETRIC.PALETTE
            and not as_labels
            and not file.is_imagej
        ):
            return (page.colormap.T[values] >> 8).astype(np.uint8), axes + "C"
        if page.photometric == tifffile.PHOTOMETRIC.RGB and "S" in axes and axes[-1] == "S":
            values = values[..., :3]
    colour = "?" if "C" in axes or not axes.endswith("S") else "C"
    return values, "".join(
        axis if axis in "TZCYX" else colour if axis == "S" else "?" for axis in axes
    )
