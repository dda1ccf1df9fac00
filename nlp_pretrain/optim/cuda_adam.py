"""Thinc's Adam on a GPU, in three kernels that the host doesn't wait for."""

import math

import numpy as np
from thinc.api import Optimizer

from ..engines.fused.cuda.device import CudaDevice, Readback
from ..engines.parameters import Parameters
from .adam import MAX_AVERAGE_DECAY, FusedAdam
from .base import PendingGradNorm


class CudaAdam(FusedAdam):
    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None, card: CudaDevice) -> None:
        super().__init__(optimizer, parameters, max_norm)
        self._card, self._norm = card, Readback(card, 1)
        self._updates = card.upload(self._updates, np.int64)
        self._rates, self._decays = card.upload([self._rates, self._decays], np.float64)
        self._sums = card.xp.zeros(len(self._chunks), np.float64)
        self._factors = card.xp.zeros((len(parameters.tensors), 4), np.float32)
        self._list_chunks()

    def step(self) -> PendingGradNorm:
        card, settings, store, slots = self._card, self.optimizer, self.parameters, self._slots
        if (self._listed != store.reached).any():
            self._list_chunks()
        chunks, norm, (penalty, decay) = self._chunks_on_card, self._norm.on_card, self._penalty_and_decay()
        betas = float(settings.b1), float(settings.b2)
        limits = float(settings.grad_clip or 0), float(self._max_norm or 0)
        card.launch("sum_squares", len(chunks), chunks, store.values, store.gradients, penalty, self._sums)
        tensors = self._sums, self._bounds, len(store.tensors), self._rates, self._decays
        numbers = float(settings.learn_rate), decay, *betas, MAX_AVERAGE_DECAY, *limits
        card.launch("plan_update", 1, *tensors, *numbers, self._updates, self._factors, norm)
        self._norm.send()
        arrays = store.values, store.gradients, slots["mom1"], slots["mom2"], slots.get("averages")
        card.launch("apply_update", len(chunks), chunks, self._factors, norm, *betas, float(settings.eps), *arrays)
        card.adjust_loss_scale(norm)
        return self._read_norm

    def _read_norm(self) -> float | None:
        (norm,) = self._norm.read()
        return norm if math.isfinite(norm) else None

    def _list_chunks(self) -> None:
        self._listed = self.parameters.reached.copy()
        chunks = self._chunks[self._listed[self._chunks[:, 0]]]
        self._chunks_on_card = self._card.upload(chunks, np.int64)
        self._bounds = self._card.upload(np.searchsorted(chunks[:, 0], np.arange(len(self._listed) + 1)), np.int64)
