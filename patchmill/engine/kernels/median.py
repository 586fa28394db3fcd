"""The median over small squares, by sorting networks that neighbouring pixels share.

Four pixels above one another have most rows of their squares in common. Those rows are sorted and
merged once, and what can no longer be the median is dropped (Adams, 2021).
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from patchmill.engine.kernels import planar
from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import aligned_floats, load, load_neighbours, store
from patchmill.engine.kernels.simd import FLOATS, LANES, instruction
from patchmill.utils.types import Array

# Each side compiles a network of its own, and larger ones would take long.
_LARGEST_SIDE = 9
_ROWS = 4

Exchange = Callable[[Any, Any], tuple[Any, Any]]


def median_of_squares(planes: Array, side: int, out: Array) -> None:
    """Filter the last two axes of float32 with mirrored borders. `out` may be the source."""
    if side > _LARGEST_SIDE or not (planes.flags.c_contiguous and out.flags.c_contiguous):
        out[...] = planar.median(planes, np.ones((side, side)))
        return
    if np.may_share_memory(planes, out):
        planes = planes.copy()
    height, width = planes.shape[-2:]
    rows, columns = _mirrored(height, side // 2), _mirrored(width, side // 2)
    _filter(planes.reshape(-1, height, width), out.reshape(-1), rows, columns, (0,) * side)


@functools.lru_cache(64)
def _mirrored(size: int, margin: int) -> Array:
    return np.pad(np.arange(size), margin, "reflect")


@kernel
def _filter(planes: Array, out: Array, rows: Array, columns: Array, side: tuple[int, ...]) -> None:
    """`rows` and `columns` say what each place of a padded plane shows. The side is `len(side)`."""
    count, height, width = planes.shape
    margin, band_rows = len(side) // 2, len(side) + _ROWS - 1
    whole = width - width % LANES
    pitch = (len(columns) // LANES + 2 | 1) * LANES
    band = aligned_floats(band_rows * pitch)
    for plane in range(count):
        for top in range(0, height, _ROWS):
            for row in range(band_rows):
                y = rows[min(top + row, len(rows) - 1)]
                for x in range(0, whole, LANES):
                    values = load(planes, (plane * height + y) * width + x)
                    store(band, row * pitch + margin + x, values, LANES)
                for x in range(margin):
                    band[row * pitch + x] = planes[plane, y, columns[x]]
                for x in range(margin + whole, len(columns)):
                    band[row * pitch + x] = planes[plane, y, columns[x]]
            for chunk in range(0, width, LANES):
                x = max(min(chunk, width - LANES), 0)
                medians = _medians(band, x, pitch, side)
                for row in range(min(_ROWS, height - top)):
                    store(out, (plane * height + top + row) * width + x, medians[row], width)


@instruction
def _medians(band: Any, offset: Any, pitch: Any, side: Any) -> Any:
    """The medians of `_ROWS` squares above one another, from the corner at an offset on."""
    result, size = types.UniTuple(FLOATS, _ROWS), len(side)

    def emit(context: Any, builder: Any, array: Any, start: Any, step: Any, _: Any) -> Any:
        def exchange(a: Any, b: Any) -> tuple[Any, Any]:
            low = builder.select(builder.fcmp_ordered("<", a, b), a, b)
            return low, builder.select(builder.fcmp_ordered("<", b, a), a, b)

        @functools.cache
        def sorted_rows(first: int, stop: int) -> list[Any]:
            if stop - first > 1:
                middle = (first + stop) // 2
                return _merge(sorted_rows(first, middle), sorted_rows(middle, stop), exchange)
            if stop == first:
                return []
            at = builder.add(start, builder.mul(step, step.type(first)))
            return _sort(load_neighbours(context, builder, band, array, at, size), exchange)

        def medians(outputs: range, candidates: list[Any], seen: range) -> list[Any]:
            """Merge in the rows that all these outputs share, beyond those already seen."""
            shared = range(outputs[-1], outputs[0] + size)
            if not seen:
                added = sorted_rows(shared.start, max(shared.stop, shared.start))
            elif shared.start < seen.start:
                added = sorted_rows(shared.start, seen.start)
            else:
                added = sorted_rows(seen.stop, shared.stop)
            candidates = _merge(candidates, added, exchange)
            # With n values still to come, only the middle n + 1 can end up as the median.
            surplus = max(len(candidates) - (size - len(shared)) * size - 1, 0) // 2
            candidates = candidates[surplus : len(candidates) - surplus]
            if len(outputs) == 1:
                return candidates
            half = len(outputs) // 2
            upper = medians(outputs[:half], candidates, shared)
            return upper + medians(outputs[half:], candidates, shared)

        return context.make_tuple(builder, result, medians(range(_ROWS), [], range(0)))

    return result, emit


def _sort(values: list[Any], exchange: Exchange) -> list[Any]:
    if len(values) == 1:
        return values
    half = len(values) // 2
    return _merge(_sort(values[:half], exchange), _sort(values[half:], exchange), exchange)


def _merge(first: list[Any], second: list[Any], exchange: Exchange) -> list[Any]:
    """Batcher's odd-even merge of two sorted lists. LLVM drops what no result depends on."""
    if not first or not second:
        return first or second
    if len(first) == len(second) == 1:
        return list(exchange(first[0], second[0]))
    evens = _merge(first[::2], second[::2], exchange)
    odds = _merge(first[1::2], second[1::2], exchange)
    pairs = list(zip(odds, evens[1:], strict=False))
    exchanged = [value for pair in pairs for value in exchange(*pair)]
    return [evens[0], *exchanged, *odds[len(pairs) :], *evens[len(pairs) + 1 :]]
