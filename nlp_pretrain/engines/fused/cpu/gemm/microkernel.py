"""C = A @ B, one register tile of `MICRO_ROWS` x `PANEL` at a time.

B is packed in panels of `PANEL` columns, with shape (panels, dwords along K + corrections, PANEL * values per dword).
K is summed in blocks of `K_BLOCK`. A panel ends with a row of zero-point corrections for each block, in reverse order.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import CACHE_LINE, Floats
from .....jit.compiling import inlined
from .....jit.internals import cgutils, ir, types
from .....jit.intrinsics import FLOATS, I32, UINTS, Builder, Value, emits_ir
from .....jit.memory import prefetch
from .....jit.target import LANES
from .arithmetic import accumulator_to_floats, multiply_add, per_dword

# An array in one of the formats of `jit.memory`.
Operand: TypeAlias = NDArray[np.number[Any]]
# A tile's accumulators fill three quarters of the vector registers.
MICRO_ROWS = 12 if LANES == 16 else 6
PANEL = 2 * LANES
# The most products that one accumulator sums. The more there are, the smaller the integers must be.
K_BLOCK = 384
_UNIT_SCALES = np.ones(MICRO_ROWS, np.float32)


@emits_ir(lambda *arg_types: types.void)
def _microkernel(
    builder: Builder,
    a: Value,
    a_index: Value,
    row_scales: Value,
    row_scales_index: Value,
    b: Value,
    b_index: Value,
    corrections: Value,
    corrections_index: Value,
    c: Value,
    c_index: Value,
    strides: Value,
    depth: Value,
    scale: Value,
    accumulates: Value,
) -> None:
    """C[i, j] = scale * row_scales[i] * sum_k A[i, k] * B[k, j] for one tile, added to C if `accumulates`.

    Each array is followed by the index at which the tile starts in it. `depth` is K, in dwords. `strides` are in dwords
    too: A's along its rows and along K, B's from one panel to the next, and C's along its rows.
    """
    dtype = builder.dtype(0)
    constant = depth.type
    a_row_stride, a_k_stride, panel_stride, c_stride = builder.unpack(strides)

    def dword_pointer(position: int, array: Value, index: Value) -> Value:
        return builder.bitcast(builder.pointer(position, array, index), I32.as_pointer())

    def advance(start: Value, count: Value, stride: Value, offset: int = 0) -> Value:
        return builder.gep(start, [builder.add(builder.mul(count, stride), constant(offset))])

    def load_panel_row(start: Value, k: Value) -> dict[int, Value]:
        return {column: builder.read(advance(start, k, constant(PANEL), column), UINTS.llvm) for column in (0, LANES)}

    a = dword_pointer(0, a, a_index)
    row_scales = dword_pointer(2, row_scales, row_scales_index)
    b = dword_pointer(4, b, b_index)
    corrections = dword_pointer(6, corrections, corrections_index)
    c = dword_pointer(8, c, c_index)

    initial = dict.fromkeys((0, LANES), UINTS.llvm(None))
    if dtype.itemsize == 1:
        initial = load_panel_row(corrections, constant(0))
    accumulators = {
        (row, column): cgutils.alloca_once_value(builder.ir_builder, initial[column])
        for row in range(MICRO_ROWS)
        for column in initial
    }
    next_panel = builder.gep(b, [panel_stride])
    with builder.loop_without_unrolling(depth) as k:
        b_vectors = load_panel_row(b, k)
        builder.call_llvm("prefetch.p0", ir.VoidType(), advance(next_panel, k, constant(PANEL)), I32(0), I32(3), I32(1))
        for (row, column), slot in accumulators.items():
            a_vector = builder.splat(builder.read(advance(advance(a, constant(row), a_row_stride), k, a_k_stride), I32))
            builder.store(multiply_add(builder, dtype, builder.load(slot), a_vector, b_vectors[column]), slot)

    results = []
    for (row, _), slot in accumulators.items():
        row_scale = builder.splat(builder.read(builder.gep(row_scales, [constant(row)]), FLOATS.llvm.element))
        sums = accumulator_to_floats(builder, dtype, builder.load(slot))
        results.append(builder.fmul(sums, builder.fmul(row_scale, builder.splat(scale))))
    pointers = [advance(c, constant(row), c_stride, column) for row, column in accumulators]
    with builder.if_else(accumulates) as (adding, replacing):
        with adding:
            for pointer, result in zip(pointers, results, strict=True):
                builder.write(pointer, builder.fadd(result, builder.read(pointer, FLOATS.llvm)))
        with replacing:
            for pointer, result in zip(pointers, results, strict=True):
                builder.write(pointer, result)


@inlined
def gemm(a: Operand, row_scales: Floats, n_rows: int, k_size: int, b: Operand, scale: float, c: Floats) -> None:
    """C = scale * row_scales[:, None] * (A[:n_rows, :k_size] @ B), with B in panels.

    `a`, `row_scales` and `c` must have spare rows, up to a multiple of `MICRO_ROWS`.
    """
    pack = per_dword(a)
    panel_length = b.shape[1]
    strides = a.shape[1] // pack, 1, panel_length * PANEL, c.shape[1]
    for k in range(0, k_size, K_BLOCK):
        depth = min(K_BLOCK, k_size - k) // pack
        for panel in range(len(b)):
            b_index = panel, k // pack, 0
            corrections = panel, panel_length - 1 - k // K_BLOCK, 0
            for row in range(0, n_rows, MICRO_ROWS):
                c_index = row, panel * PANEL
                _microkernel(
                    a,
                    (row, k),
                    row_scales,
                    (row,),
                    b,
                    b_index,
                    b,
                    corrections,
                    c,
                    c_index,
                    strides,
                    depth,
                    scale,
                    k > 0,
                )


@inlined
def add_transposed_gemm(a: Operand, k_size: int, b: Operand, scale: float, c: Floats, next_a: Operand) -> None:
    """C += scale * (A.T @ B), for a K of at most `K_BLOCK`. A is one panel, with a column for each row of C.

    `next_a` is the next call's A. Another core may have written it, so a little of it is prefetched with each tile.
    """
    pack = per_dword(a)
    panel_length = b.shape[1]
    strides = 1, len(c), panel_length * PANEL, c.shape[1]
    depth = (k_size + pack - 1) // pack
    line = 0
    lines_per_tile = 4 * depth * MICRO_ROWS // (CACHE_LINE * len(b)) + 1
    for panel in range(len(b)):
        b_index = panel, 0, 0
        corrections = panel, panel_length - 1, 0
        for row in range(0, len(c), MICRO_ROWS):
            prefetch(next_a, line, lines_per_tile)
            line += lines_per_tile
            a_index = 0, row * pack
            c_index = row, panel * PANEL
            _microkernel(
                a, a_index, _UNIT_SCALES, (0,), b, b_index, b, corrections, c, c_index, strides, depth, scale, True
            )
