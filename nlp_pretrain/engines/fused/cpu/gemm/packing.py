"""Packing an operand into panels, and the zero-point corrections and norms that an int8 gemm needs of them."""

import numpy as np

from .....jit.compiling import inlined
from .....jit.internals import ir
from .....jit.intrinsics import I32, UINTS, Builder, Value, emits_ir
from .....jit.memory import load, store
from .....jit.simd import floats, maximum, reduce_max, uints
from .....jit.target import LANES
from .arithmetic import (
    BYTES,
    HAS_HALF_SUMS,
    HAS_ZERO_POINT,
    has_half_sums,
    is_int8,
    multiply_add,
    multiply_bytes,
    per_dword,
    values_per_dword,
)
from .microkernel import K_BLOCK, K_UNROLL, Operand

# The zero point, in each byte of a dword.
_ZERO_POINTS = 0x80808080


@emits_ir(lambda rows, index: UINTS)
def _load_interleaved(builder: Builder, rows: Value, index: Value) -> Value:
    """For `LANES` columns, a dword of each column's values from `index`'s row downwards."""
    start = builder.pointer(0, rows, index)
    length = builder.row_length(0, rows)
    n_rows = values_per_dword(builder.dtype(0))
    pointers = (builder.gep(start, [builder.mul(length, length.type(row))]) for row in range(n_rows))
    vectors = [builder.read(pointer, builder.element_vector_type(0)) for pointer in pointers]
    while len(vectors) > 1:
        order = ir.VectorType(I32, 2 * LANES)([i // 2 + i % 2 * LANES for i in range(2 * LANES)])
        wider = ir.VectorType(ir.IntType(2 * vectors[0].type.element.width), LANES)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.bitcast(builder.shuffle_vector(first, second, order), wider) for first, second in pairs]
    return builder.bitcast(vectors[0], UINTS.llvm)


@inlined
def pack_rows(rows: Operand, n_rows: int, panels: Operand, first_k: int) -> None:
    """Copy `rows[:n_rows]` into the panels, from `first_k` along K. Later rows are zeroed as padding."""
    pack = per_dword(rows)
    dwords = panels.view(np.uint32)
    width = dwords.shape[2]
    depth = (n_rows + K_UNROLL * pack - 1) // (K_UNROLL * pack) * K_UNROLL
    for row in range(n_rows, depth * pack):
        for j in range(0, rows.shape[1], LANES):
            store(rows, (row, j), floats(0))
    for panel in range(len(panels)):
        for k in range(depth):
            for j in range(0, width, LANES):
                store(dwords, (panel, first_k // pack + k, j), _load_interleaved(rows, (k * pack, panel * width + j)))


@emits_ir(lambda panels, vector: UINTS)
def _half_sums_of_squares(builder: Builder, panels: Value, vector: Value) -> Value:
    """In each half of a dword, the sum of its two values' squares. `panels` only gives their format."""
    if not HAS_HALF_SUMS:
        # It is never called, but the instruction can't be emitted.
        return vector
    zero_points = _ZERO_POINTS if builder.dtype(0) == np.uint8 else 0
    signed = builder.bitcast(builder.xor(vector, UINTS.llvm(zero_points)), BYTES)
    is_negative = builder.icmp_signed("<", signed, BYTES(None))
    magnitudes = builder.select(is_negative, builder.sub(BYTES(None), signed), signed)
    return multiply_bytes(builder, magnitudes, magnitudes)


@emits_ir(lambda accumulator, vector: UINTS)
def _add_correction(builder: Builder, accumulator: Value, vector: Value) -> Value:
    """`accumulator - 128 * sum(bytes)` for each dword, in the microkernel's format of accumulators."""
    negated = builder.bitcast(builder.sub(BYTES(None), builder.bitcast(vector, BYTES)), UINTS.llvm)
    return multiply_add(builder, np.dtype(np.uint8), accumulator, UINTS.llvm(_ZERO_POINTS), negated)


@inlined
def max_squared_norm(panels: Operand, k_start: int, k_stop: int) -> np.float32:
    """For int8 panels: over all columns and both half sums, the largest squared norm of the values that go into one."""
    dwords = panels.view(np.uint32)
    largest = uints(0)
    for panel in range(len(panels)):
        for j in range(0, dwords.shape[2], LANES):
            both = highs = uints(0)
            for k in range(k_start // 4, (k_stop + 3) // 4):
                squares = _half_sums_of_squares(panels, load(dwords, (panel, k, j)))
                both += squares
                highs += squares >> 16
            largest = maximum(largest, maximum(highs, both - (highs << 16)))
    return np.float32(reduce_max(largest))


@inlined
def finish_panels(panels: Operand, k_size: int) -> np.float32:
    """Write B's zero-point corrections, and return the largest norm that goes into a half sum, where there are such."""
    dwords = panels.view(np.uint32)
    largest = np.float32(1)
    for start in range(0, k_size if HAS_ZERO_POINT and is_int8(panels) else 0, K_BLOCK):
        stop = min(start + K_BLOCK, k_size)
        if has_half_sums(panels):
            largest = max(largest, max_squared_norm(panels, start, stop))
        for panel in range(len(panels)):
            for j in range(0, dwords.shape[2], LANES):
                correction = uints(0)
                for k in range(start // 4, (stop + 3) // 4):
                    correction = _add_correction(correction, load(dwords, (panel, k, j)))
                store(dwords, (panel, panels.shape[1] - 1 - start // K_BLOCK, j), correction)
    return np.sqrt(largest)
