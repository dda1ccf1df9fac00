"""C = A @ B, one register tile of `MICRO_ROWS` x `PANEL` at a time.

B is packed in panels of `PANEL` columns, with shape (panels, dwords along K + corrections, PANEL * values per dword).
K is summed in blocks of `K_BLOCK`. A panel ends with a row of zero-point corrections for each block, in reverse order.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats, Ints
from .....jit.compiling import inlined
from .....jit.internals import cgutils, ir, types
from .....jit.intrinsics import FLOATS, I32, UINTS, Builder, Value, emits_ir
from .....jit.memory import prefetch_at
from .....jit.target import LANES, N_VECTORS
from .arithmetic import accumulator_to_floats, multiply_add, per_dword
from .prefetch import take_prefetch

# An array in one of the formats of `jit.memory`.
Operand: TypeAlias = NDArray[np.number[Any]]
_TILE_VECTORS = 2
# A tile's accumulators fill three quarters of the registers. That leaves room for a row of B, and for A's broadcast.
MICRO_ROWS = N_VECTORS * 3 // 4 // _TILE_VECTORS
PANEL = _TILE_VECTORS * LANES
# The most products that one accumulator sums. The more there are, the smaller the integers must be.
K_BLOCK = 384
# The dwords along K in one turn of the loop. Operands are padded with zeros to a multiple of it.
K_UNROLL = 2
_PANEL_ROW_BYTES = 4 * PANEL
# For each step along K, which does four times the work with AVX-512.
_PREFETCH_BYTES = 64 if LANES == 16 else 16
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
    prefetch_address: Value,
    prefetch_stride: Value,
) -> None:
    """C[i, j] = scale * row_scales[i] * sum_k A[i, k] * B[k, j] for one tile, added to C if `accumulates`.

    Each array is followed by the index at which the tile starts in it. `depth` is K, in dwords. `strides` are in dwords
    too: A's along its rows and along K, and C's along its rows. Step k along K prefetches the byte at
    `prefetch_address + k * prefetch_stride`.
    """
    dtype = builder.dtype(0)
    constant = depth.type
    a_row_stride, a_k_stride, c_stride = builder.unpack(strides)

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
    if dtype == np.uint8:
        initial = load_panel_row(corrections, constant(0))
    accumulators = {
        (row, column): cgutils.alloca_once_value(builder.ir_builder, initial[column])
        for row in range(MICRO_ROWS)
        for column in initial
    }
    prefetched = builder.inttoptr(prefetch_address, ir.IntType(8).as_pointer())
    n_iterations = builder.udiv(builder.add(depth, constant(K_UNROLL - 1)), constant(K_UNROLL))
    with builder.loop_without_unrolling(n_iterations) as iteration:
        for offset in range(K_UNROLL):
            k = builder.add(builder.mul(iteration, constant(K_UNROLL)), constant(offset))
            b_vectors = load_panel_row(b, k)
            prefetch_at(builder, advance(prefetched, k, prefetch_stride))
            for row in range(MICRO_ROWS):
                dword = builder.read(advance(advance(a, constant(row), a_row_stride), k, a_k_stride), I32)
                a_vector = builder.splat(dword)
                for column, b_vector in b_vectors.items():
                    slot = accumulators[row, column]
                    builder.store(multiply_add(builder, dtype, builder.load(slot), a_vector, b_vector), slot)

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
def _choose_prefetch(b: Operand, panel: int, k: int, depth: int, row: int, queue: Ints) -> tuple[int, int]:
    """The address and stride for a tile. A panel's first tile fetches the next panel, and the others the queue."""
    next_panel = np.int64(b.ctypes.data) + ((panel + 1) * b.shape[1] + k) * _PANEL_ROW_BYTES
    if row == 0:
        return next_panel, _PANEL_ROW_BYTES
    return take_prefetch(queue, depth * _PREFETCH_BYTES, next_panel), _PREFETCH_BYTES


@inlined
def gemm(
    a: Operand, row_scales: Floats, n_rows: int, k_size: int, b: Operand, scale: float, c: Floats, prefetches: Ints
) -> None:
    """C = scale * row_scales[:, None] * (A[:n_rows, :k_size] @ B), with B in panels.

    `a`, `row_scales` and `c` must have spare rows, up to a multiple of `MICRO_ROWS`.
    """
    pack = per_dword(a)
    strides = a.shape[1] // pack, 1, c.shape[1]
    for k in range(0, k_size, K_BLOCK):
        depth = min(K_BLOCK, k_size - k) // pack
        for panel in range(len(b)):
            corrections = panel, b.shape[1] - 1 - k // K_BLOCK, 0
            for row in range(0, n_rows, MICRO_ROWS):
                address, stride = _choose_prefetch(b, panel, k // pack, depth, row, prefetches)
                _microkernel(
                    a, (row, k), row_scales, (row,),
                    b, (panel, k // pack, 0), b, corrections,
                    c, (row, panel * PANEL),
                    strides, depth, scale, k > 0, address, stride,
                )  # fmt: skip


@inlined
def transposed_gemm(
    a: Operand, k_size: int, b: Operand, scale: float, c: Floats, accumulates: bool, prefetches: Ints
) -> None:
    """C = scale * (A.T @ B), added to C if `accumulates`, for a K of at most `K_BLOCK`.

    A is one panel, with a column for each row of C.
    """
    pack = per_dword(a)
    strides = 1, len(c), c.shape[1]
    depth = (k_size + pack - 1) // pack
    for panel in range(len(b)):
        for row in range(0, len(c), MICRO_ROWS):
            address, stride = _choose_prefetch(b, panel, 0, depth, row, prefetches)
            _microkernel(
                a, (0, row * pack), _UNIT_SCALES, (0,),
                b, (panel, 0, 0), b, (panel, b.shape[1] - 1, 0),
                c, (row, panel * PANEL),
                strides, depth, scale, accumulates, address, stride,
            )  # fmt: skip
