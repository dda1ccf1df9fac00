"""Loading vectors from arrays, and storing them. An index is a tuple, and is not bounds-checked.

Narrow arrays hold numbers in these formats: uint16 is bf16, int16 and int8 are plain integers, and uint8 is an
integer with a zero point of 128.
"""

from collections.abc import Callable

import numpy as np

from .arrays import CACHE_LINE
from .internals import cgutils, ir, types
from .intrinsics import FLOATS, I32, UINTS, Builder, Value, emits_ir
from .target import LANES

ZERO_POINT = 128
# Adding this to a float leaves the nearest integer in its low bits.
_ROUNDING_OFFSET = 1.5 * 2**23


@emits_ir(lambda array, index: FLOATS if array.dtype == types.float32 else UINTS)
def load(builder: Builder, array: Value, index: Value) -> Value:
    """Floats, or integers zero-extended to uint32."""
    vector = builder.read(builder.pointer(0, array, index), builder.element_vector_type(0))
    return vector if vector.type == builder.result_type.llvm else builder.zext(vector, UINTS.llvm)


@emits_ir(lambda array, index: FLOATS)
def load_as_floats(builder: Builder, array: Value, index: Value) -> Value:
    """The numbers that an array of any format holds."""
    dtype = builder.dtype(0)
    vector = builder.read(builder.pointer(0, array, index), builder.element_vector_type(0))
    if dtype == np.float32:
        return vector
    if dtype == np.uint16:
        return builder.bitcast(builder.shl(builder.zext(vector, UINTS.llvm), UINTS.llvm(16)), FLOATS.llvm)
    if dtype == np.uint8:
        vector = builder.sub(builder.zext(vector, UINTS.llvm), UINTS.llvm(ZERO_POINT))
    return builder.sitofp(vector, FLOATS.llvm)


@emits_ir(lambda array, index, vector: types.void)
def store(builder: Builder, array: Value, index: Value, vector: Value) -> None:
    """Floats are rounded to the array's format, without saturation. Integers are truncated to its width."""
    dtype = builder.dtype(0)
    is_floats = builder.arg_types[2] == FLOATS
    if is_floats and dtype == np.uint16:
        vector = builder.lshr(builder.add(builder.bitcast(vector, UINTS.llvm), UINTS.llvm(0x8000)), UINTS.llvm(16))
    elif is_floats and dtype != np.float32:
        offset = _ROUNDING_OFFSET + (ZERO_POINT if dtype == np.uint8 else 0)
        vector = builder.bitcast(builder.fadd(vector, FLOATS.llvm(offset)), UINTS.llvm)
    if dtype.itemsize < 4:
        vector = builder.trunc(vector, builder.element_vector_type(0))
    builder.write(builder.pointer(0, array, index), vector)


@emits_ir(lambda array: types.void)
def fill_zeros(builder: Builder, array: Value) -> None:
    struct = builder.array_struct(0, array)
    cgutils.memset(builder.ir_builder, struct.data, builder.mul(struct.nitems, struct.itemsize), 0)


@emits_ir(lambda array, first_line, count: types.void)
def prefetch(builder: Builder, array: Value, first_line: Value, count: Value) -> None:
    """Prefetch `count` cache lines, numbered from the array's start. They may lie beyond its end."""
    line_type = ir.ArrayType(ir.IntType(8), CACHE_LINE)
    lines = builder.bitcast(builder.array_struct(0, array).data, line_type.as_pointer())
    with cgutils.for_range(builder.ir_builder, count) as loop:
        line = builder.bitcast(builder.gep(lines, [builder.add(first_line, loop.index)]), I32.as_pointer())
        # For reading, into the second-level cache, as data.
        builder.call_llvm("prefetch.p0", ir.VoidType(), line, I32(0), I32(2), I32(1))


@emits_ir(lambda array, address, length: array)
def array_at(builder: Builder, array: Value, address: Value, length: Value) -> Value:
    """An array with this one's type and strides, whose data is at `address` and whose first axis has `length`."""
    struct = builder.array_struct(0, array)
    struct.data = builder.inttoptr(address, struct.data.type)
    struct.shape = builder.insert_value(struct.shape, length, 0)
    return struct._getvalue()


def _access_masked(
    builder: Builder,
    array: Value,
    index: Value,
    whole: Callable[[Value], object],
    masked: Callable[[Value, Value], object],
) -> None:
    """Emit `whole(pointer)` if the vector fits in the array's row, and otherwise `masked(pointer, mask)`."""
    remaining = builder.sub(builder.row_length(0, array), builder.unpack(index)[-1])
    pointer = builder.bitcast(builder.pointer(0, array, index), FLOATS.llvm.as_pointer())
    with builder.if_else(builder.icmp_signed(">=", remaining, remaining.type(LANES)), likely=True) as (fits, overhangs):
        with fits:
            whole(pointer)
        with overhangs:
            limit = builder.splat(builder.trunc(remaining, I32))
            masked(pointer, builder.icmp_signed("<", UINTS.llvm(list(range(LANES))), limit))


@emits_ir(lambda array, index: FLOATS)
def load_masked(builder: Builder, array: Value, index: Value) -> Value:
    """Load floats from a row of any length. Lanes beyond its end are zero."""
    result = cgutils.alloca_once(builder.ir_builder, FLOATS.llvm)

    def whole(pointer: Value) -> None:
        builder.store(builder.read(pointer, FLOATS.llvm), result)

    def masked(pointer: Value, mask: Value) -> None:
        name = f"masked.load.v{LANES}f32.p0"
        builder.store(builder.call_llvm(name, FLOATS.llvm, pointer, I32(4), mask, FLOATS.llvm(None)), result)

    _access_masked(builder, array, index, whole, masked)
    return builder.load(result)


@emits_ir(lambda array, index, vector: types.void)
def store_masked(builder: Builder, array: Value, index: Value, vector: Value) -> None:
    """Store floats in a row of any length. Lanes beyond its end are dropped."""

    def masked(pointer: Value, mask: Value) -> None:
        builder.call_llvm(f"masked.store.v{LANES}f32.p0", ir.VoidType(), vector, pointer, I32(4), mask)

    _access_masked(builder, array, index, lambda pointer: builder.write(pointer, vector), masked)
