"""A step on the GPU, as one shard or, if memory is short, as several in turn.

The host reads the loss only after queueing the backward pass, so the GPU always has work queued.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace

from ....data.batch import Batch
from ....errors import PretrainError
from ....events import Emit, RunWarning
from ....objectives import Targets, TrainingData
from ....objectives.mix import joint_targets
from ....utils.stats import LossStats
from ...parameters import Parameters
from ..network import apply_heads, encode
from ..specs import NetworkSpec
from .device import CudaDevice, is_out_of_memory
from .layers import EMBED_OPS, HEAD_OPS, LAYER_OPS, Context
from .losses import Losses
from .ops import CudaOps
from .shards import ShardBuilder, draw_dropout
from .tokens import TokenSource

_MIN_SHARD_ROWS = 16


class CudaEngine:
    name = "fused"
    fallback_reason: str | None = None

    def __init__(
        self,
        spec: NetworkSpec,
        parameters: Parameters,
        targets: Mapping[str, Targets],
        data: TrainingData,
        *,
        device: CudaDevice,
        emit: Emit,
    ) -> None:
        """`targets` are by the name of the head."""
        device.compile()
        self.device = device
        self.precision = device.precision
        self._spec = spec
        self._parameters = parameters
        self._head_targets = targets
        self._emit = emit
        self._max_shard_rows = sys.maxsize

        self._ops = CudaOps(device, parameters)
        context = Context(network=spec, ops=self._ops, data=data)
        self._embed = EMBED_OPS[type(spec.embed)](spec.embed, context)
        self._layers = [LAYER_OPS[type(layer)](layer, context) for layer in spec.layers]
        self._heads = {name: HEAD_OPS[type(head)](head, context) for name, head in spec.heads.items()}
        all_targets = joint_targets([targets[name] for name in spec.heads])
        self._shards = ShardBuilder(device, spec, self._ops.buffers, only_masked=all_targets.only_masked)
        self._losses = Losses(device, all_targets, data.corpus.lexicon)
        # Last, since the corpus is what can stay on the host if memory is short.
        self._token_source = TokenSource(device, data.corpus)

    def count(self, batch: Batch) -> int:
        return len(batch)

    def train(self, batch: Batch, scale: float) -> LossStats:
        return replace(self.run(batch, scale), correct=0.0, guesses=0)

    def evaluate(self, batch: Batch) -> LossStats:
        return self.run(batch, None)

    def run(self, batch: Batch, scale: float | None) -> LossStats:
        """`train`, or `evaluate` if there is no `scale`."""
        self._ops.cast_weights()
        padding = self._spec.receptive_field
        remaining = range(padding, padding + len(batch) + self._spec.gap * (len(batch.lengths) - 1))
        stats = LossStats()
        while rows := remaining[: self._max_shard_rows]:
            try:
                stats += self._run_shard(batch, rows, scale)
                remaining = remaining[len(rows) :]
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._halve_shards(len(rows))
        return stats

    def _run_shard(self, batch: Batch, rows: range, scale: float | None) -> LossStats:
        """Score these rows of the padded matrix."""
        tokens = self._token_source.tokens(batch)
        dropout = draw_dropout(self.device, self._spec, batch.seed, is_train=scale is not None)
        shard = self._shards.build(batch, tokens, rows, dropout)
        states, backprop_encoder = encode(shard, self._embed, self._layers)
        outputs, backprop_heads = apply_heads(shard, self._heads, self._head_targets, states)
        self._losses.launch(outputs, batch, tokens, shard.scored_tokens)
        if scale is not None:
            backprop_encoder(backprop_heads())
            self._ops.add_gradients(scale)
            self._parameters.reached[:] = True
        return self._losses.read()

    def _halve_shards(self, n_rows: int) -> None:
        """After a shard of `n_rows` has run out of memory."""
        if n_rows <= _MIN_SHARD_ROWS:
            raise PretrainError(
                "The GPU is out of memory, even for a few words at a time.\n"
                "Stop what else is using it, or make the model smaller. The same command continues the run."
            ) from None
        self._ops.discard_shard()
        if self._max_shard_rows == sys.maxsize:
            self._emit(RunWarning("The GPU ran out of memory, so batches are now run in parts. It only costs time."))
        self._max_shard_rows = (n_rows + 1) // 2
