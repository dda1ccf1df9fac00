"""How each precision multiplies two vectors of 32-bit words, and adds the terms to a vector of sums.

A word holds one float32, two int16, two bf16 (held as uint16) or four bytes. They are neighbours along the inner
dimension, since x86 multiplies and adds a word's numbers in one step.

It multiplies only unsigned bytes by signed ones. So a first operand's bytes are raised by 128, and each sum starts from
an offset that takes that out again. Without VNNI, a sum is two halves of 16 bits, one for the words' first two bytes
and one for their last two. A half may wrap round on the way, so long as its true total fits.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types

from ....jit.simd import FLOATS, WORDS, Code, instructions
from ....jit.target import FEATURES, LANES

BYTES, HALVES = ir.VectorType(ir.IntType(8), 4 * LANES), ir.VectorType(ir.IntType(16), 2 * LANES)
_X86 = {
    16: ("avx512bw", "x86.avx512.pmaddw.d.512", "x86.avx512.pmaddubs.w.512"),
    8: ("avx2", "x86.avx2.pmadd.wd", "x86.avx2.pmadd.ub.sw"),
}
_FEATURE, _HALVES_PRODUCT, _BYTES_PRODUCT = _X86.get(LANES, ("", "", ""))
HAS_INTEGER_PRODUCTS = _FEATURE in FEATURES
_HAS_VNNI, _HAS_BF16 = (LANES == 16 and name in FEATURES for name in ("avx512vnni", "avx512bf16"))


@instructions(lambda operand: types.intp)
def per_word(code: Code, operand: Any) -> Any:
    return code.context.get_constant(types.intp, 32 // code.kinds[0].dtype.bitwidth)


def holds_integers(dtype: Any) -> bool:
    return dtype not in (types.float32, types.uint16)


def multiply_halves(code: Code, first: Any, second: Any) -> Any:
    """For each word, the sum of its two products."""
    if HAS_INTEGER_PRODUCTS:
        return code.call_llvm(_HALVES_PRODUCT, WORDS.llvm, code.bitcast(first, HALVES), code.bitcast(second, HALVES))
    sixteen, pair = WORDS.llvm(16), (first, second)
    lows = (code.ashr(code.shl(each, sixteen), sixteen) for each in pair)
    return code.add(code.mul(*lows), code.mul(*(code.ashr(each, sixteen) for each in pair)))


def multiply_bytes(code: Code, unsigned: Any, signed: Any) -> Any:
    """For each half of a word, the sum of its two products, which must fit it."""
    if HAS_INTEGER_PRODUCTS:
        return code.call_llvm(_BYTES_PRODUCT, HALVES, code.bitcast(unsigned, BYTES), code.bitcast(signed, BYTES))
    first, second, eight = code.bitcast(unsigned, HALVES), code.bitcast(signed, HALVES), HALVES(8)
    lows = code.mul(code.and_(first, HALVES(255)), code.ashr(code.shl(second, eight), eight))
    return code.add(lows, code.mul(code.lshr(first, eight), code.ashr(second, eight)))


def add_terms(code: Code, dtype: Any, sums: Any, first: Any, second: Any) -> Any:
    """All three are words, as is the result."""
    if not holds_integers(dtype):
        return code.bitcast(_add_floats(code, dtype, code.bitcast(sums, FLOATS.llvm), [first, second]), WORDS.llvm)
    if _HAS_VNNI:
        # Asked for in any other way, LLVM splits it in two for Intel's processors, which halves its speed.
        binding.initialize_native_asmparser()
        name, kind = "vpdpwssd" if dtype == types.int16 else "vpdpbusd", ir.FunctionType(WORDS.llvm, [WORDS.llvm] * 3)
        return code.asm(kind, f"{name} $3, $2, $0", "=v,0,v,v", [sums, first, second], side_effect=False)
    if dtype == types.int16:
        return code.add(sums, multiply_halves(code, first, second))
    return code.bitcast(code.add(code.bitcast(sums, HALVES), multiply_bytes(code, first, second)), WORDS.llvm)


def as_floats(code: Code, dtype: Any, sums: Any) -> Any:
    if not holds_integers(dtype):
        return code.bitcast(sums, FLOATS.llvm)
    if dtype.bitwidth == 8 and not _HAS_VNNI:
        sums = multiply_halves(code, sums, WORDS.llvm(0x10001))
    return code.sitofp(sums, FLOATS.llvm)


def _add_floats(code: Code, dtype: Any, sums: Any, pair: list[Any]) -> Any:
    if dtype == types.uint16 and _HAS_BF16:
        return code.call_llvm("x86.avx512bf16.dpbf16ps.512", FLOATS.llvm, sums, *pair)
    terms = [pair]
    if dtype == types.uint16:
        terms = [[code.shl(x, WORDS.llvm(16)) for x in pair], [code.and_(x, WORDS.llvm(-65536)) for x in pair]]
    for term in terms:
        factors = (code.bitcast(each, FLOATS.llvm) for each in term)
        sums = code.call_llvm(f"fmuladd.v{LANES}f32", FLOATS.llvm, *factors, sums)
    return sums
