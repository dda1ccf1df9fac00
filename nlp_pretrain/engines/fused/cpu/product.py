"""Matrix products, a tile of registers at a time.

An operand is float32, int16 or bf16 (held as uint16). A 32-bit word holds one float32, or two 16-bit numbers that
are neighbours along the inner dimension, since x86 multiplies and adds such a pair in one step. The second operand is
in panels, as (panel, word along the inner dimension, the panel's columns' words).
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from ....jit.compiling import helper
from ....jit.simd import FLOATS, WORDS, Code, instructions
from ....jit.target import FEATURES, LANES

Array = Any
# A tile's sums fill three quarters of the registers.
TILE_ROWS, PANEL = 12 if LANES == 16 else 6, 2 * LANES
# Integers are summed over so many terms at most, and are small enough for that never to overflow 32 bits.
MAX_TERMS, MAX_INTEGER = 384, 2363
_HALVES = ir.VectorType(ir.IntType(16), 2 * LANES)
_PAIR_PRODUCT = {16: ("avx512bw", "x86.avx512.pmaddw.d.512"), 8: ("avx2", "x86.avx2.pmadd.wd")}.get(LANES, ("", ""))
HAS_INT16 = _PAIR_PRODUCT[0] in FEATURES
_HAS_VNNI, _HAS_BF16 = (LANES == 16 and name in FEATURES for name in ("avx512vnni", "avx512bf16"))


@instructions(lambda operand: types.intp)
def per_word(code: Code, operand: Any) -> Any:
    return code.context.get_constant(types.intp, 32 // code.kinds[0].dtype.bitwidth)


def _add_products(code: Code, dtype: Any, sums: Any, first: Any, second: Any) -> Any:
    """All three are words."""
    sixteen, pair = WORDS.llvm(16), (first, second)
    if dtype == types.int16 and _HAS_VNNI:
        # Asked for in any other way, LLVM splits it in two for Intel's processors, which halves its speed.
        binding.initialize_native_asmparser()
        kind = ir.FunctionType(WORDS.llvm, [WORDS.llvm] * 3)
        return code.asm(kind, "vpdpwssd $3, $2, $0", "=v,0,v,v", [sums, *pair], side_effect=False)
    if dtype == types.int16 and HAS_INT16:
        return code.add(sums, code.call_llvm(_PAIR_PRODUCT[1], WORDS.llvm, *(code.bitcast(x, _HALVES) for x in pair)))
    if dtype == types.int16:
        lows = (code.ashr(code.shl(each, sixteen), sixteen) for each in pair)
        return code.add(sums, code.add(code.mul(*lows), code.mul(*(code.ashr(each, sixteen) for each in pair))))
    sums = code.bitcast(sums, FLOATS.llvm)
    if dtype == types.uint16 and _HAS_BF16:
        return code.bitcast(code.call_llvm("x86.avx512bf16.dpbf16ps.512", FLOATS.llvm, sums, *pair), WORDS.llvm)
    terms: list[Any] = [pair]
    if dtype == types.uint16:
        terms = [[code.shl(each, sixteen) for each in pair], [code.and_(each, WORDS.llvm(-65536)) for each in pair]]
    for term in terms:
        factors = (code.bitcast(each, FLOATS.llvm) for each in term)
        sums = code.call_llvm(f"fmuladd.v{LANES}f32", FLOATS.llvm, *factors, sums)
    return code.bitcast(sums, WORDS.llvm)


@instructions(lambda *kinds: types.void)
def _multiply_tile(code: Code, *arguments: Any) -> None:
    """Strides and the depth are in words. The sums, times the scale, replace or are added to the output's."""
    row_stride, inner_stride, out_stride, depth, scale, adds = arguments[6:]
    dtype, word, size = code.kinds[0].dtype, WORDS.llvm.element, depth.type
    first, second, out = (
        code.bitcast(code.pointer(at, *arguments[at : at + 2]), word.as_pointer()) for at in (0, 2, 4)
    )

    def at(start: Any, count: Any, stride: Any, more: int = 0) -> Any:
        return code.gep(start, [code.add(code.mul(count, stride), size(more))])

    places = [(row, column) for row in range(TILE_ROWS) for column in (0, LANES)]
    sums = {place: cgutils.alloca_once_value(code.builder, WORDS.llvm(None)) for place in places}
    with code.rolled_loop(depth) as index:
        seconds = {column: code.read(at(second, index, size(PANEL), column), WORDS.llvm) for column in (0, LANES)}
        # The next panel follows this one.
        ahead = at(second, code.add(index, depth), size(PANEL))
        code.call_llvm("prefetch.p0", ir.VoidType(), ahead, word(0), word(3), word(1))
        for (row, column), slot in sums.items():
            own = code.spread(code.read(at(at(first, size(row), row_stride), index, inner_stride), word))
            code.store(_add_products(code, dtype, code.load(slot), own, seconds[column]), slot)
    as_floats = code.sitofp if dtype == types.int16 else code.bitcast
    results = [code.fmul(as_floats(code.load(slot), FLOATS.llvm), code.spread(scale)) for slot in sums.values()]
    pointers = [at(out, size(row), out_stride, column) for row, column in places]
    with code.if_else(adds) as (adding, replacing):
        with adding:
            for pointer, result in zip(pointers, results, strict=True):
                code.write(pointer, code.fadd(result, code.read(pointer, FLOATS.llvm)))
        with replacing:
            for pointer, result in zip(pointers, results, strict=True):
                code.write(pointer, result)


@helper
def multiply(first: Array, start: int, n_rows: int, panels: Array, scale: float, out: Array) -> None:
    """Some of `first`'s rows, times the panels. Both it and `out` have rows to spare, up to a whole tile."""
    pair = per_word(first)
    n_words, most = panels.shape[1], MAX_TERMS // pair
    strides = first.shape[1] // pair, 1, out.shape[1]
    for word in range(0, n_words, most):
        depth = min(most, n_words - word)
        for panel in range(len(panels)):
            for row in range(0, n_rows, TILE_ROWS):
                own, other = (start + row, word * pair), (panel, word, 0)
                _multiply_tile(first, own, panels, other, out, (row, panel * PANEL), *strides, depth, scale, word > 0)


@helper
def add_transposed_product(first: Array, n_terms: int, panels: Array, scale: float, out: Array) -> None:
    """`first` is a single panel, whose columns are the product's rows."""
    pair = per_word(first)
    strides, depth = (1, len(out), out.shape[1]), (n_terms + pair - 1) // pair
    for panel in range(len(panels)):
        for row in range(0, len(out), TILE_ROWS):
            place = row, panel * PANEL
            _multiply_tile(first, (0, row * pair), panels, (panel, 0, 0), out, place, *strides, depth, scale, True)
