"""The span categorizer: pool each n-gram's states, then a maxout block, a linear layer, and a logistic or a softmax."""

from typing import NamedTuple

import numpy as np

from .....jit.arrays import Floats, Ints, round_up
from .....jit.calls import recorded
from .....jit.memory import load, load_masked, store, store_masked
from .....jit.simd import uints, where
from .....jit.target import LANES
from ...components.base import ABSENT
from ...components.spans import LABELS_PER_COLUMN, Spans
from ..gemm.microkernel import PANEL
from ..layers.linear import PackedLinear
from ..layers.maxout import PackedMaxout
from ..packer import Packer
from ..rows import zero_rows
from ..shards import Shard
from .base import Texts
from .softmax import softmax

# The parts of a pooled row.
_LAST, _FIRST, _MEAN, _MAX = range(4)
_N_PARTS = 4


class _Candidates(NamedTuple):
    sizes: Ints
    # Length-prefixed: 0, 1, 2, ...
    rows: Ints
    # For each span, its first token, and its index in `sizes`.
    starts: Ints
    size_indices: Ints
    # Of the states, without their padding.
    width: int


class _Loss(NamedTuple):
    n_labels: int
    columns_per_size: int
    is_exclusive: bool
    has_negative: bool
    negative_weight: float


class SpansOp:
    def __init__(self, spec: Spans, packer: Packer) -> None:
        self._spec = spec
        self._hidden = PackedMaxout(packer, spec.hidden)
        self._output = PackedLinear.whole(packer, spec.output)
        self.packed = [*self._hidden.packed, *self._output.packed]

    def record(self, shard: Shard, texts: Texts, states: Floats, d_states: Floats) -> None:
        spec = self._spec
        max_spans = len(spec.sizes) * len(states)
        n_inputs = spec.hidden.maxout.get_dim("nI")
        spans = _Candidates(
            sizes=np.array(spec.sizes),
            rows=np.arange(-1, max_spans),
            starts=np.zeros(max_spans, np.int64),
            size_indices=np.zeros(max_spans, np.int64),
            width=n_inputs // _N_PARTS,
        )
        weight = spec.negative_weight
        loss = _Loss(
            spec.n_labels,
            spec.columns_per_size,
            spec.is_exclusive,
            weight is not None,
            1.0 if weight is None else weight,
        )
        pooled = shard.buffers.get((self, "pooled"), (max_spans, round_up(n_inputs, PANEL)))
        scores = shard.buffers.get((self, "scores"), (max_spans, self._output.matrix.shape[2]))
        shard.record(_list_spans(texts, spans))
        shard.record(_pool(states, spans, pooled))
        hidden, backprop_hidden = self._hidden.forward(shard, pooled, rows=spans.rows, starts=np.arange(max_spans))
        backprop_output = self._output.forward(shard, hidden, spans.rows, scores)
        shard.record(_span_gradients(scores, spans, loss, texts))
        shard.record(zero_rows(hidden, spans.rows))
        backprop_output(hidden)
        shard.record(_backprop_pool(backprop_hidden(hidden), states, spans, d_states))


@recorded
def _list_spans(texts: Texts, spans: _Candidates) -> None:
    count = 0
    for text in range(texts.bounds[0]):
        first = texts.bounds[1 + text]
        stop = texts.bounds[2 + text]
        for start in range(first, stop if texts.targets[first, texts.first_column] != ABSENT else first):
            for index in range(len(spans.sizes)):
                if start + spans.sizes[index] <= stop:
                    spans.starts[count] = start
                    spans.size_indices[count] = index
                    count += 1
    spans.rows[0] = count


@recorded
def _pool(states: Floats, spans: _Candidates, pooled: Floats) -> None:
    width = spans.width
    for i in range(spans.rows[0]):
        start = spans.starts[i]
        size = spans.sizes[spans.size_indices[i]]
        for j in range(0, width, LANES):
            first = last = total = largest = load(states, (start, j))
            for token in range(start + 1, start + size):
                last = load(states, (token, j))
                total += last
                largest = where(last > largest, last, largest)
            parts = last, first, total / np.float32(size), largest
            for part in range(_N_PARTS):
                store_masked(pooled[i, part * width : (part + 1) * width], (j,), parts[part])


@recorded
def _backprop_pool(d_pooled: Floats, states: Floats, spans: _Candidates, d_states: Floats) -> None:
    """Adds to `d_states`."""
    width = spans.width
    for i in range(spans.rows[0]):
        start = spans.starts[i]
        size = spans.sizes[spans.size_indices[i]]
        for j in range(0, width, LANES):
            largest = load(states, (start, j))
            winner = uints(0)
            for offset in range(1, size):
                value = load(states, (start + offset, j))
                winner = where(value > largest, offset, winner)
                largest = where(value > largest, value, largest)
            d_mean = load_masked(d_pooled[i, _MEAN * width : (_MEAN + 1) * width], (j,)) / np.float32(size)
            d_max = load_masked(d_pooled[i, _MAX * width : (_MAX + 1) * width], (j,))
            for offset in range(size):
                gradient = d_mean + where(winner == offset, d_max, 0)
                if offset == 0:
                    gradient += load_masked(d_pooled[i, _FIRST * width : (_FIRST + 1) * width], (j,))
                if offset == size - 1:
                    gradient += load_masked(d_pooled[i, _LAST * width : (_LAST + 1) * width], (j,))
                store(d_states, (start + offset, j), load(d_states, (start + offset, j)) + gradient)


@recorded
def _span_gradients(scores: Floats, spans: _Candidates, loss: _Loss, texts: Texts) -> None:
    """Overwrite the scores with p - targets. As in spaCy, a logistic's is then multiplied by p * (1 - p)."""
    n_outputs = loss.n_labels + loss.has_negative
    for i in range(spans.rows[0]):
        row = scores[i]
        column = texts.first_column + spans.size_indices[i] * loss.columns_per_size
        bits = texts.targets[spans.starts[i], column : column + loss.columns_per_size]
        is_negative = True
        for index in range(len(bits)):
            is_negative = is_negative and bits[index] == 0
        if loss.is_exclusive:
            softmax(row, n_outputs, row)
        for label in range(n_outputs):
            # The clipping is Thinc's.
            p = row[label] if loss.is_exclusive else 1 / (1 + np.exp(-min(max(row[label], -20), 20)))
            target = (
                is_negative
                if label == loss.n_labels
                else bits[label // LABELS_PER_COLUMN] >> label % LABELS_PER_COLUMN & 1
            )
            gradient = (p - target) * (loss.negative_weight if is_negative else 1)
            texts.loss[0] += gradient * gradient
            row[label] = gradient if loss.is_exclusive else gradient * p * (1 - p)
