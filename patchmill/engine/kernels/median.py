"""The median over small squares, by sorting networks that pixels above one another share."""

import functools
from typing import Any

import numpy as np
from numba import types

from patchmill.engine.kernels import planar
from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import aligned_floats, load, load_neighbours, store
from patchmill.engine.kernels.networks import sliding_medians
from patchmill.engine.kernels.simd import FLOATS, LANES, instruction
from patchmill.utils.types import Array

# Each side compiles a network of its own, and larger ones would take long.
_LARGEST_SIDE = 9
_ROWS = 4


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

        def row(number: int) -> list[Any]:
            at = builder.add(start, builder.mul(step, step.type(number)))
            return load_neighbours(context, builder, band, array, at, size)

        # LLVM drops the exchanges that no result depends on.
        return context.make_tuple(builder, result, sliding_medians(row, size, _ROWS, exchange))

    return result, emit
