"""A block's backward pass. It leaves the weights' gradient for later, and keeps what that needs."""

from typing import Any

import numpy as np

from ....jit.compiling import helper, kernel
from ....jit.simd import clear, floats, load, store, total, where, words
from ....jit.target import LANES
from ..dropout import Drop
from .dense import backprop_chunk
from .embedding import dropout_factors, row_dropout
from .maxout import GAIN, IS_UNIT, SHIFT, Activations, reads_only_padding
from .operands import dither, raise_top, set_steps
from .product import Array
from .stage import BLOCK, CHUNK, Kept, Packed, Scratch
from .winograd import GRADIENT_GAINS, PARTS, split_gradients


@helper
def backprop_norm(
    i: int,
    d_out: Array,
    small: Array,
    n_units: int,
    drop: Drop,
    activations: Activations,
    d_small: Array,
    d_best: Array,
) -> Any:
    """Writes the row's gradient before the layer norm to `d_best`, and returns its largest magnitudes."""
    normed, (n_small, width), dropout = activations.normed, small.shape, row_dropout(drop, i)
    gain, shift, sums, along, top = n_small + GAIN, n_small + SHIFT, floats(0), floats(0), words(0)
    for j in range(0, width, LANES):
        gradient, value = load(d_out, (i, j)) * dropout_factors(dropout, j), load(normed, (i, j))
        store(d_small, (shift, j), load(d_small, (shift, j)) + gradient)
        store(d_small, (gain, j), load(d_small, (gain, j)) + gradient * value)
        gradient *= load(small, (gain, j))
        store(d_best, (j,), gradient)
        sums += gradient
        along += gradient * value
    mean, mean_along = total(sums) / np.float32(n_units), total(along) / np.float32(n_units)
    for j in range(0, width, LANES):
        gradient = load(d_best, (j,)) - mean * load(small, (n_small + IS_UNIT, j)) - load(normed, (i, j)) * mean_along
        gradient *= activations.inverse_deviations[i]
        store(d_best, (j,), gradient)
        top = raise_top(top, gradient)
    return top


@helper
def _backprop_best(t: int, i: int, n_rows: int, place: int, winners: Array, scratch: Scratch, d_small: Array) -> None:
    """The tile's rows start at `i` among the winners, and at `place` in `d_best`."""
    d_best, operand, width = scratch.d_best, scratch.gradients, d_small.shape[1]
    for j in range(0, width, LANES):
        a = load(d_best, (place * width + j,))
        b = load(d_best, ((place + 1) * width + j,)) if n_rows > 1 else floats(0)
        c = load(d_best, ((place + 2) * width + j,)) if n_rows > 2 else floats(0)
        a_won, b_won, c_won = load(winners, (i, j)), load(winners, (i + 1, j)), load(winners, (i + 2, j))
        noise = dither(operand, i, j)
        for piece in range(len(d_small) + GAIN):
            summed, column = where(a_won == piece, a, 0), piece * width + j
            if len(operand) == 1:
                store(operand, (0, t, column), summed * scratch.inverses[0] + noise)
            else:
                parts = split_gradients((summed, where(b_won == piece, b, 0), where(c_won == piece, c, 0)))
                for part in range(PARTS):
                    store(operand, (part, t, column), parts[part] * scratch.inverses[part] + noise)
                # The part at the point 1 is the three rows' sum.
                summed = parts[1]
            store(d_small, (piece, j), load(d_small, (piece, j)) + summed)


@helper
def _move_to_bias(i: int, winners: Array, d_best: Array, d_small: Array) -> None:
    """A row that reads only padding has no other gradient. As an operand, it would leave the rest no precision."""
    for j in range(0, d_small.shape[1], LANES):
        for piece in range(len(d_small) + GAIN):
            gradient = where(load(winners, (i, j)) == piece, load(d_best, (j,)), 0)
            store(d_small, (piece, j), load(d_small, (piece, j)) + gradient)
        store(d_best, (j,), floats(0))


@kernel
def backprop_maxout(
    d_out: Array,
    starts: Array,
    residual: int,
    packed: Packed,
    small: Array,
    n_units: int,
    drop: Drop,
    kept: Kept,
    scratch: Scratch,
    activations: Activations,
    types: Array,
    d_small: Array,
    d_inputs: Array,
) -> None:
    n_tiles, bounds = kept.entry[0], kept.bounds
    width = small.shape[1]
    clear(d_small)
    clear(d_inputs)
    for first in range(0, n_tiles, CHUNK):
        first_row = bounds[first - first % BLOCK]
        if first % BLOCK == 0:
            top = words(0)
            for i in range(first_row, bounds[min(first + BLOCK, n_tiles)]):
                d_best = scratch.d_best[(i - first_row) * width :]
                own = backprop_norm(i, d_out, small, n_units, drop, activations, d_small, d_best)
                if reads_only_padding(types, starts[i], residual):
                    _move_to_bias(i, activations.winners, d_best, d_small)
                else:
                    top = where(own > top, own, top)
                for j in range(0, d_out.shape[1] if residual >= 0 else 0, LANES):
                    row = starts[i] + residual
                    store(d_inputs, (row, j), load(d_inputs, (row, j)) + load(d_out, (i, j)))
            set_steps(scratch.gradients, top, GRADIENT_GAINS, kept.steps[first // BLOCK, 1], scratch.inverses)
        count = min(CHUNK, n_tiles - first)
        for t in range(count):
            i, n_rows = bounds[first + t], bounds[first + t + 1] - bounds[first + t]
            _backprop_best(t, i, n_rows, i - first_row, activations.winners, scratch, d_small)
        backprop_chunk(first, count, starts, packed, kept, scratch, d_inputs)
