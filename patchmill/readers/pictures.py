"""Decode PNG, JPEG and BMP files."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageSequence

from patchmill.readers.series import Series, upright
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
# Only flat blocks survive JPEG unchanged.
_MOST_JPEG_LEVELS = 8
_MODES = {"1": "L", "P": "RGB", "PA": "RGBA", "CMYK": "RGB"}


def open_picture(path: Path, as_labels: bool) -> Series:
    """The picture as a viewer shows it. A palette gives colours, or `as_labels` its indices."""
    with Image.open(path) as picture:
        is_png = picture.format == "PNG"
        if is_png and picture.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B"):
            # Pillow would cut 16-bit colour down to 8 bits.
            values, axes = imagecodecs.png_decode(path.read_bytes()), "YXS"
        elif is_png and getattr(picture, "is_animated", False):
            frames = [_values(frame, as_labels) for frame in ImageSequence.Iterator(picture)]
            values, axes = np.stack(frames), "TYXS"
        else:
            values, axes = _values(picture, as_labels), "YXS"
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
        is_lossy = picture.format == "JPEG"
    if as_labels and is_lossy and len(np.unique(values)) > _MOST_JPEG_LEVELS:
        raise InputError("JPEG has blurred its labels: threshold it, and save it as PNG")
    axes = axes[: values.ndim]
    has_alpha = axes.endswith("S") and values.shape[-1] in (2, 4)
    return upright(Series(values, axes, has_alpha=has_alpha), orientation)


def _values(picture: Image.Image, as_labels: bool) -> Array:
    keeps_indices = as_labels and picture.mode == "P"
    if picture.mode in _MODES and not keeps_indices:
        picture = picture.convert(_MODES[picture.mode])
    return np.array(picture)
