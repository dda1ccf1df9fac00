"""The multiply-add of each precision, on vectors of 32-bit dwords.

A dword holds one float32, two int16, two bf16 (stored as uint16) or four bytes. They are consecutive along K, since
one instruction multiplies a dword's values and sums the products.

Arm's `sdot` multiplies signed bytes. x86 only multiplies unsigned bytes by signed ones, so there A's bytes have a zero
point of 128, and each accumulator starts from a correction that cancels it. On x86 without VNNI, an accumulator is two
16-bit *half sums*: one for the dwords' first two bytes, and one for their last two. A half sum may wrap around on the
way, so long as its true total fits.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .....jit.internals import binding, ir, types
from .....jit.intrinsics import FLOATS, I32, UINTS, Builder, Value, emits_ir
from .....jit.target import FEATURES, IS_ARM, LANES

BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
# By the number of lanes: the feature that has pmaddwd and pmaddubsw, and LLVM's names for the two.
_X86 = {
    16: ("avx512bw", "x86.avx512.pmaddw.d.512", "x86.avx512.pmaddubs.w.512"),
    8: ("avx2", "x86.avx2.pmadd.wd", "x86.avx2.pmadd.ub.sw"),
}
_FEATURE, _PMADDWD, _PMADDUBSW = _X86.get(LANES, ("", "", ""))
_HAS_PMADD = _FEATURE in FEATURES
_HAS_VNNI = {16: "avx512vnni", 8: "avxvnni"}.get(LANES) in FEATURES
_HAS_SDOT = "dotprod" in FEATURES
HAS_INTEGER_GEMM = _HAS_PMADD or _HAS_SDOT
HAS_INT16_GEMM = _HAS_PMADD
HAS_ZERO_POINT = not IS_ARM
HAS_HALF_SUMS = _HAS_PMADD and not _HAS_VNNI
_HAS_BF16 = LANES == 16 and "avx512bf16" in FEATURES
# With AVX-512, LLVM loads a tile's broadcasts early and spills its accumulators. It moves no load past a side effect.
_KEEPS_ORDER = LANES == 16


def values_per_dword(dtype: DTypeLike) -> int:
    return 4 // np.dtype(dtype).itemsize


def is_integer_format(dtype: np.dtype[Any]) -> bool:
    return dtype not in (np.float32, np.uint16)


# In kernels, these four are compile-time constants of an operand's type.
@emits_ir(lambda operand: types.intp)
def per_dword(builder: Builder, operand: Value) -> Value:
    return builder.context.get_constant(types.intp, values_per_dword(builder.dtype(0)))


@emits_ir(lambda operand: types.boolean)
def is_integer(builder: Builder, operand: Value) -> Value:
    return ir.IntType(1)(is_integer_format(builder.dtype(0)))


@emits_ir(lambda operand: types.boolean)
def is_int8(builder: Builder, operand: Value) -> Value:
    return ir.IntType(1)(builder.dtype(0).itemsize == 1)


@emits_ir(lambda operand: types.boolean)
def has_half_sums(builder: Builder, operand: Value) -> Value:
    return ir.IntType(1)(builder.dtype(0).itemsize == 1 and HAS_HALF_SUMS)


def _multiply_shorts(builder: Builder, a: Value, b: Value) -> Value:
    """pmaddwd: for each dword, the sum of its two int16 products."""
    return builder.call_llvm(_PMADDWD, UINTS.llvm, builder.bitcast(a, _SHORTS), builder.bitcast(b, _SHORTS))


def multiply_bytes(builder: Builder, unsigned: Value, signed: Value) -> Value:
    """pmaddubsw: for each half of a dword, the sum of its two byte products, which must fit in int16."""
    products = builder.call_llvm(_PMADDUBSW, _SHORTS, builder.bitcast(unsigned, BYTES), builder.bitcast(signed, BYTES))
    return builder.bitcast(products, UINTS.llvm)


def multiply_add(builder: Builder, dtype: np.dtype[Any], accumulator: Value, a: Value, b: Value) -> Value:
    """`accumulator + dot(a, b)` for each dword. `dtype` is A's. All three, and the result, are typed as uint32.

    Assembly keeps LLVM from splitting a VNNI instruction in two, and from reordering integer sums until they spill.
    """
    if not is_integer_format(dtype):
        sums = _multiply_add_floats(builder, dtype, builder.bitcast(accumulator, FLOATS.llvm), a, b)
        sums = builder.bitcast(sums, UINTS.llvm)
        return _accumulate(builder, "", sums) if _KEEPS_ORDER else sums
    is_short = dtype == np.int16
    if _HAS_VNNI:
        instruction = f"{'' if LANES == 16 else '{vex} '}{'vpdpwssd' if is_short else 'vpdpbusd'} $3, $2, $0"
        return _accumulate(builder, instruction, accumulator, a, b)
    if _HAS_PMADD and is_short:
        return _accumulate(builder, "vpaddd $2, $0, $0", accumulator, _multiply_shorts(builder, a, b))
    if _HAS_PMADD:
        return _accumulate(builder, "vpaddw $2, $0, $0", accumulator, multiply_bytes(builder, a, b))
    if _HAS_SDOT and not is_short:
        return _sdot(builder, accumulator, a, b)
    return _multiply_add_integers(builder, dtype, accumulator, a, b)


def _accumulate(builder: Builder, assembly: str, accumulator: Value, *operands: Value) -> Value:
    """At most one instruction, which updates $0 in place, from $2 and any later operands."""
    binding.initialize_native_asmparser()
    register = "w" if IS_ARM else "v" if LANES == 16 else "x"
    constraints = ",".join([f"={register}", "0", *register * len(operands)])
    function_type = ir.FunctionType(accumulator.type, [accumulator.type] * (1 + len(operands)))
    return builder.asm(function_type, assembly, constraints, [accumulator, *operands], side_effect=_KEEPS_ORDER)


def _sdot(builder: Builder, *vectors: Value) -> Value:
    """On each of a vector's two registers. LLVM's intrinsic would need the feature to be in Numba's target."""
    halves = []
    for lanes in (range(4), range(4, 8)):
        order = ir.VectorType(I32, 4)(list(lanes))
        operands = (builder.shuffle_vector(vector, vector, order) for vector in vectors)
        halves.append(_accumulate(builder, ".arch_extension dotprod\nsdot $0.4s, $2.16b, $3.16b", *operands))
    return builder.shuffle_vector(*halves, UINTS.llvm(list(range(LANES))))


def _multiply_add_integers(builder: Builder, dtype: np.dtype[Any], sums: Value, a: Value, b: Value) -> Value:
    """For any processor: the same sums as VNNI's and `sdot`'s, one of a dword's values at a time."""
    n_bits = 8 * dtype.itemsize
    down = UINTS.llvm(32 - n_bits)
    extend_a = builder.lshr if dtype == np.uint8 else builder.ashr
    for shift in range(0, 32, n_bits):
        up = UINTS.llvm(shift)
        sums = builder.add(
            sums, builder.mul(extend_a(builder.shl(a, up), down), builder.ashr(builder.shl(b, up), down))
        )
    return sums


def accumulator_to_floats(builder: Builder, dtype: np.dtype[Any], accumulator: Value) -> Value:
    if not is_integer_format(dtype):
        return builder.bitcast(accumulator, FLOATS.llvm)
    if dtype.itemsize == 1 and HAS_HALF_SUMS:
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
