"""Scaling and narrowing what is multiplied.

An int16 operand stands for its values divided by a step, which is shared by a block of rows and set by their largest.
The other precisions have a step of 1.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ....jit.compiling import helper
from ....jit.simd import Code, floats, greatest, instructions, load, magnitude, store, where, words
from ....jit.target import LANES
from .product import MAX_INTEGER, Array, per_word
from .winograd import INPUT_GAINS, PARTS, split_inputs

# So that the product of two steps is never denormal.
_LEAST = np.float32(1e-12)
_NOISES = 4096
_NOISE = np.random.default_rng(0).uniform(-0.499, 0.499, _NOISES + LANES).astype(np.float32)


@instructions(lambda operand: types.boolean)
def is_scaled(code: Code, operand: Any) -> Any:
    return ir.IntType(1)(code.kinds[0].dtype == types.int16)


@helper
def raise_top(top: Any, vector: Any) -> Any:
    """The largest magnitudes so far, as words, among which NaN is the largest."""
    bits = words(magnitude(vector))
    return where(bits > top, bits, top)


@helper
def top_of(rows: Array, start: int, stop: int) -> Any:
    top = words(0)
    n_values = (stop - start) * rows.shape[1]
    for j in range(0, n_values - LANES + 1, LANES):
        top = raise_top(top, load(rows, (start, j)))
    for j in range(n_values // LANES * LANES, n_values):
        top = raise_top(top, floats(rows[start, j]))
    return top


@helper
def set_steps(operand: Array, top: Any, gains: Array, steps: Array, inverses: Array) -> None:
    """For each part. `gains` are Winograd's, and don't apply where there is only one."""
    largest = np.uint32(greatest(top)).view(np.float32)
    step = (_LEAST if largest < _LEAST else largest) / np.float32(MAX_INTEGER)
    for part in range(len(steps)):
        steps[part] = step * (gains[part] if len(steps) > 1 else 1) if is_scaled(operand) else 1
        inverses[part] = 1 / steps[part]


@helper
def dither(operand: Array, row: int, column: int) -> Any:
    """Added before a gradient is rounded. Without it, a softmax's many small terms would all round to zero."""
    return load(_NOISE, ((row * 1031 + column) & (_NOISES - 1),)) if is_scaled(operand) else floats(0)


@helper
def narrow_inputs(inputs: Array, starts: Array, bounds: Array, steps: Array, inverses: Array, operand: Array) -> None:
    """Tile t has the output rows from `bounds[t]` to the next, and row i reads the inputs from `starts[i]` on."""
    width, size = inputs.shape[1], 3 if len(steps) > 1 else operand.shape[2] // inputs.shape[1]
    top = top_of(inputs, starts[bounds[0]], starts[bounds[-1] - 1] + size) if is_scaled(operand) else words(0)
    set_steps(operand, top, INPUT_GAINS, steps, inverses)
    for t in range(len(bounds) - 1):
        a, last = starts[bounds[t]], starts[bounds[t + 1] - 1] + size - 1
        if len(steps) == 1:
            for j in range(0, size * width, LANES):
                store(operand, (0, t, j), load(inputs, (a, j)) * inverses[0])
            continue
        # A short tile repeats its last input, which bears only on the rows that it lacks.
        d = min(a + 3, last)
        for j in range(0, width, LANES):
            first = load(inputs, (a, j)), load(inputs, (a + 1, j)), load(inputs, (a + 2, j))
            parts = split_inputs((*first, load(inputs, (d, j)), load(inputs, (last, j))))
            for part in range(PARTS):
                store(operand, (part, t, j), parts[part] * inverses[part])


@helper
def to_panels(operand: Array, part: int, n_rows: int, panels: Array, first_row: int) -> None:
    """Copy a part's rows into panels whose inner dimension they run along. An odd last row is paired with zeros."""
    pair, as_words = per_word(operand), panels.view(np.uint32)
    width = as_words.shape[2]
    for panel in range(len(panels)):
        for j in range(0, width, LANES):
            column = panel * width + j
            for word in range(n_rows // pair):
                both = words(load(operand, (part, pair * word, column)))
                if pair == 2:
                    both = both ^ (words(load(operand, (part, 2 * word + 1, column))) << 16)
                store(as_words, (panel, first_row // pair + word, j), both)
            if n_rows % pair:
                store(as_words, (panel, (first_row + n_rows) // 2, j), words(load(operand, (part, n_rows - 1, column))))
