"""One image of a file, with what the file says about it."""

import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from patchmill.utils.types import Array

_MILLIMETRES = {
    **dict.fromkeys(("å", "angstrom"), 1e-7),
    **dict.fromkeys(("nm", "nanometer"), 1e-6),
    # ImageJ writes the micro sign as an escape.
    **dict.fromkeys(("um", "μm", "\\u00b5m", "micron", "micrometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1.0),
    **dict.fromkeys(("cm", "centimeter"), 10.0),
    **dict.fromkeys(("m", "meter"), 1e3),
}
# For each EXIF orientation: whether to flip the stored rows and columns, and then to exchange them.
_ORIENTATIONS = {
    2: (False, True, False),
    3: (True, True, False),
    4: (True, False, False),
    5: (False, False, True),
    6: (True, False, True),
    7: (True, True, True),
    8: (False, True, True),
}


class Series(NamedTuple):
    """An image of any number of axes. Most files hold one, and some one for each position."""

    array: Any
    """Anything that can be sliced like an array. It may read its file only then."""
    axes: str
    """A letter of "TZCYX" for each axis, "S" for the colours of a pixel, or "?" if unknown."""
    spacing: Mapping[str, float] = {}
    """The size of a voxel in millimetres, by the letters of the axes that have one."""
    has_alpha: bool = False
    """Whether the last axis ends with the opacity."""


def unit_length(unit: str) -> float | None:
    """A unit in millimetres, or None if it is no length."""
    name = unicodedata.normalize("NFKC", unit).lower().replace("metre", "meter")
    return _MILLIMETRES.get(name.removesuffix("s") if len(name) > 3 else name)


def in_millimetres(sizes: Mapping[str, tuple[Any, Any]]) -> dict[str, float]:
    """Those of some (size, unit) that are lengths."""
    spacing = {}
    for axis, (size, unit) in sizes.items():
        factor = unit_length(str(unit))
        if factor and size and 0 < float(size) < np.inf:
            spacing[axis] = float(size) * factor
    return spacing


def inverted(values: Array, bits: int) -> Array:
    """Whole numbers of so many bits, with the lowest and the highest exchanged."""
    if values.dtype.kind == "u":
        return np.asarray(2**bits - 1 - values)
    return np.invert(values)


def upright(series: Series, orientation: int) -> Series:
    """The image as a viewer shows it, given its EXIF or TIFF orientation."""
    if orientation not in _ORIENTATIONS:
        return series
    flips_rows, flips_columns, exchanges = _ORIENTATIONS[orientation]
    y, x = series.axes.index("Y"), series.axes.index("X")
    values = reoriented(np.asarray(series.array), y, x, flips_rows, flips_columns, exchanges)
    names = {"Y": "X", "X": "Y"} if exchanges else {}
    spacing = {names.get(axis, axis): size for axis, size in series.spacing.items()}
    return series._replace(array=values, spacing=spacing)


def reoriented(
    values: Array, y: int, x: int, flips_rows: bool, flips_columns: bool, exchanges: bool
) -> Array:
    """A view with the axes `y` and `x` flipped, and then exchanged."""
    if flips_rows:
        values = np.flip(values, y)
    if flips_columns:
        values = np.flip(values, x)
    return values.swapaxes(y, x) if exchanges else values
