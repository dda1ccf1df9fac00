"""A maxout block's layer norm and dropout, a row at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats
from .....jit.compiling import inlined
from .....jit.memory import load, store
from .....jit.simd import floats, reduce_sum
from .....jit.target import LANES
from ...dropout import RowDropout
from ..rows import dropout_mask, dropout_state
from .pieces import GAIN, IS_UNIT, SHIFT, count_pieces

# As in Thinc's LayerNorm.
_NORM_EPSILON = np.float32(1e-8)


class MaxoutState(NamedTuple):
    """What the backward pass needs of the forward pass, for each row."""

    # (rows, width): the index of each unit's largest piece.
    winners: NDArray[np.uint8]
    # The maxout's output, which is then normalized in place.
    normalized: Floats
    inverse_std: Floats


@inlined
def layer_norm(i: int, vectors: Floats, n_units: int, dropout: RowDropout, state: MaxoutState, out: Floats) -> None:
    """For row i: n = (x - mean(x)) / sqrt(var(x) + eps) in place, and out = dropout(G * n + shift)."""
    normalized = state.normalized
    n_pieces = count_pieces(vectors)
    width = vectors.shape[1]
    per_unit = np.float32(1 / n_units)
    sums = squares = floats(0)
    for j in range(0, width, LANES):
        sums += load(normalized, (i, j))
    mean = reduce_sum(sums) * per_unit
    for j in range(0, width, LANES):
        centred = (load(normalized, (i, j)) - mean) * load(vectors, (n_pieces + IS_UNIT, j))
        store(normalized, (i, j), centred)
        squares += centred * centred
    inverse_std = state.inverse_std[i] = np.float32(1) / np.sqrt(reduce_sum(squares) * per_unit + _NORM_EPSILON)
    row_state = dropout_state(dropout, i)
    for j in range(0, width, LANES):
        value = load(normalized, (i, j)) * inverse_std
        store(normalized, (i, j), value)
        value = value * load(vectors, (n_pieces + GAIN, j)) + load(vectors, (n_pieces + SHIFT, j))
        store(out, (i, j), value * dropout_mask(row_state, j))


@inlined
def backprop_layer_norm(
    i: int,
    d_out: Floats,
    weight: float,
    vectors: Floats,
    n_units: int,
    dropout: RowDropout,
    state: MaxoutState,
    d_vectors: Floats,
    dx: Floats,
) -> None:
    """For row i of weight * d_out: add to dG and d_shift, and write dx = (dn - mean(dn) - n * mean(dn * n)) / std."""
    normalized = state.normalized
    n_pieces = count_pieces(vectors)
    width = vectors.shape[1]
    gain = n_pieces + GAIN
    shift = n_pieces + SHIFT
    key, threshold, scale = dropout_state(dropout, i)
    row_state = key, threshold, scale * np.float32(weight)
    sums = products = floats(0)
    for j in range(0, width, LANES):
        gradient = load(d_out, (i, j)) * dropout_mask(row_state, j)
        value = load(normalized, (i, j))
        store(d_vectors, (shift, j), load(d_vectors, (shift, j)) + gradient)
        store(d_vectors, (gain, j), load(d_vectors, (gain, j)) + gradient * value)
        gradient *= load(vectors, (gain, j))
        store(dx, (j,), gradient)
        sums += gradient
        products += gradient * value
    mean = reduce_sum(sums) / np.float32(n_units)
    mean_product = reduce_sum(products) / np.float32(n_units)
    for j in range(0, width, LANES):
        centred = load(dx, (j,)) - mean * load(vectors, (n_pieces + IS_UNIT, j))
        store(dx, (j,), (centred - load(normalized, (i, j)) * mean_product) * state.inverse_std[i])
