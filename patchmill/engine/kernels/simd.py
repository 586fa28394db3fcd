"""A vector of 16 numbers as a numba type, with arithmetic and comparisons.

LLVM does not vectorise loops that read at computed addresses, and resampling does little else.
With this type a kernel says what happens to 16 voxels at once, and LLVM maps that to the
registers of the machine at hand. A scalar operand stands for 16 copies of itself, and `>>`
shifts zeros in.
`memory` moves vectors from and to arrays.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

LANES = 16
ALL_LANES = 2**LANES - 1
"""The `lane_bits` of a mask that is true everywhere."""

Lanes: TypeAlias = Any
"""A vector inside a kernel."""


class Vector(types.Type):  # type: ignore[misc]
    """The numba type of `LANES` values of one dtype."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


FLOATS, INTEGERS, MASK = Vector(types.float32), Vector(types.int32), Vector(types.boolean)


def instruction(define: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Define a function for kernels by the code that it emits.

    `define` takes the argument types. It returns the result type and a function
    `emit(context, builder, *values)`.
    """

    def typer(_: Any, *arguments: Any) -> Any:
        packed = types.StarArgTuple.from_types(arguments)
        result, emit = define(*arguments)

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return emit(context, builder, *cgutils.unpack_tuple(builder, values[0]))

        return result(packed), generate

    typer.__name__, typer.__doc__ = define.__name__, define.__doc__
    return intrinsic(typer)  # type: ignore[no-any-return]


def lane_numbers(numbers: Any) -> Any:
    """A constant vector of 32-bit integers."""
    return ir.Constant(ir.VectorType(ir.IntType(32), len(numbers)), list(numbers))


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call one of LLVM's built-in functions."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def as_vector(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    """Broadcast a scalar, or convert a vector's elements as a C cast would."""
    result = context.get_value_type(target)
    if not isinstance(source, Vector):
        scalar = context.cast(builder, value, source, target.dtype)
        first = builder.insert_element(result(ir.Undefined), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, lane_numbers([0] * LANES))
    old, new = source.dtype, target.dtype
    if value.type == result:
        return value
    if isinstance(old, types.Float) and isinstance(new, types.Float):
        cast = builder.fpext if new.bitwidth > old.bitwidth else builder.fptrunc
    elif isinstance(old, types.Float):
        cast = builder.fptosi if new.signed else builder.fptoui
    elif isinstance(new, types.Float):
        cast = builder.sitofp if old.signed else builder.uitofp
    elif new.bitwidth > old.bitwidth:
        cast = builder.sext if old.signed else builder.zext
    else:
        cast = builder.trunc
    return cast(value, result)


def _common_type(*operands: Any) -> Vector | None:
    """The type of the first vector: the other operand is converted to it."""
    return next((operand for operand in operands if isinstance(operand, Vector)), None)


def _define_operator(
    functions: tuple[Any, ...], emit: Callable[..., Any], result: Vector | None = None
) -> None:
    class Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, operands: Any, _: Any) -> Any:
            common = _common_type(*operands)
            return common and (result or common)(*operands)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        common = _common_type(*signature.args)
        assert common is not None
        pairs = zip(values, signature.args, strict=True)
        return emit(
            builder, common.dtype, *(as_vector(context, builder, *p, common) for p in pairs)
        )

    for function in functions:
        infer_global(function)(Typing)
        for other in (types.Number, types.Boolean):
            lower_builtin(function, Vector, other)(lower)
            lower_builtin(function, other, Vector)(lower)
        lower_builtin(function, Vector, Vector)(lower)


def _arithmetic(for_floats: str, for_integers: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return getattr(builder, for_floats)(left, right, flags=["contract"])
        return getattr(builder, for_integers)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, left: Any, right: Any) -> Any:
        if isinstance(dtype, types.Float):
            return builder.fcmp_ordered(symbol, left, right)
        compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
        return compare(symbol, left, right)

    return emit


for _name, _instructions in {
    "add": ("fadd", "add"),
    "sub": ("fsub", "sub"),
    "mul": ("fmul", "mul"),
    "truediv": ("fdiv", ""),
    "and": ("", "and_"),
    "or": ("", "or_"),
    "xor": ("", "xor"),
    "lshift": ("", "shl"),
    "rshift": ("", "lshr"),
}.items():
    _functions = getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")
    _define_operator(_functions, _arithmetic(*_instructions))

for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "eq": "==",
    "ne": "!=",
    "ge": ">=",
    "gt": ">",
}.items():
    _define_operator((getattr(operator, _name),), _comparison(_symbol), MASK)


def _conversion(source: Any, target: Vector) -> Any:
    return target, lambda context, builder, value, *_: as_vector(
        context, builder, value, source, target
    )


@instruction
def floats(value: Any) -> Any:
    """A scalar or vector as float32 lanes."""
    return _conversion(value, FLOATS)


@instruction
def integers(value: Any) -> Any:
    """A scalar or vector as int32 lanes, rounded towards zero."""
    return _conversion(value, INTEGERS)


@instruction
def like(value: Any, model: Any) -> Any:
    """A scalar or vector as lanes of the dtype of `model`, an array or vector."""
    return _conversion(value, Vector(model.dtype))


@instruction
def ramp() -> Any:
    """The integers 0 to `LANES` - 1."""
    return INTEGERS, lambda *_: lane_numbers(range(LANES))


@instruction
def lane_of(vector: Any, index: Any) -> Any:
    """One lane as a scalar."""
    return vector.dtype, lambda _, builder, value, at: builder.extract_element(value, at)


@instruction
def sum_of_lanes(vector: Any) -> Any:
    """The sum of float32 lanes, added in pairs."""

    def emit(_: Any, builder: Any, value: Any) -> Any:
        while (count := value.type.count) > 1:
            halves = range(count // 2), range(count // 2, count)
            value = builder.fadd(
                *(builder.shuffle_vector(value, value, lane_numbers(half)) for half in halves)
            )
        return builder.extract_element(value, ir.IntType(32)(0))

    return vector.dtype, emit


@instruction
def reverse(vector: Any) -> Any:
    """The lanes in the opposite order."""
    order = lane_numbers(range(LANES)[::-1])
    return vector, lambda _, builder, value: builder.shuffle_vector(value, value, order)


@instruction
def floor(vector: Any) -> Any:
    """Round float32 lanes down."""
    name = f"llvm.floor.v{LANES}f32"
    return vector, lambda _, builder, value: call_llvm(builder, name, value.type, value)


@instruction
def sqrt(vector: Any) -> Any:
    """The square roots of float32 lanes."""
    name = f"llvm.sqrt.v{LANES}f32"
    return vector, lambda _, builder, value: call_llvm(builder, name, value.type, value)


@instruction
def reinterpret(vector: Any) -> Any:
    """The bits of float32 lanes as int32 lanes, or the other way round."""
    result = INTEGERS if vector == FLOATS else FLOATS
    return result, lambda context, builder, value: builder.bitcast(
        value, context.get_value_type(result)
    )


@instruction
def where(mask: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose lane by lane, like `numpy.where`."""
    result = _common_type(chosen, otherwise) or FLOATS

    def emit(context: Any, builder: Any, condition: Any, first: Any, second: Any) -> Any:
        first = as_vector(context, builder, first, chosen, result)
        return builder.select(
            condition, first, as_vector(context, builder, second, otherwise, result)
        )

    return result, emit


@instruction
def lane_bits(mask: Any) -> Any:
    """A mask as an integer with one bit for each lane."""
    return types.int64, lambda _, builder, value: builder.zext(
        builder.bitcast(value, ir.IntType(LANES)), ir.IntType(64)
    )


@instruction
def any_lane(mask: Any) -> Any:
    """Whether the mask is true anywhere."""
    bits = ir.IntType(LANES)
    return types.boolean, lambda _, builder, value: builder.icmp_unsigned(
        "!=", builder.bitcast(value, bits), bits(0)
    )
