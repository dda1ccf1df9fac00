"""The parser and the entity recognizer, trained as spaCy does: along their own choices, with a dynamic oracle.

Each token's product with all the features' weights is one gemm. One kernel then walks through every text, and leaves
a row for each state. The host never learns how many there are, so the rest runs on as many rows as there could be.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Floats, Ints
from ...components.transitions import Entities, Transitions
from ..device import Argument
from ..ops import CudaOps
from ..shards import Shard
from .base import D_STATES, ROW_LOSSES, SCORES, Texts

# As in oracle.cu and arc_eager.cu.
_INVALID = 9000
_PARSER_INTS = 11


class _StateArguments(NamedTuple):
    """The arguments that `walk_texts` and `backprop_states` share, in their order."""

    n_features: int
    n_units: int
    n_pieces: int
    rows: Ints
    key: int
    rate: float
    states_per_token: int
    # (rows, features) and (rows, units)
    contexts: NDArray[np.int32]
    winners: NDArray[np.uint8]
    # For each text.
    n_states: Ints


class TransitionOp(ABC):
    # No text has more states than so many for each token.
    states_per_token: ClassVar[int]

    def __init__(self, spec: Transitions, ops: CudaOps) -> None:
        self._spec = spec
        self._ops = ops
        self._moves = ops.device.upload(spec.moves, np.int32)

    def train(self, shard: Shard, texts: Texts) -> tuple[Floats, Floats]:
        spec = self._spec
        ops = self._ops
        device = ops.device
        n_tokens = len(texts.states)
        n_texts = len(texts.ends)
        states = self._state_arguments(shard, texts)
        projected = ops.linear(spec.projection, texts.operand, "projected states")
        operand = ops.cast("projected operand", projected)
        products = ops.buffers.get("products", (n_tokens, states.n_features * states.n_units * states.n_pieces))
        ops.multiply(spec.lower, operand, products)
        hidden, scores, costs = self._walk(texts, products, states)

        losses = ops.buffers.get(ROW_LOSSES, (len(scores),))
        device.for_rows("state_gradients", len(scores), scores, costs, *scores.shape, device.loss_scale_level, losses)

        d_hidden = scores
        if spec.upper:
            d_hidden = ops.backprop_linear(spec.upper, scores, ops.cast("state hidden operand", hidden), hidden)
        products.fill(0)
        device.for_items(
            "backprop_states",
            n_texts * (states.n_features + 1) * states.n_units,
            d_hidden,
            texts.ends,
            n_texts,
            *states,
            products,
            ops.fixed_gradients[spec.lower.id, "pad"],
            ops.fixed_gradients[spec.lower.id, "b"],
        )
        d_projected = ops.backprop_multiply(spec.lower, ops.cast("d_products", products), operand, projected)
        d_states = ops.buffers.get(D_STATES, texts.states.shape)
        return losses, ops.backprop_linear(spec.projection, d_projected, texts.operand, d_states)

    @abstractmethod
    def _system_arguments(self, n_tokens: int) -> tuple[Argument, Argument]:
        """`parser_memory` and `same_label`, for `walk_texts`."""

    def _state_arguments(self, shard: Shard, texts: Texts) -> _StateArguments:
        buffers = self._ops.buffers
        n_features, n_units, n_pieces = map(self._spec.lower.get_dim, ["nF", "nO", "nP"])
        n_rows = self.states_per_token * len(texts.states)
        dropout = shard.dropout.for_rows(self._spec.hidden_dropout, shard.field.rows[-1])
        return _StateArguments(
            n_features=n_features,
            n_units=n_units,
            n_pieces=n_pieces,
            rows=dropout.rows,
            key=dropout.key,
            rate=dropout.rate,
            states_per_token=self.states_per_token,
            contexts=buffers.get("contexts", (n_rows, n_features), np.int32),
            winners=buffers.get("state winners", (n_rows, n_units), np.uint8),
            n_states=buffers.get("n_states", (len(texts.ends),), np.int64),
        )

    def _walk(self, texts: Texts, products: Floats, states: _StateArguments) -> tuple[Floats, Floats, Floats]:
        """Each state's hidden layer (rows, units), and its scores and costs (rows, classes)."""
        spec = self._spec
        ops = self._ops
        n_classes = len(spec.moves)
        hidden = ops.buffers.get("state hidden", states.winners.shape)
        scores, costs = (ops.buffers.get(name, (len(hidden), n_classes)) for name in (SCORES, "costs"))
        # For the rows that no state fills.
        hidden.fill(0)
        costs.fill(_INVALID)
        upper = upper_bias = None
        if spec.upper:
            # Each thread takes a class, and neighbouring threads should read neighbouring weights.
            upper = ops.buffers.get("transposed upper", (states.n_units, n_classes))
            upper[...] = ops.values[spec.upper.id, "W"].T
            upper_bias = ops.values[spec.upper.id, "b"]
        ops.device.launch(
            "walk_texts",
            len(texts.ends),
            texts.ends,
            texts.targets,
            texts.n_columns,
            *self._system_arguments(len(texts.states)),
            products,
            ops.values[spec.lower.id, "pad"],
            ops.values[spec.lower.id, "b"],
            upper,
            upper_bias,
            self._moves,
            n_classes,
            *states,
            hidden,
            scores,
            costs,
        )
        return hidden, scores, costs


class ParserOp(TransitionOp):
    # Of n tokens, each is pushed and popped once, and once more whenever it goes back to the buffer. It may do that
    # once, and again after each left arc that it heads. That makes 2 * (n + 2n) moves, and there are under n breaks.
    states_per_token = 7

    def _system_arguments(self, n_tokens: int) -> tuple[Argument, Argument]:
        return self._ops.buffers.get("parser memory", (n_tokens, _PARSER_INTS), np.int32), None


class RecognizerOp(TransitionOp):
    states_per_token = 1

    def __init__(self, spec: Entities, ops: CudaOps) -> None:
        super().__init__(spec, ops)
        self._same_label = ops.device.upload(spec.same_label, np.int32)

    def _system_arguments(self, n_tokens: int) -> tuple[Argument, Argument]:
        return None, self._same_label
