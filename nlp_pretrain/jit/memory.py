"""Moving vectors to and from arrays. An index is a tuple, and is not checked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .simd import FLOATS, WORDS, Code, instructions
from .target import LANES

CACHE_LINE = 64
_I32 = ir.IntType(32)
# Adding it leaves the nearest integer in a float's low bits.
_ROUNDER = 1.5 * 2**23


@instructions(lambda array, index: FLOATS if array.dtype == types.float32 else WORDS)
def load(code: Code, array: Any, index: Any) -> Any:
    """Narrow integers become words, with zeros above."""
    pointer, element = code.pointer(0, array, index), code.context.get_data_type(code.kinds[0].dtype)
    vector = code.read(pointer, ir.VectorType(element, LANES))
    return vector if vector.type == code.result.llvm else code.zext(vector, WORDS.llvm)


@instructions(lambda array, index: FLOATS)
def load_number(code: Code, array: Any, index: Any) -> Any:
    """The floats that `store` left, in an array of any type."""
    dtype = code.kinds[0].dtype
    vector = code.read(code.pointer(0, array, index), ir.VectorType(code.context.get_data_type(dtype), LANES))
    if dtype == types.float32:
        return vector
    if dtype == types.uint16:
        return code.bitcast(code.shl(code.zext(vector, WORDS.llvm), WORDS.llvm(16)), FLOATS.llvm)
    if dtype == types.uint8:
        return code.sitofp(code.sub(code.zext(vector, WORDS.llvm), WORDS.llvm(128)), FLOATS.llvm)
    return code.sitofp(vector, FLOATS.llvm)


@instructions(lambda array, index, vector: types.void)
def store(code: Code, array: Any, index: Any, vector: Any) -> None:
    """Words lose their high bits. Floats are rounded: to bf16 for uint16, or to integers, raised by 128 for uint8."""
    dtype = code.kinds[0].dtype
    if code.kinds[2] == FLOATS and dtype == types.uint16:
        vector = code.lshr(code.add(code.bitcast(vector, WORDS.llvm), WORDS.llvm(0x8000)), WORDS.llvm(16))
    elif code.kinds[2] == FLOATS and dtype != types.float32:
        vector = code.bitcast(code.fadd(vector, FLOATS.llvm(_ROUNDER + 128 * (dtype == types.uint8))), WORDS.llvm)
    if dtype.bitwidth < 32:
        vector = code.trunc(vector, ir.VectorType(ir.IntType(dtype.bitwidth), LANES))
    code.write(code.pointer(0, array, index), vector)


@instructions(lambda array: types.void)
def clear(code: Code, array: Any) -> None:
    view = code.context.make_array(code.kinds[0])(code.context, code.builder, array)
    cgutils.memset(code.builder, view.data, code.mul(view.nitems, view.itemsize), 0)


@instructions(lambda array, first_line, count: types.void)
def prefetch(code: Code, array: Any, first_line: Any, count: Any) -> None:
    """Ask for some cache lines, counted from the array's start. They may lie beyond its end."""
    data = code.context.make_array(code.kinds[0])(code.context, code.builder, array).data
    lines = code.bitcast(data, ir.ArrayType(ir.IntType(8), CACHE_LINE).as_pointer())
    with cgutils.for_range(code.builder, count) as loop:
        line = code.bitcast(code.gep(lines, [code.add(first_line, loop.index)]), _I32.as_pointer())
        code.call_llvm("prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))


def _within(code: Code, position: int, array: Any, index: Any, whole: Any, partial: Any) -> Any:
    """Emit `whole`, or `partial` with a mask where the vector would pass the end of the array's row."""
    room = code.sub(code.row_length(position, array), cgutils.unpack_tuple(code.builder, index)[-1])
    pointer = code.bitcast(code.pointer(position, array, index), FLOATS.llvm.as_pointer())
    with code.if_else(code.icmp_signed(">=", room, room.type(LANES)), likely=True) as (fits, overhangs):
        with fits:
            whole(pointer)
        with overhangs:
            partial(pointer, code.icmp_signed("<", WORDS.llvm(list(range(LANES))), code.spread(code.trunc(room, _I32))))


@instructions(lambda array, index: FLOATS)
def load_within(code: Code, array: Any, index: Any) -> Any:
    """For rows of any length. Beyond the end are zeros."""
    slot = cgutils.alloca_once(code.builder, FLOATS.llvm)

    def partial(pointer: Any, mask: Any) -> None:
        name = f"masked.load.v{LANES}f32.p0"
        code.builder.store(code.call_llvm(name, FLOATS.llvm, pointer, _I32(4), mask, FLOATS.llvm(None)), slot)

    _within(code, 0, array, index, lambda pointer: code.builder.store(code.read(pointer, FLOATS.llvm), slot), partial)
    return code.builder.load(slot)


@instructions(lambda array, index, vector: types.void)
def store_within(code: Code, array: Any, index: Any, vector: Any) -> None:
    def partial(pointer: Any, mask: Any) -> None:
        code.call_llvm(f"masked.store.v{LANES}f32.p0", ir.VoidType(), vector, pointer, _I32(4), mask)

    _within(code, 0, array, index, lambda pointer: code.write(pointer, vector), partial)
