"""A block's kernels: its product, bias, maxout, layer norm, dropout and residual, in one pass each way."""

from typing import Any, NamedTuple

import numpy as np

from ....jit.compiling import helper, kernel
from ....jit.simd import clear, floats, load, store, total, where, words
from ....jit.target import LANES
from ..dropout import Drop
from .dense import backprop_chunk, list_tiles, multiply_chunk, take_block
from .embedding import dropout_factors, row_dropout
from .operands import dither, raise_top, set_steps
from .product import Array
from .stage import BLOCK, CHUNK, Kept, Packed, Scratch
from .winograd import GRADIENT_GAINS, PARTS, ROWS, join_outputs, split_gradients

# Thinc's LayerNorm.
_NORM_EPSILON = np.float32(1e-8)
# A block's small parameters are rows of one array: each piece's bias, and then these. The last is 1 for a real unit.
GAIN, SHIFT, IS_UNIT = -3, -2, -1


class Activations(NamedTuple):
    winners: Array
    normed: Array
    inverse_deviations: Array


@helper
def take_best(outputs: Array, t: int, small: Array, best: Array, winners: Array, row: int) -> None:
    """Under Winograd's method it writes three rows, for which there is room even after a short tile."""
    width = small.shape[1]
    for j in range(0, width, LANES):
        a = b = c = floats(0)
        a_won = b_won = c_won = words(0)
        for piece in range(len(small) + GAIN):
            column, bias = piece * width + j, load(small, (piece, j))
            x = y = z = load(outputs, (0, t, column))
            if len(outputs) > 1:
                parts = x, load(outputs, (1, t, column)), load(outputs, (2, t, column))
                x, y, z = join_outputs((*parts, load(outputs, (3, t, column)), load(outputs, (4, t, column))))
            x, y, z = x + bias, y + bias, z + bias
            if piece == 0:
                a, b, c = x, y, z
            else:
                a_won, b_won, c_won = where(x > a, piece, a_won), where(y > b, piece, b_won), where(z > c, piece, c_won)
                a, b, c = where(x > a, x, a), where(y > b, y, b), where(z > c, z, c)
        bests, won = (a, b, c), (a_won, b_won, c_won)
        for k in range(ROWS):
            if k == 0 or len(outputs) > 1:
                store(best, (row + k, j), bests[k])
                store(winners, (row + k, j), won[k])


@helper
def normalise(i: int, small: Array, n_units: int, drop: Drop, activations: Activations, out: Array) -> None:
    normed, (n_small, width) = activations.normed, small.shape
    sums, squares, per_unit = floats(0), floats(0), np.float32(1 / n_units)
    for j in range(0, width, LANES):
        sums += load(normed, (i, j))
    mean = total(sums) * per_unit
    for j in range(0, width, LANES):
        centred = (load(normed, (i, j)) - mean) * load(small, (n_small + IS_UNIT, j))
        store(normed, (i, j), centred)
        squares += centred * centred
    inverse = activations.inverse_deviations[i] = np.float32(1) / np.sqrt(total(squares) * per_unit + _NORM_EPSILON)
    dropout = row_dropout(drop, i)
    for j in range(0, width, LANES):
        value = load(normed, (i, j)) * inverse
        store(normed, (i, j), value)
        value = value * load(small, (n_small + GAIN, j)) + load(small, (n_small + SHIFT, j))
        store(out, (i, j), value * dropout_factors(dropout, j))


@kernel
def maxout(
    inputs: Array,
    starts: Array,
    residual: int,
    packed: Packed,
    small: Array,
    n_units: int,
    drop: Drop,
    kept: Kept,
    scratch: Scratch,
    activations: Activations,
    out: Array,
) -> None:
    """Row i reads the inputs from `starts[i]` on. Unless `residual` is -1, the one so far along is added to it."""
    n_tiles, bounds = list_tiles(starts, packed, kept), kept.bounds
    for first in range(0, n_tiles, CHUNK):
        if first % BLOCK == 0:
            take_block(inputs, starts, first, min(BLOCK, n_tiles - first), kept, scratch)
        count = min(CHUNK, n_tiles - first)
        multiply_chunk(first, count, packed, kept, scratch)
        for t in range(count):
            take_best(scratch.outputs, t, small, activations.normed, activations.winners, bounds[first + t])
        for i in range(bounds[first], bounds[first + count]):
            normalise(i, small, n_units, drop, activations, out)
            for j in range(0, out.shape[1] if residual >= 0 else 0, LANES):
                store(out, (i, j), load(out, (i, j)) + load(inputs, (starts[i] + residual, j)))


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
                own = backprop_norm(
                    i, d_out, small, n_units, drop, activations, d_small, scratch.d_best[(i - first_row) * width :]
                )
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
