"""The span categorizer: pool each n-gram's states, then a maxout block, a linear layer, and a logistic or a softmax.

There is a row for each token and size, even where the span would cross the end of its text, so no list is made.
"""

import numpy as np

from .....jit.arrays import Floats
from ...components.spans import Spans
from ..ops import CudaOps
from ..shards import Shard
from .base import D_STATES, ROW_LOSSES, SCORES, Texts


class SpansOp:
    def __init__(self, spec: Spans, ops: CudaOps) -> None:
        self._spec = spec
        self._ops = ops
        self._sizes = ops.device.upload(spec.sizes, np.int64)

    def train(self, shard: Shard, texts: Texts) -> tuple[Floats, Floats]:
        spec = self._spec
        ops = self._ops
        device = ops.device
        n_tokens, width = texts.states.shape
        n_sizes = len(spec.sizes)
        n_rows = n_tokens * n_sizes
        pooled = ops.buffers.get("pooled", (n_rows, spec.hidden.maxout.get_dim("nI")), device.operand_type)
        winners = ops.buffers.get("pooled winners", (n_rows, width), np.int32)
        is_candidate = ops.buffers.get("is_candidate", (n_rows,), np.uint8)
        device.for_rows(
            "pool_spans",
            n_rows,
            texts.states,
            n_rows,
            width,
            self._sizes,
            n_sizes,
            texts.ends,
            len(texts.ends),
            texts.targets,
            texts.n_columns,
            device.format,
            pooled,
            winners,
            is_candidate,
        )
        dropout = shard.dropout.for_rows(spec.hidden.dropout, device.xp.arange(n_rows, dtype=np.int64))
        hidden, backprop_hidden = ops.maxout(spec.hidden, pooled, dropout)
        operand = ops.cast("span hidden", hidden)
        scores = ops.linear(spec.output, operand, SCORES)

        losses = ops.buffers.get(ROW_LOSSES, (n_rows,))
        device.for_rows(
            "span_gradients",
            n_rows,
            scores,
            *scores.shape,
            spec.n_labels,
            n_sizes,
            spec.columns_per_size,
            is_candidate,
            texts.targets,
            texts.n_columns,
            int(spec.is_exclusive),
            1.0 if spec.negative_weight is None else spec.negative_weight,
            device.loss_scale_level,
            losses,
        )

        d_hidden = ops.backprop_linear(spec.output, scores, operand, hidden)
        d_pooled = backprop_hidden(d_hidden, ops.buffers.get("d_pooled", pooled.shape))
        d_states = ops.buffers.get(D_STATES, texts.states.shape)
        device.for_rows(
            "backprop_pool_spans", n_tokens, d_pooled, n_tokens, width, self._sizes, n_sizes, winners, d_states
        )
        return losses, d_states
