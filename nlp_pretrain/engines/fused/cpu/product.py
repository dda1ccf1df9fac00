"""Matrix products, a tile of registers at a time.

The second operand is in panels, as (panel, word along the inner dimension, the panel's columns' words). The inner
dimension is summed in runs, and a panel ends with each run's offsets, the first run's last.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ....jit.compiling import helper
from ....jit.memory import CACHE_LINE, prefetch
from ....jit.simd import FLOATS, WORDS, Code, instructions
from ....jit.target import LANES
from .terms import add_terms, as_floats, per_word

Array = Any
# A tile's sums fill three quarters of the registers.
TILE_ROWS, PANEL = 12 if LANES == 16 else 6, 2 * LANES
# The most terms in a run. The more there are, the smaller integers must be.
RUN = 384
_ONES = np.ones(TILE_ROWS, np.float32)


@instructions(lambda *kinds: types.void)
def _multiply_tile(code: Code, *arguments: Any) -> None:
    """Strides and the depth are in words. The sums, times the scale and a row's step, replace or add to the output."""
    row_stride, inner_stride, panel_stride, out_stride, depth, scale, adds = arguments[10:]
    dtype, word, size = code.kinds[0].dtype, WORDS.llvm.element, depth.type
    first, steps, second, offsets, out = (
        code.bitcast(code.pointer(at, *arguments[at : at + 2]), word.as_pointer()) for at in range(0, 10, 2)
    )

    def at(start: Any, count: Any, stride: Any, more: int = 0) -> Any:
        return code.gep(start, [code.add(code.mul(count, stride), size(more))])

    def panel_row(start: Any, index: Any) -> dict[int, Any]:
        return {column: code.read(at(start, index, size(PANEL), column), WORDS.llvm) for column in (0, LANES)}

    starts = panel_row(offsets, size(0)) if dtype.bitwidth == 8 else dict.fromkeys((0, LANES), WORDS.llvm(None))
    places = [(row, column) for row in range(TILE_ROWS) for column in starts]
    sums = {(row, column): cgutils.alloca_once_value(code.builder, starts[column]) for row, column in places}
    next_panel = code.gep(second, [panel_stride])
    with code.rolled_loop(depth) as index:
        seconds = panel_row(second, index)
        code.call_llvm("prefetch.p0", ir.VoidType(), at(next_panel, index, size(PANEL)), word(0), word(3), word(1))
        for (row, column), slot in sums.items():
            own = code.spread(code.read(at(at(first, size(row), row_stride), index, inner_stride), word))
            code.store(add_terms(code, dtype, code.load(slot), own, seconds[column]), slot)
    results = []
    for (row, _), slot in sums.items():
        step = code.spread(code.read(code.gep(steps, [size(row)]), FLOATS.llvm.element))
        results.append(code.fmul(as_floats(code, dtype, code.load(slot)), code.fmul(step, code.spread(scale))))
    pointers = [at(out, size(row), out_stride, column) for row, column in places]
    with code.if_else(adds) as (adding, replacing):
        with adding:
            for pointer, result in zip(pointers, results, strict=True):
                code.write(pointer, code.fadd(result, code.read(pointer, FLOATS.llvm)))
        with replacing:
            for pointer, result in zip(pointers, results, strict=True):
                code.write(pointer, result)


@helper
def multiply(first: Array, steps: Array, n_rows: int, n_terms: int, panels: Array, scale: float, out: Array) -> None:
    """`first`, its rows' steps and `out` have rows to spare, up to a whole tile."""
    size, length = per_word(first), panels.shape[1]
    strides = first.shape[1] // size, 1, length * PANEL, out.shape[1]
    for term in range(0, n_terms, RUN):
        depth = min(RUN, n_terms - term) // size
        for panel in range(len(panels)):
            second = panels, (panel, term // size, 0), panels, (panel, length - 1 - term // RUN, 0)
            for row in range(0, n_rows, TILE_ROWS):
                own, place = (first, (row, term), steps, (row,)), (out, (row, panel * PANEL))
                _multiply_tile(*own, *second, *place, *strides, depth, scale, term > 0)


@helper
def add_transposed_product(first: Array, n_terms: int, panels: Array, scale: float, out: Array, then: Array) -> None:
    """For one run. `first` is a single panel, whose columns are the product's rows.

    `then` is the next one. Another core may have written it, so it is fetched meanwhile, a little with each tile.
    """
    size, length = per_word(first), panels.shape[1]
    strides, depth = (1, len(out), length * PANEL, out.shape[1]), (n_terms + size - 1) // size
    line, n_lines = 0, 4 * depth * TILE_ROWS // (CACHE_LINE * len(panels)) + 1
    for panel in range(len(panels)):
        second = panels, (panel, 0, 0), panels, (panel, length - 1, 0)
        for row in range(0, len(out), TILE_ROWS):
            prefetch(then, line, n_lines)
            line += n_lines
            own, place = (first, (0, row * size), _ONES, (0,)), (out, (row, panel * PANEL))
            _multiply_tile(*own, *second, *place, *strides, depth, scale, True)
