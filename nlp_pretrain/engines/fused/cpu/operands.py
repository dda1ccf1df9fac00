"""Scaling and narrowing what is multiplied.

An integer operand stands for its values divided by a step. The other precisions have a step of 1.

No sum can overflow. In int16, the largest integers are small enough for a whole run. In int8, half a sum is at most
the product of its two operands' norms, so each step is also set by the `room` that the other operand leaves.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ....jit.compiling import helper
from ....jit.memory import load, store
from ....jit.simd import Code, alternate_totals, floats, greatest, instructions, larger, magnitude, words
from ....jit.target import LANES
from .panels import has_bytes
from .product import PANEL, RUN, Array
from .terms import holds_integers

# Two raised bytes times two signed ones must fit 16 bits.
_LARGEST = {types.int16: 2363, types.uint8: 127, types.int8: 64}
LARGEST_HALF = np.float32(32767)
# So that the product of two steps is never denormal.
LEAST_STEP = np.float32(1e-15)
_NOISES = 4096
_NOISE = np.resize((np.random.default_rng(0).permutation(_NOISES) + 0.5) / _NOISES - 0.5, _NOISES + LANES).astype("f")


@instructions(lambda operand: types.boolean)
def is_scaled(code: Code, operand: Any) -> Any:
    return ir.IntType(1)(holds_integers(code.kinds[0].dtype))


@instructions(lambda operand: types.float32)
def _per_largest(code: Code, operand: Any) -> Any:
    return ir.FloatType()(1 / _LARGEST.get(code.kinds[0].dtype, 1))


@helper
def track_top(top: Any, vector: Any) -> Any:
    """The largest magnitudes so far, as words, among which NaN is the largest."""
    return larger(top, words(magnitude(vector)))


@helper
def largest(top: Any) -> Any:
    return np.uint32(greatest(top)).view(np.float32)


@helper
def step_for(operand: Array, top: float, least: float) -> Any:
    """The finest step, from `least` up, at which values up to `top` fit. NaN stays."""
    step = top * _per_largest(operand)
    return (least if step < least else step) if is_scaled(operand) else np.float32(1)


@helper
def room_beside(norm: float, n_terms: int) -> float:
    """The norm that an operand may have if the other's is `norm`. Rounding may then add up to 1 to each term."""
    return LARGEST_HALF / norm - np.sqrt(np.float32(min(n_terms, RUN) // 2))


@helper
def dither(row: int, column: int) -> Any:
    """Added before rounding where many terms are far below a step, as a softmax's are, and would all be lost.

    Callers add a seed to the row, or a place would round the same way in every step.
    """
    return load(_NOISE, ((row * 1031 + column) & (_NOISES - 1),))


@helper
def measure_row(values: Array, operand: Array, room: float) -> tuple[float, float]:
    """A row's step and its largest magnitude."""
    top = norms = words(0)
    for start in range(0, len(values) if is_scaled(operand) else 0, RUN):
        first = second = floats(0)
        for j in range(start, min(start + RUN, len(values)), PANEL):
            a, b = load(values, (j,)), load(values, (j + LANES,))
            top, first, second = track_top(track_top(top, a), b), first + a * a, second + b * b
        norms = track_top(norms, alternate_totals(first + second))
    least = LEAST_STEP + (np.sqrt(largest(norms)) / room if has_bytes(operand) else np.float32(0))
    return step_for(operand, largest(top), least), largest(top)


@helper
def narrow_row(values: Array, step: float, operand: Array, row: int, dither_row: int) -> None:
    """A `dither_row` of -1 means none."""
    inverse = np.float32(1) / step if is_scaled(operand) else np.float32(1)
    for j in range(0, len(values), LANES):
        value = load(values, (j,)) * inverse
        store(operand, (row, j), value + dither(dither_row, j) if dither_row >= 0 and is_scaled(operand) else value)
