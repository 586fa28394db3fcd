"""The stencils of the usual separable filters and resizings."""

import functools
from typing import Literal

import numpy as np

from patchmill.engine.kernels.separable import Stencil
from patchmill.engine.plan import PadMode
from patchmill.utils.types import Array

Resizing = Literal["nearest", "linear", "cubic"]


# Axes and channels often share a sigma.
@functools.lru_cache(4)
def gaussian(
    size: int, sigma: float, mode: PadMode = "symmetric", radius: int | None = None
) -> Stencil | None:
    """A Gaussian filter, by default as `scipy.ndimage` cuts and pads it."""
    radius = int(4 * sigma + 0.5) if radius is None else radius
    if radius == 0 or sigma == 0:
        return None
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    shares = (weights / weights.sum()).astype(np.float32)
    return Stencil(_neighbours(size, radius, mode), shares[:, None].repeat(size, 1), slides=True)


@functools.lru_cache(256)
def _neighbours(size: int, radius: int, mode: PadMode) -> Array:
    padded = np.pad(np.arange(size, dtype=np.int32), radius, mode)
    return np.lib.stride_tricks.sliding_window_view(padded, size).copy()


@functools.lru_cache(1024)
def resizing(
    size: int, new_size: int, kind: Resizing, antialias: bool = False, scale: float | None = None
) -> Stencil | None:
    """Stretch an axis with pixel centres aligned, by `scale` or else so that the outer edges meet.

    "cubic" is Keys' kernel with a = −0.5. With `antialias`, the kernel widens when shrinking.
    """
    step = size / new_size if scale is None else 1 / scale
    if step == 1 and size == new_size:
        return None
    positions = (np.arange(new_size) + 0.5) * step - 0.5
    if kind == "nearest":
        return Stencil.of(np.floor(positions + 0.5).clip(0, size - 1)[None], np.ones(1))
    width = max(step, 1) if antialias else 1
    reach = width * (1 if kind == "linear" else 2)
    indices = np.floor(positions - reach) + np.arange(1, np.ceil(2 * reach) + 1)[:, None]
    x = np.abs(indices - positions) / width
    if kind == "linear":
        weights = np.maximum(1 - x, 0)
    else:
        weights = np.where(
            x <= 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
        )
    folded = indices % (2 * size)
    return Stencil.of(np.minimum(folded, 2 * size - 1 - folded), weights / weights.sum(axis=0))


@functools.lru_cache(256)
def grouping(size: int, factor: int, average: bool) -> Stencil | None:
    """The mean, or the first, of each whole group of `factor`."""
    if factor == 1:
        return None
    indices = np.arange(size // factor) * factor + np.arange(factor if average else 1)[:, None]
    return Stencil.of(indices, np.ones(1) / len(indices))
