"""A block's forward pass: its product, bias, maxout, layer norm, dropout and residual."""

from typing import NamedTuple

import numpy as np

from ....jit.calls import deferred
from ....jit.compiling import helper
from ....jit.memory import load, store
from ....jit.simd import floats, total, where, words
from ....jit.target import LANES
from ..dropout import Drop
from .dense import list_tiles, multiply_chunk, take_inputs
from .embedding import dropout_factors, row_dropout
from .product import PANEL, Array
from .stage import CHUNK, Kept, Packed, Scratch
from .winograd import ROWS, join_outputs

# Thinc's LayerNorm.
_NORM_EPSILON = np.float32(1e-8)
# A block's small parameters are rows of one array: each piece's bias, and then these. The last is 1 for a real unit.
GAIN, SHIFT, IS_UNIT = -3, -2, -1


class Activations(NamedTuple):
    winners: Array
    normed: Array
    inverse_deviations: Array


class Layer(NamedTuple):
    # Row i reads the inputs from `starts[i]` on. Unless `residual` is -1, the one so far along is added to it.
    starts: Array
    residual: int
    small: Array
    n_units: int
    # Its counted rows say how many there are.
    drop: Drop
    activations: Activations
    # -1 for an input row of padding. Only the first layer has those, and for the others it is empty.
    types: Array


@helper
def take_best(outputs: Array, t: int, start: int, small: Array, best: Array, winners: Array, row: int) -> None:
    """For a panel's width of units. Under Winograd's method it writes three rows, even for a short tile."""
    n_pieces = len(small) + GAIN
    for j in range(start, start + PANEL, LANES):
        a = b = c = floats(0)
        a_won = b_won = c_won = words(0)
        for piece in range(n_pieces):
            column, bias = (j - start) * n_pieces + piece * LANES, load(small, (piece, j))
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
def reads_only_padding(types: Array, start: int, side: int) -> bool:
    """Such a row is its bias alone. That starts at zero, so the layer norm magnifies any rounding in it both ways."""
    count = 0
    for row in range(start, min(start + 2 * side + 1, len(types))):
        count += types[row] < 0
    return count == 2 * side + 1


@helper
def _take_best_bias(small: Array, best: Array, winners: Array, row: int) -> None:
    for j in range(0, small.shape[1], LANES):
        top, won = load(small, (0, j)), words(0)
        for piece in range(1, len(small) + GAIN):
            bias = load(small, (piece, j))
            top, won = where(bias > top, bias, top), where(bias > top, piece, won)
        store(best, (row, j), top)
        store(winners, (row, j), won)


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


@deferred
def maxout(inputs: Array, layer: Layer, packed: Packed, kept: Kept, scratch: Scratch, out: Array) -> None:
    starts, residual, small, n_units, drop, activations, types = layer
    starts = starts[: drop.rows[0]]
    n_tiles, bounds = list_tiles(starts, packed, kept), kept.bounds
    for first in range(0, n_tiles, CHUNK):
        count = min(CHUNK, n_tiles - first)
        take_inputs(inputs, starts, first, count, packed, kept, scratch)
        for unit in range(0, small.shape[1], PANEL):
            multiply_chunk(first, count, unit * (len(small) + GAIN), packed, kept, scratch)
            for t in range(count):
                take_best(scratch.outputs, t, unit, small, activations.normed, activations.winners, bounds[first + t])
        for i in range(bounds[first], bounds[first + count]):
            if reads_only_padding(types, starts[i], residual):
                _take_best_bias(small, activations.normed, activations.winners, i)
            normalise(i, small, n_units, drop, activations, out)
            for j in range(0, out.shape[1] if residual >= 0 else 0, LANES):
                store(out, (i, j), load(out, (i, j)) + load(inputs, (starts[i] + residual, j)))
