"""The network of a transition-based component, trained as spaCy does: along its own choices, with a dynamic oracle.

Each token's product with each feature's weights is one gemm, before any state is known. A state is then a sum of a few
of those rows, a maxout, and a small matrix-vector product in fp32. Its gradient is added to the rows that it used.

Most states are soon predicted well. Except in fp32, one whose gradient has a norm n below `_SAMPLED_NORM` goes through
the backward pass only with probability n / `_SAMPLED_NORM`, and is scaled up to match, so the mean is unchanged. The
backward gemms then skip the rows that have no gradient.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats, Ints, aligned_zeros, round_up
from .....jit.calls import Call
from .....jit.compiling import inlined
from .....jit.memory import fill_zeros, load, store
from .....jit.simd import floats, uints, where
from .....jit.target import LANES
from ...components.transitions import NO_MOVE, Transitions
from ...dropout import RowDropout
from ..gemm.microkernel import PANEL
from ..layers.linear import PackedLinear
from ..layers.maxout import piece_column, piece_columns
from ..packer import Packed, Packer
from ..rows import add_row, dropout_mask, dropout_state, uniform_draw, zero_rows
from ..shards import Shard
from .base import Texts
from .softmax import EXCLUDED, softmax, squared_norm

# The cost of a transition that can't be made.
INVALID = np.float32(9000)
NO_TOKEN = -1
_SAMPLED_NORM = 0.1
_SAMPLED_NORM_IN_FP32 = 1e-5
# A class with a smaller share of the gradient's norm is left out of the backward pass.
_NEGLIGIBLE_SHARE = np.float32(1e-4)
_NO_WEIGHTS = np.zeros((0, 0), np.float32)


class Scorer(NamedTuple):
    """A shard's arrays. Hidden units and classes are padded to a multiple of `PANEL`."""

    # (features, tokens, units * pieces). A text's gradient is summed in the first rows of `d_products`, and marked in
    # `is_used`. Then `finish_text` moves those rows to the top of `products`, and lists their tokens in `used`.
    products: Floats
    d_products: Floats
    is_used: NDArray[np.bool_]
    # For each feature, length-prefixed.
    used: Ints
    # (features + 1, units * pieces): what stands in for each missing feature, and then the bias.
    lower: Floats
    d_lower: Floats
    # (units + 1, classes): the upper layer's W.T, and then its bias. Only the bias gets its gradient here.
    transposed: Floats
    d_transposed: Floats
    # (classes, units): its W. These four are empty where there is no upper layer.
    upper: Floats
    d_upper: Floats
    n_classes: int
    # For each class.
    moves: NDArray[np.uint32]
    dropout: RowDropout
    sampled_norm: float
    # What the transition system fills in for each state: its context tokens, and each class's cost.
    context: Ints
    costs: Floats
    # Working space.
    sums: Floats
    hidden: Floats
    mask: Floats
    winners: NDArray[np.uint32]
    d_hidden: Floats
    scores: Floats
    d_scores: Floats


class TransitionOp(ABC):
    def __init__(self, spec: Transitions, packer: Packer) -> None:
        self._spec = spec
        self._sampled_norm = _SAMPLED_NORM_IN_FP32 if packer.precision == "fp32" else _SAMPLED_NORM
        lower = spec.lower
        n_features, n_units, n_pieces, n_inputs = map(lower.get_dim, ["nF", "nO", "nP", "nI"])
        columns = piece_columns(n_units, n_pieces)
        self._projection = PackedLinear.whole(packer, spec.projection)
        self._features = [
            PackedLinear(
                packer, packer.matrix(lower, row_width=n_inputs, first_rows=rows, columns=columns, n_pieces=n_pieces)
            )
            for rows in np.arange(n_features * len(columns)).reshape(n_features, -1)
        ]
        self._width = width = round_up(n_units, PANEL)
        self._lower = packer.vectors(
            (n_features + 1, width * n_pieces),
            sources=np.concatenate([packer.store_indices(lower, "pad"), packer.store_indices(lower, "b")]),
            destinations=(width * n_pieces * np.arange(n_features + 1)[:, None] + columns).ravel(),
        )
        self.packed: list[Packed] = [*self._projection.packed, *(each.matrix for each in self._features), self._lower]
        n_classes = len(spec.moves)
        self._moves = np.full(round_up(n_classes, PANEL), NO_MOVE, np.uint32)
        self._moves[:n_classes] = spec.moves
        self._upper = []
        if spec.upper:
            weights, biases = (packer.store_indices(spec.upper, key) for key in ("W", "b"))
            classes, units = np.divmod(np.arange(len(weights)), n_units)
            n_padded = len(self._moves)
            transposed = np.concatenate([units * n_padded + classes, width * n_padded + np.arange(n_classes)])
            self._upper = [
                packer.vectors(
                    (width + 1, n_padded),
                    sources=np.append(weights, biases),
                    destinations=transposed,
                    trained=slice(len(weights), None),
                ),
                packer.vectors((n_classes, width), sources=weights, destinations=classes * width + units),
            ]
            self.packed += self._upper

    def record(self, shard: Shard, texts: Texts, states: Floats, d_states: Floats) -> None:
        projected = shard.buffers.get((self, "projected"), (len(states), self._projection.matrix.shape[2]))
        backprop_projection = self._projection.forward(shard, states, texts.tokens, projected)
        scorer = self._scorer(shard, len(states))
        for linear, products in zip(self._features, scorer.products, strict=True):
            linear.forward(shard, projected, texts.tokens, products)
        shard.record(self.train(texts, scorer))
        backprops = [
            linear.narrow_to(shard, projected, used, d_products)
            for linear, used, d_products in zip(self._features, scorer.used, scorer.products, strict=True)
        ]
        shard.record(zero_rows(projected, texts.tokens))
        for backprop in backprops:
            backprop(projected)
        backprop_projection(d_states)

    @abstractmethod
    def train(self, texts: Texts, scorer: Scorer) -> Call:
        """The call that runs `train_state` on each state of each text, and then `finish_text`."""

    def _scorer(self, shard: Shard, max_tokens: int) -> Scorer:
        shape = len(self._features), max_tokens, self._lower.values.shape[1]
        upper = [array for each in self._upper for array in (each.values, each.gradients[shard.index])]
        transposed, d_transposed, weights, d_weights = upper or [_NO_WEIGHTS] * 4
        return Scorer(
            products=aligned_zeros(shape),
            d_products=aligned_zeros(shape),
            is_used=np.zeros(shape[:2], bool),
            used=np.zeros((shape[0], 1 + max_tokens), np.int64),
            lower=self._lower.values,
            d_lower=self._lower.gradients[shard.index],
            transposed=transposed,
            d_transposed=d_transposed,
            upper=weights,
            d_upper=d_weights,
            n_classes=len(self._spec.moves),
            moves=self._moves,
            dropout=shard.dropout.for_rows(self._spec.hidden_dropout, shard.field.rows[-1]),
            sampled_norm=self._sampled_norm,
            context=np.zeros(shape[0], np.int64),
            costs=aligned_zeros(len(self._moves)),
            sums=aligned_zeros(shape[2]),
            hidden=aligned_zeros(self._width),
            mask=aligned_zeros(self._width),
            winners=aligned_zeros(self._width, np.uint32),
            d_hidden=aligned_zeros(self._width),
            scores=aligned_zeros(len(self._moves)),
            d_scores=aligned_zeros(len(self._moves)),
        )


@inlined
def zero_gradients(scorer: Scorer) -> None:
    scorer.used[:, 0] = 0
    fill_zeros(scorer.d_lower)
    fill_zeros(scorer.d_transposed)
    fill_zeros(scorer.d_upper)


@inlined
def set_move_costs(scorer: Scorer, costs: tuple[float, float, float, float, float]) -> None:
    """Give each class the cost of its move."""
    for j in range(0, len(scorer.costs), LANES):
        moves = load(scorer.moves, (j,))
        values = floats(INVALID)
        for move in range(NO_MOVE):
            values = where(moves == move, floats(costs[move]), values)
        store(scorer.costs, (j,), values)


@inlined
def train_state(scorer: Scorer, first: int, step: int, loss: NDArray[np.float64]) -> int:
    """Score a state of the text that starts at token `first`, and add its gradients. Returns the best valid class.

    The gradient is softmax(scores) less the softmax over the cheapest classes.
    """
    scores, d_scores, costs = scorer.scores, scorer.d_scores, scorer.costs
    _hidden_layer(scorer, first, step)
    upper_layer(scorer.hidden, scorer.transposed, scores)
    chosen = -1
    least = INVALID
    for index in range(scorer.n_classes):
        if costs[index] < INVALID:
            least = min(least, costs[index])
            if chosen < 0 or scores[index] > scores[chosen]:
                chosen = index
    # As in spaCy, a state from which every transition loses several arcs teaches nothing.
    if least > 1:
        return chosen
    softmax(scores, scorer.n_classes, d_scores)
    for j in range(0, len(scores), LANES):
        store(scores, (j,), where(load(costs, (j,)) > least, floats(EXCLUDED), load(scores, (j,))))
    softmax(scores, scorer.n_classes, scores)
    for j in range(0, len(scores), LANES):
        store(d_scores, (j,), load(d_scores, (j,)) - load(scores, (j,)))
    squares = squared_norm(d_scores)
    loss[0] += squares
    norm = np.sqrt(squares)
    probability = np.float32(min(1, norm / scorer.sampled_norm))
    # Hidden units take the draws from 0 up.
    if uniform_draw(dropout_state(scorer.dropout, first), -1 - step) < probability:
        for j in range(0, len(scores), LANES):
            store(d_scores, (j,), load(d_scores, (j,)) / probability)
        _backprop_upper_layer(scorer, _NEGLIGIBLE_SHARE * norm / probability)
        _backprop_hidden_layer(scorer)
    return chosen


@inlined
def finish_text(scorer: Scorer, first: int, length: int) -> None:
    for feature in range(len(scorer.products)):
        used = scorer.used[feature]
        for token in range(length):
            if not scorer.is_used[feature, token]:
                continue
            for j in range(0, len(scorer.sums), LANES):
                store(scorer.products, (feature, used[0], j), load(scorer.d_products, (feature, token, j)))
                store(scorer.d_products, (feature, token, j), floats(0))
            scorer.is_used[feature, token] = False
            used[0] += 1
            used[used[0]] = first + token


@inlined
def _hidden_layer(scorer: Scorer, first: int, step: int) -> None:
    sums = scorer.sums
    width = len(scorer.hidden)
    n_pieces = len(sums) // width
    fill_zeros(sums)
    add_row(scorer.lower[len(scorer.context)], sums)
    for feature in range(len(scorer.context)):
        token = scorer.context[feature]
        add_row(scorer.lower[feature] if token == NO_TOKEN else scorer.products[feature, first + token], sums)
    dropout = dropout_state(scorer.dropout, first)
    for j in range(0, width, LANES):
        # With one piece the activation is a ReLU, in which no piece may win.
        largest = load(sums, (piece_column(j, 0, n_pieces),)) if n_pieces > 1 else floats(0)
        winner = uints(0 if n_pieces > 1 else 1)
        for piece in range(n_pieces):
            value = load(sums, (piece_column(j, piece, n_pieces),))
            winner = where(value > largest, piece, winner)
            largest = where(value > largest, value, largest)
        mask = dropout_mask(dropout, step * width + j)
        store(scorer.winners, (j,), winner)
        store(scorer.mask, (j,), mask)
        store(scorer.hidden, (j,), largest * mask)


@inlined
def _backprop_hidden_layer(scorer: Scorer) -> None:
    d_sums = scorer.sums
    n_pieces = len(d_sums) // len(scorer.hidden)
    for j in range(0, len(scorer.hidden), LANES):
        gradient = load(scorer.d_hidden, (j,)) * load(scorer.mask, (j,))
        for piece in range(n_pieces):
            store(d_sums, (piece_column(j, piece, n_pieces),), where(load(scorer.winners, (j,)) == piece, gradient, 0))
    add_row(d_sums, scorer.d_lower[len(scorer.context)])
    for feature in range(len(scorer.context)):
        token = scorer.context[feature]
        if token == NO_TOKEN:
            add_row(d_sums, scorer.d_lower[feature])
        else:
            add_row(d_sums, scorer.d_products[feature, token])
            scorer.is_used[feature, token] = True


@inlined
def upper_layer(hidden: Floats, weights: Floats, scores: Floats) -> None:
    """`weights` is W.T and then the bias, or empty where there is no upper layer."""
    if not len(weights):
        fill_zeros(scores)
        add_row(hidden, scores)
        return
    for j in range(0, len(scores), PANEL):
        # Four sums, to hide the latency of adding.
        low = load(weights, (len(hidden), j))
        high = load(weights, (len(hidden), j + LANES))
        odd_low = odd_high = floats(0)
        for unit in range(0, len(hidden), 2):
            low += load(weights, (unit, j)) * hidden[unit]
            high += load(weights, (unit, j + LANES)) * hidden[unit]
            odd_low += load(weights, (unit + 1, j)) * hidden[unit + 1]
            odd_high += load(weights, (unit + 1, j + LANES)) * hidden[unit + 1]
        store(scores, (j,), low + odd_low)
        store(scores, (j + LANES,), high + odd_high)


@inlined
def _backprop_upper_layer(scorer: Scorer, negligible: float) -> None:
    hidden, d_hidden, d_upper = scorer.hidden, scorer.d_hidden, scorer.d_upper
    fill_zeros(d_hidden)
    if not len(d_upper):
        add_row(scorer.d_scores, d_hidden)
        return
    add_row(scorer.d_scores, scorer.d_transposed[len(hidden)])
    for index in range(scorer.n_classes):
        gradient = scorer.d_scores[index]
        for j in range(0, len(hidden) if abs(gradient) > negligible else 0, LANES):
            store(d_upper, (index, j), load(d_upper, (index, j)) + load(hidden, (j,)) * gradient)
            store(d_hidden, (j,), load(d_hidden, (j,)) + load(scorer.upper, (index, j)) * gradient)
