"""The multiply-add of each precision, on vectors of 32-bit dwords.

A dword holds one float32, two int16, two bf16 (stored as uint16) or four bytes. They are consecutive along K, since
x86 multiplies a dword's values and sums the products in one instruction.

x86 only multiplies unsigned bytes by signed ones. So A's bytes have a zero point of 128, and each accumulator starts
from a correction that cancels it. Without VNNI, an accumulator is two 16-bit *half sums*: one for the dwords' first two
bytes, and one for their last two. A half sum may wrap around on the way, so long as its true total fits.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .....jit.internals import binding, ir, types
from .....jit.intrinsics import FLOATS, UINTS, Builder, Value, emits_ir
from .....jit.target import FEATURES, LANES

BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
# By the number of lanes: the feature that has pmaddwd and pmaddubsw, and LLVM's names for the two.
_X86 = {
    16: ("avx512bw", "x86.avx512.pmaddw.d.512", "x86.avx512.pmaddubs.w.512"),
    8: ("avx2", "x86.avx2.pmadd.wd", "x86.avx2.pmadd.ub.sw"),
}
_FEATURE, _PMADDWD, _PMADDUBSW = _X86.get(LANES, ("", "", ""))
HAS_INTEGER_GEMM = _FEATURE in FEATURES
_HAS_VNNI = LANES == 16 and "avx512vnni" in FEATURES
_HAS_BF16 = LANES == 16 and "avx512bf16" in FEATURES


def values_per_dword(dtype: DTypeLike) -> int:
    return 4 // np.dtype(dtype).itemsize


def is_integer_format(dtype: np.dtype[Any]) -> bool:
    return dtype not in (np.float32, np.uint16)


# In kernels, these three are compile-time constants of an operand's type.
@emits_ir(lambda operand: types.intp)
def per_dword(builder: Builder, operand: Value) -> Value:
    return builder.context.get_constant(types.intp, values_per_dword(builder.dtype(0)))


@emits_ir(lambda operand: types.boolean)
def is_integer(builder: Builder, operand: Value) -> Value:
    return ir.IntType(1)(is_integer_format(builder.dtype(0)))


@emits_ir(lambda operand: types.boolean)
def is_int8(builder: Builder, operand: Value) -> Value:
    return ir.IntType(1)(builder.dtype(0).itemsize == 1)


def _multiply_shorts(builder: Builder, a: Value, b: Value) -> Value:
    """pmaddwd: for each dword, the sum of its two int16 products."""
    if HAS_INTEGER_GEMM:
        return builder.call_llvm(_PMADDWD, UINTS.llvm, builder.bitcast(a, _SHORTS), builder.bitcast(b, _SHORTS))
    shift = UINTS.llvm(16)
    lows = builder.mul(builder.ashr(builder.shl(a, shift), shift), builder.ashr(builder.shl(b, shift), shift))
    return builder.add(lows, builder.mul(builder.ashr(a, shift), builder.ashr(b, shift)))


def multiply_bytes(builder: Builder, unsigned: Value, signed: Value) -> Value:
    """pmaddubsw: for each half of a dword, the sum of its two byte products, which must fit in int16."""
    if HAS_INTEGER_GEMM:
        return builder.call_llvm(_PMADDUBSW, _SHORTS, builder.bitcast(unsigned, BYTES), builder.bitcast(signed, BYTES))
    a = builder.bitcast(unsigned, _SHORTS)
    b = builder.bitcast(signed, _SHORTS)
    shift = _SHORTS(8)
    lows = builder.mul(builder.and_(a, _SHORTS(255)), builder.ashr(builder.shl(b, shift), shift))
    return builder.add(lows, builder.mul(builder.lshr(a, shift), builder.ashr(b, shift)))


def multiply_add(builder: Builder, dtype: np.dtype[Any], accumulator: Value, a: Value, b: Value) -> Value:
    """`accumulator + dot(a, b)` for each dword. All three, and the result, are typed as vectors of uint32."""
    if not is_integer_format(dtype):
        sums = _multiply_add_floats(builder, dtype, builder.bitcast(accumulator, FLOATS.llvm), a, b)
        return builder.bitcast(sums, UINTS.llvm)
    if _HAS_VNNI:
        # Inline assembly, since LLVM otherwise splits the instruction in two on Intel, which halves its speed.
        binding.initialize_native_asmparser()
        name = "vpdpwssd" if dtype == np.int16 else "vpdpbusd"
        function_type = ir.FunctionType(UINTS.llvm, [UINTS.llvm] * 3)
        return builder.asm(function_type, f"{name} $3, $2, $0", "=v,0,v,v", [accumulator, a, b], side_effect=False)
    if dtype == np.int16:
        return builder.add(accumulator, _multiply_shorts(builder, a, b))
    half_sums = builder.add(builder.bitcast(accumulator, _SHORTS), multiply_bytes(builder, a, b))
    return builder.bitcast(half_sums, UINTS.llvm)


def accumulator_to_floats(builder: Builder, dtype: np.dtype[Any], accumulator: Value) -> Value:
    if not is_integer_format(dtype):
        return builder.bitcast(accumulator, FLOATS.llvm)
    if dtype.itemsize == 1 and not _HAS_VNNI:
        # Adds the two half sums.
        accumulator = _multiply_shorts(builder, accumulator, UINTS.llvm(0x10001))
    return builder.sitofp(accumulator, FLOATS.llvm)


def _multiply_add_floats(builder: Builder, dtype: np.dtype[Any], sums: Value, a: Value, b: Value) -> Value:
    if dtype == np.uint16 and _HAS_BF16:
        return builder.call_llvm("x86.avx512bf16.dpbf16ps.512", FLOATS.llvm, sums, a, b)
    pairs = [[a, b]]
    if dtype == np.uint16:
        # A bf16 is the high half of a float32.
        lows = [builder.shl(operand, UINTS.llvm(16)) for operand in (a, b)]
        highs = [builder.and_(operand, UINTS.llvm(-65536)) for operand in (a, b)]
        pairs = [lows, highs]
    for pair in pairs:
        factors = [builder.bitcast(operand, FLOATS.llvm) for operand in pair]
        sums = builder.call_llvm(f"fmuladd.v{LANES}f32", FLOATS.llvm, *factors, sums)
    return sums
