"""The network that scores a state's transitions. fused/components/transitions.py has its formula.

The projection is folded into the features' weights, so a token's products with all of them are one gemm. They are made
a block at a time, as the search reaches it, and two blocks are kept. A token from further back is multiplied again.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from thinc.api import Model, to_numpy

from .....jit.arrays import Floats, Ints, aligned_zeros, round_up
from .....jit.compiling import inlined
from .....jit.memory import fill_zeros, load, store
from .....jit.simd import where
from .....jit.target import LANES
from ...components.transitions import NO_MOVE, Transitions
from ..components.transitions import NO_TOKEN, upper_layer
from ..gemm.matrix import BLOCK
from ..gemm.microkernel import PANEL
from ..rows import add_row
from .dense import Dense, DenseBlocks, multiply_block


class Scorer(NamedTuple):
    """A thread's arrays. A feature's columns are by (piece, unit). Units and classes are padded."""

    blocks: DenseBlocks
    # One number: the token after the last block.
    n_multiplied: Ints
    # (features, width + 1, columns): each feature's W.T, and then its bias.
    weights: Floats
    # (features, columns): what stands in for a missing token.
    pad: Floats
    upper: Floats
    # For each class.
    moves: NDArray[np.uint32]
    n_classes: int
    # The state's tokens, which the search fills in.
    context: Ints
    sums: Floats
    hidden: Floats
    scores: Floats


class TransitionNetwork:
    def __init__(self, spec: Transitions, precision: str, threads: int) -> None:
        self._spec = spec
        n_features, n_units = spec.lower.get_dim("nF"), spec.lower.get_dim("nO")
        self._n_units = round_up(n_units, PANEL)
        lower = _param(spec.lower, "W")
        # With the bias as a last input. einsum's sums don't depend on BLAS's threads.
        projection = np.column_stack([_param(spec.projection, "W"), _param(spec.projection, "b")])
        folded = np.einsum("fupi,iw->fwup", lower, projection)
        pad = _param(spec.lower, "pad")[0].copy()
        folded[0, -1] += _param(spec.lower, "b")
        pad[0] += _param(spec.lower, "b")
        self._weights, self._pad = self._as_columns(folded), self._as_columns(pad)
        by_output = self._weights.transpose(0, 2, 1).reshape(-1, folded.shape[1])
        self._dense = Dense(by_output[:, :-1], by_output[:, -1], precision, threads)
        self._n_features = n_features
        n_classes = len(spec.moves)
        self._moves = np.full(round_up(n_classes, PANEL), NO_MOVE, np.uint32)
        self._moves[:n_classes] = spec.moves
        self._upper = aligned_zeros((self._n_units + 1 if spec.upper else 0, len(self._moves)))
        if spec.upper:
            self._upper[:n_units, :n_classes] = _param(spec.upper, "W").T
            self._upper[-1, :n_classes] = _param(spec.upper, "b")

    def new_scorer(self, thread: int) -> Scorer:
        return Scorer(
            blocks=self._dense.new_blocks(thread),
            n_multiplied=np.zeros(1, np.int64),
            weights=self._weights,
            pad=self._pad,
            upper=self._upper,
            moves=self._moves,
            n_classes=len(self._spec.moves),
            context=np.zeros(self._n_features, np.int64),
            sums=aligned_zeros(self._pad.shape[1]),
            hidden=aligned_zeros(self._n_units),
            scores=aligned_zeros(len(self._moves)),
        )

    def _as_columns(self, array: Floats) -> Floats:
        """From (..., units, pieces)."""
        *leading, n_units, n_pieces = array.shape
        columns = aligned_zeros((*leading, n_pieces, self._n_units))
        columns[..., :n_units] = array.swapaxes(-1, -2)
        return columns.reshape(*leading, -1)


def _param(node: Model, name: str) -> Floats:
    return np.asarray(to_numpy(node.get_param(name)))


@inlined
def score_state(scorer: Scorer, states: Floats, first: int) -> None:
    """Fill `scores`. The tokens in `context` count from row `first` of `states`."""
    sums, hidden = scorer.sums, scorer.hidden
    fill_zeros(sums)
    for feature in range(len(scorer.context)):
        if scorer.context[feature] == NO_TOKEN:
            add_row(scorer.pad[feature], sums)
            continue
        token = first + scorer.context[feature]
        while token >= scorer.n_multiplied[0]:
            scorer.n_multiplied[0] = multiply_block(scorer.blocks, states, scorer.n_multiplied[0])
        if token // BLOCK + 1 >= (scorer.n_multiplied[0] - 1) // BLOCK:
            add_row(scorer.blocks.outputs[token % (2 * BLOCK), feature * len(sums) : (feature + 1) * len(sums)], sums)
        else:
            _add_product(states[token], scorer.weights[feature], sums)
    # Unlike its training, spaCy's search applies no ReLU to a single piece.
    for j in range(0, len(hidden), LANES):
        largest = load(sums, (j,))
        for column in range(j + len(hidden), len(sums), len(hidden)):
            value = load(sums, (column,))
            largest = where(value > largest, value, largest)
        store(hidden, (j,), largest)
    upper_layer(hidden, scorer.upper, scorer.scores)


@inlined
def _add_product(state: Floats, weights: Floats, sums: Floats) -> None:
    add_row(weights[len(state)], sums)
    for i in range(len(state)):
        for j in range(0, len(sums), LANES):
            store(sums, (j,), load(sums, (j,)) + load(weights, (i, j)) * state[i])


@inlined
def best_class(scorer: Scorer, valid_moves: int) -> int:
    """Of those whose move is in this bit set. Of equal scores the first wins, as in spaCy. -1 if there is none."""
    best = -1
    largest = np.float32(0)
    for index in range(scorer.n_classes):
        if valid_moves >> np.int64(scorer.moves[index]) & 1 and (best < 0 or scorer.scores[index] > largest):
            best, largest = index, scorer.scores[index]
    return best
