"""A linear layer and a softmax on each token, with cross-entropy's gradient."""

import numpy as np

from .....jit.arrays import Floats
from .....jit.calls import recorded
from .....jit.compiling import inlined
from .....jit.memory import fill_zeros, load, store
from .....jit.simd import floats, reduce_max, reduce_sum, where
from .....jit.target import LANES
from ...components.base import ABSENT, UNKNOWN
from ...components.softmax import FIRST_NEGATIVE, TokenSoftmax
from ..exp import exp
from ..layers.linear import PackedLinear
from ..packer import Packer
from ..shards import Shard
from .base import Texts

# The score of a class that does not count.
EXCLUDED = np.float32(-1e30)
# Keeps probabilities, and their squares, from being denormal.
_MIN_LOG_PROBABILITY = np.float32(-30)


class TokenSoftmaxOp:
    def __init__(self, spec: TokenSoftmax, packer: Packer) -> None:
        self._spec = spec
        self._linear = PackedLinear.whole(packer, spec.output)
        self.packed = self._linear.packed

    def record(self, shard: Shard, texts: Texts, states: Floats, d_states: Floats) -> None:
        scores = shard.buffers.get(self, (len(states), self._linear.matrix.shape[2]))
        backprop = self._linear.forward(shard, states, texts.tokens, scores)
        shard.record(_token_gradients(scores, self._spec.n_classes, self._spec.smoothing, texts))
        backprop(d_states)


@inlined
def softmax(scores: Floats, n_classes: int, out: Floats) -> None:
    """For one padded row, whose padding is overwritten. `out` may be `scores`."""
    for index in range(n_classes, len(scores)):
        scores[index] = EXCLUDED
    maxima = floats(EXCLUDED)
    for j in range(0, len(scores), LANES):
        values = load(scores, (j,))
        maxima = where(values > maxima, values, maxima)
    largest = reduce_max(maxima)
    floor = floats(_MIN_LOG_PROBABILITY)
    sums = floats(0)
    for j in range(0, len(scores), LANES):
        shifted = load(scores, (j,)) - largest
        values = exp(where(floor > shifted, floor, shifted))
        store(out, (j,), values)
        sums += values
    factor = np.float32(1) / reduce_sum(sums)
    for j in range(0, len(scores), LANES):
        store(out, (j,), load(out, (j,)) * factor)


@inlined
def squared_norm(row: Floats) -> np.float32:
    sums = floats(0)
    for j in range(0, len(row), LANES):
        sums += load(row, (j,)) * load(row, (j,))
    return reduce_sum(sums)


@recorded
def _token_gradients(scores: Floats, n_classes: int, smoothing: float, texts: Texts) -> None:
    """Overwrite the scores with softmax(scores) - targets."""
    share = np.float32(smoothing / max(1, n_classes - 1))
    for i in range(texts.tokens[0]):
        row = scores[i]
        target = texts.targets[i, texts.first_column]
        if target in (UNKNOWN, ABSENT):
            fill_zeros(row)
            continue
        softmax(row, n_classes, row)
        if target < 0:
            probability = row[FIRST_NEGATIVE - target]
            fill_zeros(row)
            row[FIRST_NEGATIVE - target] = probability
        else:
            for index in range(n_classes if share else 0):
                row[index] -= share
            row[target] -= np.float32(1 - smoothing) - share
        texts.loss[0] += squared_norm(row)
