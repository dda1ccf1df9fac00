"""A linear layer and a softmax on each token, with cross-entropy's gradient."""

from .....jit.arrays import Floats
from ...components.softmax import TokenSoftmax
from ..ops import CudaOps
from ..shards import Shard
from .base import D_STATES, ROW_LOSSES, SCORES, Texts


class TokenSoftmaxOp:
    def __init__(self, spec: TokenSoftmax, ops: CudaOps) -> None:
        self._spec = spec
        self._ops = ops

    def train(self, shard: Shard, texts: Texts) -> tuple[Floats, Floats]:
        spec = self._spec
        ops = self._ops
        n_tokens = len(texts.states)
        scores = ops.linear(spec.output, texts.operand, SCORES)
        losses = ops.buffers.get(ROW_LOSSES, (n_tokens,))
        ops.device.for_rows(
            "token_gradients",
            n_tokens,
            scores,
            *scores.shape,
            texts.targets,
            texts.n_columns,
            spec.smoothing,
            ops.device.loss_scale_level,
            losses,
        )
        d_states = ops.buffers.get(D_STATES, texts.states.shape)
        return losses, ops.backprop_linear(spec.output, scores, texts.operand, d_states)
