"""The block that mixes the embeddings, whose product is a sum of one product for each slot.

A batch has far fewer shapes or prefixes than words, so each slot's product is made for its own distinct values.
These kernels sum them for each type, and do the rest of the block.
"""

from ....jit.calls import deferred
from ....jit.memory import clear, load, store
from ....jit.simd import floats, where
from ....jit.target import LANES
from ..dropout import Drop
from .maxout import GAIN, Activations, normalise, take_best
from .maxout_gradient import backprop_norm
from .product import PANEL, Array
from .shards import Types


@deferred
def mix(
    terms: Array,
    types: Types,
    small: Array,
    n_units: int,
    drop: Drop,
    sums: Array,
    activations: Activations,
    out: Array,
) -> None:
    """`terms` is by slot and value."""
    n_pieces = len(small) + GAIN
    for i in range(types.words[0]):
        for unit in range(0, small.shape[1], PANEL):
            for j in range(0, n_pieces * PANEL, LANES):
                summed = floats(0)
                for slot in range(len(types.values)):
                    summed += load(terms, (slot, types.values[slot, i], unit * n_pieces + j))
                store(sums, (0, 0, j), summed)
            take_best(sums, 0, unit, small, activations.normed, activations.winners, i)
        normalise(i, small, n_units, drop, activations, out)


@deferred
def backprop_mix(
    d_out: Array,
    types: Types,
    small: Array,
    n_units: int,
    drop: Drop,
    d_best: Array,
    activations: Activations,
    d_small: Array,
    d_terms: Array,
) -> None:
    """Adds to `d_terms`."""
    clear(d_small)
    width, n_pieces = small.shape[1], len(small) + GAIN
    for i in range(types.words[0]):
        backprop_norm(i, d_out, small, n_units, drop, activations, d_small, d_best)
        for piece in range(n_pieces):
            for j in range(0, width, LANES):
                gradient = where(load(activations.winners, (i, j)) == piece, load(d_best, (j,)), 0)
                store(d_small, (piece, j), load(d_small, (piece, j)) + gradient)
                for slot in range(len(types.values)):
                    place = slot, types.values[slot, i], j * n_pieces + piece * LANES
                    store(d_terms, place, load(d_terms, place) + gradient)
