"""A step on the card, in as many parts as its memory calls for.

The host reads the loss only once it has queued the backward pass, so the card always has work in hand.
"""

import sys
from dataclasses import replace

import numpy as np

from ....data.batch import Batch
from ....errors import PretrainError
from ....events import Emit, RunWarning
from ....objectives import Targets, TrainingData
from ....utils.stats import LossStats
from ...parameters import Parameters
from ..dropout import Dropout
from ..network import forward
from ..recognise import Architecture
from .device import CudaDevice, is_out_of_memory
from .losses import Losses
from .ops import CudaOps
from .shards import Shards
from .tokens import TokenSource

_MIN_ROWS = 16


class CudaEngine:
    name = "fused"
    fallback_reason: str | None = None

    def __init__(
        self,
        card: CudaDevice,
        net: Architecture,
        targets: Targets,
        data: TrainingData,
        parameters: Parameters,
        emit: Emit,
    ) -> None:
        card.compile()
        self.card, self.precision, self._net, self._parameters, self._emit = card, card.precision, net, parameters, emit
        self._ops = CudaOps(card, net, parameters)
        self._shards = Shards(card, net, data)
        self._losses = Losses(card, targets, data.corpus.lexicon)
        # Last, since the corpus is what can stay on the host.
        self._source = TokenSource(card, data.corpus)
        self._only_masked, self._max_rows = targets.only_masked, sys.maxsize

    def count(self, batch: Batch) -> int:
        return len(batch)

    def train(self, batch: Batch, scale: float) -> LossStats:
        return replace(self._run(batch, scale), correct=0.0, guesses=0)

    def evaluate(self, batch: Batch) -> LossStats:
        return self._run(batch, None)

    def _run(self, batch: Batch, scale: float | None) -> LossStats:
        self._ops.refresh()
        reach, score = self._net.reach, LossStats()
        left = range(reach, len(batch) + reach * len(batch.lengths))
        while rows := left[: self._max_rows]:
            try:
                score += self._run_rows(batch, rows, scale)
                left = left[len(rows) :]
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._make_room(len(rows))
        return score

    def _run_rows(self, batch: Batch, rows: range, scale: float | None) -> LossStats:
        tokens = self._source.tokens(batch)
        shard, row_tokens = self._shards.shard(batch, tokens, rows, self._only_masked)
        dropout = Dropout(self._net)
        dropout.draw(batch.seed, is_train=scale is not None)
        dropout.masks = self.card.upload(dropout.masks, np.float32)
        outputs, backward = forward(self._ops, self._net, shard, dropout, ())
        self._losses.begin(outputs[0], batch, tokens, row_tokens)
        if scale is not None:
            backward(outputs)
            self._ops.add_gradients(scale)
            self._parameters.reached[:] = True
        return self._losses.score()

    def _make_room(self, n_rows: int) -> None:
        if n_rows <= _MIN_ROWS:
            raise PretrainError(
                "The GPU is out of memory, even for a few words at a time.\n"
                "Stop what else is using it, or make the model smaller. The same command continues the run."
            ) from None
        self._ops.abandon()
        if self._max_rows == sys.maxsize:
            self._emit(RunWarning("The GPU ran out of memory, so batches are now run in parts. It only costs time."))
        self._max_rows = (n_rows + 1) // 2
