"""Colour spaces. Colours are float32 arrays whose first axis is red, green and blue."""

import numpy as np

from patchmill.utils.types import Array

LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)
LUMA = 0.299, 0.587, 0.114

_XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]]
)


def luma(rgb: Array) -> Array:
    """Y of YUV."""
    brightness: Array = LUMA[0] * rgb[0] + LUMA[1] * rgb[1] + LUMA[2] * rgb[2]
    return brightness


def to_yuv(rgb: Array) -> Array:
    """Y, and U and V from −1 to 1."""
    y = luma(rgb)
    return np.stack([y, (rgb[2] - y) / (1 - LUMA[2]), (rgb[0] - y) / (1 - LUMA[0])])


def from_yuv(yuv: Array) -> Array:
    """The inverse of `to_yuv`."""
    red, blue = yuv[0] + (1 - LUMA[0]) * yuv[2], yuv[0] + (1 - LUMA[2]) * yuv[1]
    return np.stack([red, (yuv[0] - LUMA[0] * red - LUMA[2] * blue) / LUMA[1], blue])


def to_srgb(linear: Array) -> Array:
    """Encode linear light."""
    return np.where(
        linear <= 0.0031308, 12.92 * linear, 1.055 * np.maximum(linear, 0) ** (1 / 2.4) - 0.055
    )


def from_srgb(encoded: Array) -> Array:
    """The inverse of `to_srgb`."""
    curve = ((np.maximum(encoded, 0) + 0.055) / 1.055) ** 2.4
    return np.where(encoded <= 12.92 * 0.0031308, encoded / 12.92, curve)


LINEAR_BYTES = from_srgb(np.arange(256) / 255).astype(np.float32)
"""The linear light of each 8-bit sRGB value."""


def white_point(kelvin: float, tint: float = 0) -> Array:
    """A black body's linear sRGB at Y = 1, moved by `tint` across the locus in the X-Z plane."""
    point, along = _locus(kelvin), _locus(kelvin + 1) - _locus(kelvin - 1)
    x, z = point + tint * np.array([along[1], -along[0]]) / np.hypot(*along)
    rgb: Array = _XYZ_TO_SRGB @ [x, 1, z]
    return rgb


def _locus(kelvin: float) -> Array:
    """X and Z by Krystek's rational approximation of the locus, for 1000 to 15000 K."""
    u = np.polyval([1.28641212e-7, 1.54118254e-4, 0.860117757], kelvin) / np.polyval(
        [7.08145163e-7, 8.42420235e-4, 1], kelvin
    )
    v = np.polyval([4.20481691e-8, 4.22806245e-5, 0.317398726], kelvin) / np.polyval(
        [1.61456053e-7, -2.89741816e-5, 1], kelvin
    )
    return np.array([3 * u / (2 * v), (4 - u - 10 * v) / (2 * v)])
