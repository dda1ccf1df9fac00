"""Putting rows into panels whose inner dimension they run along, and what a product of bytes must know of those."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ....jit.compiling import helper
from ....jit.memory import load, store
from ....jit.simd import WORDS, Code, floats, greatest, instructions, larger, words
from ....jit.target import LANES
from .product import RUN, Array
from .terms import BYTES, add_terms, multiply_bytes, per_word

_RAISE = 0x80808080


@instructions(lambda rows, index: WORDS)
def _interleaved(code: Code, rows: Any, index: Any) -> Any:
    """A word for each column, made of the numbers from that row down."""
    element, start = code.context.get_data_type(code.kinds[0].dtype), code.pointer(0, rows, index)
    length, size = code.row_length(0, rows), 32 // code.kinds[0].dtype.bitwidth
    pointers = (code.gep(start, [code.mul(length, length.type(row))]) for row in range(size))
    vectors = [code.read(pointer, ir.VectorType(element, LANES)) for pointer in pointers]
    while len(vectors) > 1:
        order = ir.VectorType(ir.IntType(32), 2 * LANES)([i // 2 + i % 2 * LANES for i in range(2 * LANES)])
        wider = ir.VectorType(ir.IntType(2 * vectors[0].type.element.width), LANES)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [code.bitcast(code.shuffle_vector(*pair, order), wider) for pair in pairs]
    return code.bitcast(vectors[0], WORDS.llvm)


@helper
def to_panels(rows: Array, n_rows: int, panels: Array, first_row: int) -> None:
    """Spare rows are zeroed to fill the last word."""
    size, as_words = per_word(rows), panels.view(np.uint32)
    width, n_words = as_words.shape[2], (n_rows + size - 1) // size
    for row in range(n_rows, n_words * size):
        for j in range(0, rows.shape[1], LANES):
            store(rows, (row, j), floats(0))
    for panel in range(len(panels)):
        for j in range(0, width, LANES):
            for word in range(n_words):
                found = _interleaved(rows, (word * size, panel * width + j))
                store(as_words, (panel, first_row // size + word, j), found)


@instructions(lambda operand: types.boolean)
def has_bytes(code: Code, operand: Any) -> Any:
    return ir.IntType(1)(code.kinds[0].dtype.bitwidth == 8)


@instructions(lambda panels, vector: WORDS)
def _squares(code: Code, panels: Any, vector: Any) -> Any:
    """In each half of a word, the sum of its bytes' squares."""
    signed = code.bitcast(code.xor(vector, WORDS.llvm(_RAISE * (code.kinds[0].dtype == types.uint8))), BYTES)
    sizes = code.select(code.icmp_signed("<", signed, BYTES(None)), code.sub(BYTES(None), signed), signed)
    return code.bitcast(multiply_bytes(code, sizes, sizes), WORDS.llvm)


@instructions(lambda sums, vector: WORDS)
def _take_out_raise(code: Code, sums: Any, vector: Any) -> Any:
    negated = code.bitcast(code.sub(BYTES(None), code.bitcast(vector, BYTES)), WORDS.llvm)
    return add_terms(code, types.int8, sums, WORDS.llvm(_RAISE), negated)


@helper
def largest_square(panels: Array, start: int, stop: int) -> Any:
    """Of bytes between those terms: the largest squared norm of what goes into one half of a column's sum."""
    as_words, top = panels.view(np.uint32), words(0)
    for panel in range(len(panels)):
        for j in range(0, as_words.shape[2], LANES):
            both = highs = words(0)
            for word in range(start // 4, (stop + 3) // 4):
                squares = _squares(panels, load(as_words, (panel, word, j)))
                both, highs = both + squares, highs + (squares >> 16)
            top = larger(top, larger(highs, both - (highs << 16)))
    return np.float32(greatest(top))


@helper
def finish_panels(panels: Array, n_terms: int) -> float:
    """Write a second operand's offsets, and return the largest norm of what goes into half a sum."""
    as_words, top = panels.view(np.uint32), np.float32(1)
    for start in range(0, n_terms if has_bytes(panels) else 0, RUN):
        stop = min(start + RUN, n_terms)
        top = max(top, largest_square(panels, start, stop))
        for panel in range(len(panels)):
            for j in range(0, as_words.shape[2], LANES):
                sums = words(0)
                for word in range(start // 4, (stop + 3) // 4):
                    sums = _take_out_raise(sums, load(as_words, (panel, word, j)))
                store(as_words, (panel, panels.shape[1] - 1 - start // RUN, j), sums)
    return np.sqrt(top)
