"""Move vectors between arrays and registers.

Offsets count elements from an array's first one, whatever its shape. Nothing checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from patchmill.engine.kernels.jit import inline, subroutine
from patchmill.engine.kernels.simd import (
    FLOATS,
    INTEGERS,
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
# Processors shuffle cheaply only within groups of this many bits.
_GROUP_BITS = 128


@instruction
def item_size(array: Any) -> Any:
    """`array.itemsize` as a constant, by which dividing costs nothing."""
    return types.int64, lambda *_: ir.IntType(64)(array.dtype.bitwidth // 8)


@inline
def stride(array: Array, axis: int) -> int:
    """The distance between neighbours along an axis, in elements."""
    return int(array.strides[axis] // item_size(array))


@subroutine
def aligned_floats(count: int) -> Array:
    """An empty float32 vector that starts on a cache line."""
    memory = np.empty(count + LANES, np.float32)
    first = -np.int64(memory.ctypes.data // 4) % LANES
    return memory[first : first + count]


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _load(builder: Any, pointer: Any, element: Any, count: int) -> Any:
    run = ir.VectorType(element, count)
    return builder.load(builder.bitcast(pointer, run.as_pointer()), typ=run, align=1)


def load_neighbours(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, count: int
) -> list[Any]:
    """Within an instruction: the vectors that start at an offset and at the elements after it."""
    first = _pointer(context, builder, array_type, array, offset)
    element = context.get_data_type(array_type.dtype)
    return [_load(builder, builder.gep(first, [_INT32(at)]), element, LANES) for at in range(count)]


@instruction
def load(array: Any, offset: Any) -> Any:
    """The `LANES` elements from an offset on."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        pointer = _pointer(context, builder, array, *values)
        return _load(builder, pointer, context.get_data_type(array.dtype), LANES)

    return Vector(array.dtype), emit


@instruction
def load_one(array: Any, offset: Any) -> Any:
    """One element. Indexing would multiply by strides and test for a negative index."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        pointer = _pointer(context, builder, array, *values)
        return builder.load(pointer, typ=context.get_data_type(array.dtype))

    return array.dtype, emit


@instruction
def load_spaced(array: Any, offset: Any, period: Any) -> Any:
    """`LANES` elements that lie `len(period)` apart, as one colour of interleaved pixels does."""
    picks = range(0, len(period) * LANES, len(period))

    def emit(context: Any, builder: Any, source: Any, start: Any, _: Any) -> Any:
        pointer = _pointer(context, builder, array, source, start)
        run = _load(builder, pointer, context.get_data_type(array.dtype), picks[-1] + 1)
        return builder.shuffle_vector(run, run, lane_numbers(picks))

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
        pointers = _lane_pointers(builder, _pointer(context, builder, array, source, start), lanes)
        element = context.get_data_type(array.dtype)
        runs = _load_runs(builder, pointers, element, array.dtype.bitwidth, length)
        return context.make_tuple(builder, result, runs)

    return result, emit


@instruction
def gather_floats(array: Any, base: Any, offsets: Any, run: Any) -> Any:
    """`gather` as float32. A pair of 16-bit values is parted by shifts, which beat shuffles."""
    length, dtype = len(run), array.dtype
    result = types.UniTuple(FLOATS, length)

    def emit(context: Any, builder: Any, source: Any, start: Any, lanes: Any, _: Any) -> Any:
        pointers = _lane_pointers(builder, _pointer(context, builder, array, source, start), lanes)
        if (length, dtype.bitwidth) == (2, 16):
            (pairs,) = _load_runs(builder, pointers, _INT32, 32, 1)
            half = lane_numbers([16] * LANES)
            shift = builder.ashr if dtype.signed else builder.lshr
            runs, kind = [shift(builder.shl(pairs, half), half), shift(pairs, half)], INTEGERS
        else:
            element = context.get_data_type(dtype)
            runs = _load_runs(builder, pointers, element, dtype.bitwidth, length)
            kind = Vector(dtype)
        values = [as_vector(context, builder, vector, kind, FLOATS) for vector in runs]
        return context.make_tuple(builder, result, values)

    return result, emit


def _lane_pointers(builder: Any, origin: Any, lanes: Any) -> list[Any]:
    pointers = []
    for lane in range(LANES):
        offset = builder.zext(builder.extract_element(lanes, _INT32(lane)), ir.IntType(64))
        pointers.append(builder.gep(origin, [offset]))
    return pointers


@instruction
def load_transposed(array: Any, offset: Any, row_stride: Any) -> Any:
    """The columns of the `LANES` × `LANES` tile whose rows lie `row_stride` apart."""
    result = types.UniTuple(Vector(array.dtype), LANES)

    def emit(context: Any, builder: Any, source: Any, start: Any, step: Any) -> Any:
        origin = _pointer(context, builder, array, source, start)
        element = context.get_data_type(array.dtype)
        rows = [builder.gep(origin, [builder.mul(step, step.type(row))]) for row in range(LANES)]
        columns = _load_runs(builder, rows, element, array.dtype.bitwidth, LANES)
        return context.make_tuple(builder, result, columns)

    return result, emit


def _load_runs(builder: Any, pointers: list[Any], element: Any, bits: int, length: int) -> Any:
    """Vectors of which number t has in each lane element t after that lane's pointer."""
    group = _GROUP_BITS // bits
    if length > group:
        further = [builder.gep(pointer, [_INT32(group)]) for pointer in pointers]
        first = _load_runs(builder, pointers, element, bits, group)
        return first + _load_runs(builder, further, element, bits, length - group)

    # Each run is loaded into the group where its lane lies, so no shuffle has to leave a group.
    word = ir.DoubleType() if length * bits >= 64 else ir.IntType(length * bits)
    words: list[list[Any]] = [[] for _ in range(length)]
    for lane, pointer in enumerate(pointers):
        run = builder.bitcast(pointer, word.as_pointer())
        words[lane % group * length // group] += [
            builder.load(builder.gep(run, [_INT32(at)]), typ=word, align=1)
            for at in range(max(length * bits // 64, 1))
        ]
    vectors = [_joined(builder, parts, element) for parts in words]

    # Parting even from odd elements, log2(length) times over, sorts them by their place in the run.
    orders = [
        lane_numbers(
            [
                operand + start + at
                for start in range(0, LANES, group)
                for operand in (0, LANES)
                for at in range(parity, group, 2)
            ]
        )
        for parity in (0, 1)
    ]
    for _ in range(length.bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [builder.shuffle_vector(*pair, order) for order in orders for pair in pairs]
    return vectors


def _joined(builder: Any, words: list[Any], element: Any) -> Any:
    vector = ir.VectorType(words[0].type, len(words))(ir.Undefined)
    for at, word in enumerate(words):
        vector = builder.insert_element(vector, word, _INT32(at))
    return builder.bitcast(vector, ir.VectorType(element, LANES))
