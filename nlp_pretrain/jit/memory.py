"""Loading vectors from arrays, and storing them. An index is a tuple, and is not bounds-checked.

Narrow arrays hold numbers in these formats: uint16 is bf16, int16 and int8 are plain integers, and uint8 is an
integer with a zero point of 128.
"""

from collections.abc import Callable
from typing import Any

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


def _round(builder: Builder, dtype: np.dtype[Any], vector: Value) -> Value:
    """Floats in an array's format. Those of a narrow one are in the low bits of uint32."""
    if dtype == np.float32 or vector.type == UINTS.llvm:
        return vector
    if dtype == np.uint16:
        return builder.lshr(builder.add(builder.bitcast(vector, UINTS.llvm), UINTS.llvm(0x8000)), UINTS.llvm(16))
    offset = _ROUNDING_OFFSET + (ZERO_POINT if dtype == np.uint8 else 0)
    return builder.bitcast(builder.fadd(vector, FLOATS.llvm(offset)), UINTS.llvm)


def _write_narrowed(builder: Builder, array: Value, index: Value, vector: Value) -> None:
    if builder.dtype(0).itemsize < 4:
        vector = builder.trunc(vector, ir.VectorType(builder.element_vector_type(0).element, vector.type.count))
    builder.write(builder.pointer(0, array, index), vector)


@emits_ir(lambda array, index, vector: types.void)
def store(builder: Builder, array: Value, index: Value, vector: Value) -> None:
    """Floats are rounded to the array's format, without saturation. Integers are truncated to its width."""
    _write_narrowed(builder, array, index, _round(builder, builder.dtype(0), vector))


@emits_ir(lambda array, index, first, second: types.void)
def store_pair(builder: Builder, array: Value, index: Value, first: Value, second: Value) -> None:
    """`store` for two consecutive vectors, which takes fewer shuffles in a narrow format."""
    halves = (_round(builder, builder.dtype(0), vector) for vector in (first, second))
    order = ir.VectorType(I32, 2 * LANES)(list(range(2 * LANES)))
    _write_narrowed(builder, array, index, builder.shuffle_vector(*halves, order))


@emits_ir(lambda array: types.void)
def fill_zeros(builder: Builder, array: Value) -> None:
    struct = builder.array_struct(0, array)
    cgutils.memset(builder.ir_builder, struct.data, builder.mul(struct.nitems, struct.itemsize), 0)


def prefetch_at(builder: Builder, pointer: Value) -> None:
    """Emit a prefetch for reading, into the first-level cache. The address need not be valid."""
    builder.call_llvm("prefetch.p0", ir.VoidType(), builder.bitcast(pointer, I32.as_pointer()), I32(0), I32(3), I32(1))


@emits_ir(lambda array: types.void)
def prefetch(builder: Builder, array: Value) -> None:
    struct = builder.array_struct(0, array)
    start = builder.bitcast(struct.data, ir.IntType(8).as_pointer())
    n_bytes = builder.mul(struct.nitems, struct.itemsize)
    with cgutils.for_range_slice(builder.ir_builder, n_bytes.type(0), n_bytes, n_bytes.type(CACHE_LINE)) as (offset, _):
        prefetch_at(builder, builder.gep(start, [offset]))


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
