"""Vectors of `LANES` float32 or uint32, as values in kernels. LLVM maps them to any processor's registers.

They support arithmetic and comparison operators, with each other or with a scalar.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .internals import lower_builtin, type_callable, types
from .intrinsics import BOOLS, FLOATS, I32, UINTS, Builder, Value, VectorType, emits_ir
from .target import LANES

# A vector inside a kernel. No Python class stands for it.
Vector: TypeAlias = Any


def _define_operator(
    function: Callable[..., Any], *, floats: Sequence[str] = (), uints: Sequence[str] = (), is_comparison: bool = False
) -> None:
    """`floats` and `uints` each give the `IRBuilder` method for that type, followed by its leading arguments."""

    def operand_type(first: types.Type, second: types.Type) -> Any:
        return next((each for each in (first, second) if isinstance(each, VectorType)), None)

    def result_type(first: types.Type, second: types.Type) -> Any:
        vector_type = operand_type(first, second)
        return BOOLS if vector_type and is_comparison else vector_type

    def generate(context: Any, ir_builder: Any, signature: Any, values: Sequence[Value]) -> Value:
        builder = Builder(context, ir_builder, signature.args)
        vector_type = operand_type(*signature.args)
        method, *leading = floats if vector_type == FLOATS else uints
        vectors = [builder.as_vector(position, value, vector_type) for position, value in enumerate(values)]
        return getattr(ir_builder, method)(*leading, *vectors)

    type_callable(function)(lambda _: result_type)
    for pair in [(VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)]:
        lower_builtin(function, *pair)(generate)


for _name in ("add", "sub", "mul"):
    for _function in (getattr(operator, _name), getattr(operator, f"i{_name}")):
        _define_operator(_function, floats=[f"f{_name}"], uints=[_name])
_define_operator(operator.truediv, floats=["fdiv"])
_define_operator(operator.xor, uints=["xor"])
_define_operator(operator.rshift, uints=["lshr"])
_define_operator(operator.lshift, uints=["shl"])
for _function, _sign in [(operator.gt, ">"), (operator.ge, ">="), (operator.eq, "==")]:
    _define_operator(_function, floats=["fcmp_ordered", _sign], uints=["icmp_unsigned", _sign], is_comparison=True)


@emits_ir(lambda value: FLOATS)
def floats(builder: Builder, value: Value) -> Value:
    """A scalar in every lane, or a vector of uint32 reinterpreted as floats."""
    if builder.arg_types[0] == UINTS:
        return builder.bitcast(value, FLOATS.llvm)
    return builder.as_vector(0, value, FLOATS)


@emits_ir(lambda value: UINTS)
def uints(builder: Builder, value: Value) -> Value:
    """A scalar in every lane, or a vector of floats reinterpreted as uint32."""
    if builder.arg_types[0] == FLOATS:
        return builder.bitcast(value, UINTS.llvm)
    return builder.as_vector(0, value, UINTS)


@emits_ir(lambda: UINTS)
def lane_indices(builder: Builder) -> Value:
    return UINTS.llvm(list(range(LANES)))


@emits_ir(lambda condition, first, second: first if isinstance(first, VectorType) else second)
def where(builder: Builder, condition: Value, first: Value, second: Value) -> Value:
    """As `numpy.where`. One of the two alternatives may be a scalar."""
    result_type = builder.result_type
    return builder.select(
        condition, builder.as_vector(1, first, result_type), builder.as_vector(2, second, result_type)
    )


@emits_ir(lambda vector: FLOATS)
def absolute(builder: Builder, vector: Value) -> Value:
    return builder.call_llvm(f"fabs.v{LANES}f32", FLOATS.llvm, vector)


@emits_ir(lambda vector: FLOATS)
def sqrt(builder: Builder, vector: Value) -> Value:
    return builder.call_llvm(f"sqrt.v{LANES}f32", FLOATS.llvm, vector)


@emits_ir(lambda first, second: UINTS)
def maximum(builder: Builder, first: Value, second: Value) -> Value:
    """The lane-wise maximum of two vectors of uint32."""
    return builder.select(builder.icmp_unsigned(">", first, second), first, second)


def _swap_lanes(builder: Builder, vector: Value, distance: int) -> Value:
    return builder.shuffle_vector(vector, vector, UINTS.llvm([lane ^ distance for lane in range(LANES)]))


@emits_ir(lambda vector: FLOATS)
def sum_alternate_pairs(builder: Builder, vector: Value) -> Value:
    """Lanes 0, 1, 4, 5, ... each get the sum of those lanes, and lanes 2, 3, 6, 7, ... the sum of the rest."""
    for distance in (1, 4, 8)[: LANES.bit_length() - 2]:
        vector = builder.fadd(vector, _swap_lanes(builder, vector, distance))
    return vector


def _reduce(builder: Builder, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    for shift in reversed(range(LANES.bit_length() - 1)):
        vector = combine(vector, _swap_lanes(builder, vector, 1 << shift))
    return builder.extract_element(vector, I32(0))


@emits_ir(lambda vector: types.float32)
def reduce_sum(builder: Builder, vector: Value) -> Value:
    return _reduce(builder, vector, builder.fadd)


@emits_ir(lambda vector: vector.element)
def reduce_max(builder: Builder, vector: Value) -> Value:
    compare = builder.fcmp_ordered if builder.arg_types[0] == FLOATS else builder.icmp_unsigned
    return _reduce(builder, vector, lambda first, second: builder.select(compare(">", first, second), first, second))
