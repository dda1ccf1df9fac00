"""A block's backward pass. It leaves the weights' gradient for later, and keeps what that needs."""

import numpy as np

from ....jit.calls import deferred
from ....jit.compiling import helper
from ....jit.memory import clear, load, store
from ....jit.simd import floats, total, where
from ....jit.target import LANES
from ..dropout import Drop
from .dense import backprop_chunk, take_gradient
from .embedding import dropout_factors, row_dropout
from .maxout import GAIN, IS_UNIT, SHIFT, Activations, Layer, reads_only_padding
from .product import Array
from .stage import BLOCK, CHUNK, Kept, Packed, Scratch
from .winograd import PARTS, split_gradients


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
) -> None:
    """Writes the row's gradient before the layer norm to `d_best`."""
    normed, (n_small, width), dropout = activations.normed, small.shape, row_dropout(drop, i)
    gain, shift, sums, along = n_small + GAIN, n_small + SHIFT, floats(0), floats(0)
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
        store(d_best, (j,), gradient * activations.inverse_deviations[i])


@helper
def _backprop_best(i: int, n_rows: int, winners: Array, d_best: Array, d_tile: Array, d_small: Array) -> None:
    """The tile's rows start at `i` among the winners."""
    n_pieces = len(d_small) + GAIN
    for j in range(0, d_small.shape[1], LANES):
        a = load(d_best, (0, j))
        b = load(d_best, (1, j)) if n_rows > 1 else floats(0)
        c = load(d_best, (2, j)) if n_rows > 2 else floats(0)
        a_won, b_won, c_won = load(winners, (i, j)), load(winners, (i + 1, j)), load(winners, (i + 2, j))
        for piece in range(n_pieces):
            summed, column = where(a_won == piece, a, 0), j * n_pieces + piece * LANES
            if len(d_tile) == 1:
                store(d_tile, (0, column), summed)
            else:
                parts = split_gradients((summed, where(b_won == piece, b, 0), where(c_won == piece, c, 0)))
                for part in range(PARTS):
                    store(d_tile, (part, column), parts[part])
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


@deferred
def backprop_maxout(
    d_out: Array, layer: Layer, packed: Packed, kept: Kept, scratch: Scratch, d_small: Array, d_inputs: Array
) -> None:
    starts, residual, small, n_units, drop, activations, types = layer
    n_tiles, bounds = kept.entry[0], kept.bounds
    clear(d_small)
    clear(d_inputs[: starts[drop.rows[0] - 1] + max(1, 2 * residual + 1)])
    for first in range(0, n_tiles, CHUNK):
        count = min(CHUNK, n_tiles - first)
        for t in range(first, first + count):
            for i in range(bounds[t], bounds[t + 1]):
                d_best = scratch.d_best[i - bounds[t]]
                backprop_norm(i, d_out, small, n_units, drop, activations, d_small, d_best)
                if reads_only_padding(types, starts[i], residual):
                    _move_to_bias(i, activations.winners, d_best, d_small)
                for j in range(0, d_out.shape[1] if residual >= 0 else 0, LANES):
                    row = starts[i] + residual
                    store(d_inputs, (row, j), load(d_inputs, (row, j)) + load(d_out, (i, j)))
            n_rows = bounds[t + 1] - bounds[t]
            _backprop_best(bounds[t], n_rows, activations.winners, scratch.d_best, scratch.d_tile, d_small)
            take_gradient(t % BLOCK, -1, packed, scratch)
        backprop_chunk(first, count, starts, packed, kept, scratch, d_inputs)
