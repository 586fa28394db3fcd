"""Move vectors between arrays and registers.

Offsets count elements from an array's first one, whatever its shape. Nothing checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from patchmill.engine.kernels.jit import inline, subroutine
from patchmill.engine.kernels.simd import (
    LANES,
    Lanes,
    Vector,
    as_vector,
    call_llvm,
    instruction,
    lane_numbers,
    ramp,
    where,
)
from patchmill.utils.types import Array

_INT32 = ir.IntType(32)


@inline
def stride(array: Array, axis: int) -> int:
    """The distance between neighbours along an axis, in elements."""
    return array.strides[axis] // array.itemsize


@subroutine
def aligned_floats(count: int) -> Array:
    """An empty float32 vector that starts on a cache line."""
    memory = np.empty(count + LANES, np.float32)
    return memory[-np.int64(memory.ctypes.data // 4) % LANES :]


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _load(builder: Any, pointer: Any, element: Any, count: int) -> Any:
    run = ir.VectorType(element, count)
    return builder.load(builder.bitcast(pointer, run.as_pointer()), typ=run, align=1)


@instruction
def load(array: Any, offset: Any) -> Any:
    """The `LANES` elements from an offset on."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        pointer = _pointer(context, builder, array, *values)
        return _load(builder, pointer, context.get_data_type(array.dtype), LANES)

    return Vector(array.dtype), emit


@inline
def load_some(array: Array, offset: int) -> Lanes:
    """As `load` on a contiguous array, but lanes beyond its end repeat its last element."""
    if offset + LANES <= array.size:
        return load(array, offset)
    last = array.size - 1 - offset
    return gather(array, offset, where(ramp() < last, ramp(), last), (0,))[0]


@instruction
def store(array: Any, offset: Any, vector: Any, count: Any) -> Any:
    """Write a vector from an offset on, in the array's dtype, but no more than `count` lanes."""
    stored = Vector(array.dtype)

    def emit(context: Any, builder: Any, target: Any, start: Any, lanes: Any, limit: Any) -> Any:
        lanes = as_vector(context, builder, lanes, vector, stored)
        pointer = _pointer(context, builder, array, target, start)
        pointer = builder.bitcast(pointer, lanes.type.as_pointer())
        is_full = builder.icmp_signed(">=", limit, limit.type(LANES))
        with builder.if_else(is_full, likely=True) as (full, partial):
            with full:
                builder.store(lanes, pointer, align=1)
            with partial:
                limits = as_vector(context, builder, limit, count, Vector(types.int32))
                mask = builder.icmp_signed("<", lane_numbers(range(LANES)), limits)
                kind = "f" if isinstance(array.dtype, types.Float) else "i"
                name = f"llvm.masked.store.v{LANES}{kind}{array.dtype.bitwidth}.p0"
                call_llvm(builder, name, ir.VoidType(), lanes, pointer, _INT32(1), mask)
        return context.get_dummy_value()

    return types.none, emit


@instruction
def prefetch(array: Any, offset: Any) -> Any:
    """Start loading an element into the cache. Any offset is safe."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        pointer = builder.bitcast(
            _pointer(context, builder, array, *values), ir.IntType(8).as_pointer()
        )
        for_reading, keep_close, of_data = _INT32(0), _INT32(3), _INT32(1)
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, keep_close, of_data
        )
        return context.get_dummy_value()

    return types.none, emit


@instruction
def gather(array: Any, base: Any, offsets: Any, run: Any) -> Any:
    """Read `len(run)` neighbours at `base + offsets`, for offsets that are not negative.

    Vector t of the resulting tuple holds each lane's neighbour t. A lane's neighbours arrive in
    a single load, so two or four of them cost little more than one.
    """
    length = len(run)
    result = types.UniTuple(Vector(array.dtype), length)

    def emit(context: Any, builder: Any, source: Any, start: Any, lanes: Any, _: Any) -> Any:
        origin = _pointer(context, builder, array, source, start)
        element = context.get_data_type(array.dtype)
        bits = length * array.dtype.bitwidth
        word = ir.IntType(min(bits, 64))
        pieces = []
        for lane in range(LANES):
            offset = builder.zext(builder.extract_element(lanes, _INT32(lane)), ir.IntType(64))
            pieces.append(_load(builder, builder.gep(origin, [offset]), word, bits // word.width))
        while len(pieces) > 1:
            both = lane_numbers(range(2 * pieces[0].type.count))
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [builder.shuffle_vector(left, right, both) for left, right in pairs]
        runs = builder.bitcast(pieces[0], ir.VectorType(element, LANES * length))
        picks = (lane_numbers(range(t, LANES * length, length)) for t in range(length))
        return context.make_tuple(
            builder, result, [builder.shuffle_vector(runs, runs, pick) for pick in picks]
        )

    return result, emit


@instruction
def load_transposed(array: Any, offset: Any, row_stride: Any) -> Any:
    """The columns of the `LANES` × `LANES` tile whose rows lie `row_stride` apart."""
    result = types.UniTuple(Vector(array.dtype), LANES)
    half = LANES // 2
    zips = [
        lane_numbers([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)])
        for start in (0, half)
    ]

    def emit(context: Any, builder: Any, source: Any, start: Any, step: Any) -> Any:
        origin = _pointer(context, builder, array, source, start)
        element = context.get_data_type(array.dtype)
        starts = (builder.gep(origin, [builder.mul(step, step.type(row))]) for row in range(LANES))
        rows = [_load(builder, pointer, element, LANES) for pointer in starts]
        # Interleaving the two halves log2(LANES) times transposes the tile.
        for _ in range(LANES.bit_length() - 1):
            rows = [
                builder.shuffle_vector(rows[row], rows[row + half], order)
                for row in range(half)
                for order in zips
            ]
        return context.make_tuple(builder, result, rows)

    return result, emit
