"""Turn samples into the coefficients of the cubic B-spline that passes through them."""

import math

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import load, load_transposed, store
from patchmill.engine.kernels.simd import LANES
from patchmill.utils.types import Array

MARGIN = 8
"""Coefficients this far inside a region match the whole image's to 3e-5 of its contrast."""

_POLE = math.sqrt(3) - 2


@kernel
def prefilter(volume: Array, is_stack: bool) -> None:
    """Filter C-contiguous float32 (c, n0, n1, n2) in place; in a stack, not along n1.

    n2 and the product of the other sizes must be `LANES` at least.
    """
    channels, size0, size1, size2 = volume.shape
    rows, plane = channels * size0 * size1, size1 * size2
    transposed = np.empty((size2, LANES), "f4")
    # Sixteen rows at a time are transposed, so that the recursion runs on vectors.
    for band in range(0, rows, LANES):
        first = min(band, rows - LANES)
        for chunk in range(0, size2, LANES):
            k = min(chunk, size2 - LANES)
            tile = load_transposed(volume, first * size2 + k, size2)
            for lane in range(LANES):
                store(transposed, (k + lane) * LANES, tile[lane], LANES)
        _filter_rows(transposed, 0, size2, LANES)
        for chunk in range(0, size2, LANES):
            k = min(chunk, size2 - LANES)
            tile = load_transposed(transposed, k * LANES, LANES)
            for lane in range(band - first, LANES):
                store(volume, (first + lane) * size2 + k, tile[lane], LANES)
    if not is_stack:
        for index in range(channels * size0):
            _filter_rows(volume, index * plane, size1, size2)
    for channel in range(channels):
        _filter_rows(volume, channel * size0 * plane, size0, plane)


@inline
def _filter_rows(array: Array, start: int, count: int, width: int) -> None:
    """Run the causal and the anticausal recursion down `count` rows of `width` elements."""
    gain = -6 * _POLE
    for row in range(count):
        # Each pass starts as if its first row had gone on for ever.
        own, previous = (gain, _POLE) if row else (gain / (1 - _POLE), 0.0)
        _mix(array, start + row * width, -width if row else 0, width, own, previous)
    for row in range(count - 1, -1, -1):
        is_last = row == count - 1
        own, previous = (1 / (1 - _POLE), 0.0) if is_last else (1.0, _POLE)
        _mix(array, start + row * width, 0 if is_last else width, width, own, previous)


@inline
def _mix(array: Array, start: int, neighbour: int, width: int, own: float, other: float) -> None:
    # The last vector overlaps the one before it, so it is computed before any is written.
    last = start + width - LANES
    tail = load(array, last) * own + load(array, last + neighbour) * other
    for at in range(start, last, LANES):
        store(array, at, load(array, at) * own + load(array, at + neighbour) * other, LANES)
    store(array, last, tail, LANES)
