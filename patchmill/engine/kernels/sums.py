"""The weighted sums of rows and of columns that `separable` is made of."""

import numpy as np

from patchmill.engine.kernels.jit import inline, subroutine
from patchmill.engine.kernels.memory import (
    aligned_floats,
    load,
    load_one,
    load_some,
    load_transposed,
    prefetch,
    store,
)
from patchmill.engine.kernels.simd import LANES, Lanes, floats
from patchmill.utils.types import Array

ABREAST = 4
"""This many sums side by side hide the latency of their additions."""

StencilFields = tuple[Array, Array, bool]
"""A `Stencil` as a plain tuple."""

Filter = tuple[Array, Array]
"""Where each input lies, padding included, and the weights. Output n reads from input n on."""


@inline
def odd_pitch(width: int) -> int:
    """Room for a row in an odd number of cache lines, which keeps rows in different sets."""
    return (-(-width // LANES) | 1) * LANES


@subroutine
def filter_of(stencil: StencilFields, pitch: int) -> Filter:
    """The filter over inputs that lie `pitch` apart. It is empty unless the stencil slides."""
    indices, weights, slides = stencil
    taps, length = indices.shape if slides else (0, 1)
    places, shared = np.empty(taps + length - 1, np.int64), aligned_floats(taps)
    for tap in range(taps):
        places[tap], shared[tap] = indices[tap, 0] * pitch, weights[tap, 0]
    for n in range(1, length):
        places[taps - 1 + n] = indices[taps - 1, n] * pitch
    return places, shared


@inline
def copy_row(source: Array, start: int, width: int, out: Array, at: int) -> None:
    for chunk in range(0, width, LANES):
        x = min(chunk, width - LANES)
        store(out, at + x, load(source, start + x), LANES)


@inline
def blend_rows(
    source: Array,
    start: int,
    width: int,
    stencil: StencilFields,
    n: int,
    out: Array,
    at: int,
) -> None:
    """Write output n of a stencil over the rows from `start` on to `out`, from `at` on."""
    indices, weights, _ = stencil
    taps, length = indices.shape
    whole = width - width % (ABREAST * LANES)
    for x in range(0, whole, ABREAST * LANES):
        first = second = third = fourth = floats(0)
        for tap in range(taps):
            offset = start + load_one(indices, tap * length + n) * width + x
            weight = load_one(weights, tap * length + n)
            first += load(source, offset) * weight
            second += load(source, offset + LANES) * weight
            third += load(source, offset + 2 * LANES) * weight
            fourth += load(source, offset + 3 * LANES) * weight
        store(out, at + x, first, LANES)
        store(out, at + x + LANES, second, LANES)
        store(out, at + x + 2 * LANES, third, LANES)
        store(out, at + x + 3 * LANES, fourth, LANES)
    if width < LANES:
        total = floats(0)
        for tap in range(taps):
            offset = start + load_one(indices, tap * length + n) * width
            total += load_some(source, offset) * load_one(weights, tap * length + n)
        store(out, at, total, width)
        return
    # The last vectors overlap those before them.
    for chunk in range(whole, width, 2 * LANES):
        left, right = min(chunk, width - LANES), min(chunk + LANES, width - LANES)
        first = second = floats(0)
        for tap in range(taps):
            entry = tap * length + n
            offset, weight = start + load_one(indices, entry) * width, load_one(weights, entry)
            first += load(source, offset + left) * weight
            second += load(source, offset + right) * weight
        store(out, at + left, first, LANES)
        store(out, at + right, second, LANES)


@inline
def filter_rows(
    ring: Array, width: int, row_filter: Filter, n: int, out: Array, at: int, pitch: int
) -> None:
    """As `blend_rows` for four outputs of a filter, which lie `pitch` apart."""
    for chunk in range(0, width, LANES):
        x = min(chunk, width - LANES)
        sums = _slide(ring, x, row_filter, n)
        for row in range(ABREAST):
            store(out, at + row * pitch + x, sums[row], LANES)


@inline
def _slide(source: Array, start: int, sliding: Filter, n: int) -> tuple[Lanes, ...]:
    """A filter's outputs n to n + 3, loading each vector once. Places count from `start`."""
    places, weights = sliding
    a = load(source, start + load_one(places, n))
    b = load(source, start + load_one(places, n + 1))
    c = load(source, start + load_one(places, n + 2))
    first = second = third = fourth = floats(0)
    for tap in range(len(weights)):
        d = load(source, start + load_one(places, n + 3 + tap))
        weight = load_one(weights, tap)
        first += a * weight
        second += b * weight
        third += c * weight
        fourth += d * weight
        a, b, c = b, c, d
    return first, second, third, fourth


@inline
def blend_columns(
    band: Array,
    shape: tuple[int, int],
    pitch: int,
    columns: Array,
    stencil: StencilFields,
    as_filter: Filter,
    out: Array,
    at: int,
) -> None:
    """Apply a stencil along a band's rows. Transposed, each of its columns is one vector."""
    rows, width = shape
    for x in range(0, width, LANES):
        tile = load_transposed(band, x, pitch)
        for lane in range(LANES):
            store(columns, (x + lane) * LANES, tile[lane], LANES)
    length, results = stencil[0].shape[1], pitch * LANES
    for chunk in range(0, length, LANES):
        x = max(min(chunk, length - LANES), 0)
        for lane in range(0, LANES, ABREAST):
            if stencil[2] and length >= LANES:
                sums = _slide(columns, 0, as_filter, x + lane)
            else:
                sums = _four_columns(columns, stencil, x + lane)
            for n in range(ABREAST):
                prefetch(out, at + (length + x + lane + n) * LANES)
                store(columns, results + (lane + n) * LANES, sums[n], LANES)
        tile = load_transposed(columns, results, LANES)
        for row in range(LANES):
            if row < rows:
                store(out, at + row * length + x, tile[row], length)


@inline
def _four_columns(columns: Array, stencil: StencilFields, n: int) -> tuple[Lanes, ...]:
    """Outputs n to n + 3 of any stencil. Its last output stands in for those beyond it."""
    indices, weights, _ = stencil
    taps, length = indices.shape
    a = min(n, length - 1)
    b = min(n + 1, length - 1)
    c = min(n + 2, length - 1)
    d = min(n + 3, length - 1)
    first = second = third = fourth = floats(0)
    for tap in range(taps):
        first += _weighted_column(columns, indices, weights, tap * length + a)
        second += _weighted_column(columns, indices, weights, tap * length + b)
        third += _weighted_column(columns, indices, weights, tap * length + c)
        fourth += _weighted_column(columns, indices, weights, tap * length + d)
    return first, second, third, fourth


@inline
def _weighted_column(columns: Array, indices: Array, weights: Array, entry: int) -> Lanes:
    return load(columns, load_one(indices, entry) * LANES) * load_one(weights, entry)
