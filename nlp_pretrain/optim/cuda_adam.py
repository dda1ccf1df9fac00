"""Our Adam on a GPU, in three kernels that the host doesn't wait for."""

import math
from functools import partial

import numpy as np
from thinc.api import Ops, Optimizer

from ..engines.fused.cuda.device import CudaDevice, Readback
from ..engines.parameters import Parameters
from .adam import MAX_AVERAGE_DECAY, FusedAdam
from .base import GradNorm, PendingGradNorm
from .check import check_adam


class CudaAdam(FusedAdam):
    def __init__(
        self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None, *, device: CudaDevice
    ) -> None:
        super().__init__(optimizer, parameters, max_norm)
        self._device = device
        self._norm = Readback(device, 1)
        self._n_updates = device.upload(self._n_updates, np.int64)
        self._rate_factors = device.upload(self._rate_factors, np.float64)
        self._decay_factors = device.upload(self._decay_factors, np.float64)
        self._chunk_squares = device.xp.zeros(len(self._chunks), np.float64)
        self._factors = device.xp.zeros((len(parameters.tensors), 4), np.float32)
        self._upload_reached_chunks()

    def step(self) -> PendingGradNorm:
        device = self._device
        optimizer = self.optimizer
        parameters = self.parameters
        if (self._reached != parameters.reached).any():
            self._upload_reached_chunks()
        chunks = self._reached_chunks
        norm = self._norm.on_device
        beta1 = float(optimizer.b1)
        beta2 = float(optimizer.b2)
        values = parameters.values
        gradients = parameters.gradients
        device.launch("sum_squares", len(chunks), chunks, values, gradients, self._l2_penalty, self._chunk_squares)
        device.launch(
            "plan_update",
            1,
            self._chunk_squares,
            self._chunk_bounds,
            len(parameters.tensors),
            self._rate_factors,
            self._decay_factors,
            float(optimizer.learn_rate),
            self._weight_decay,
            beta1,
            beta2,
            MAX_AVERAGE_DECAY,
            float(optimizer.grad_clip or 0),
            float(self._max_norm or 0),
            self._n_updates,
            self._factors,
            norm,
        )
        self._norm.send()
        device.launch(
            "apply_update",
            len(chunks),
            chunks,
            self._factors,
            norm,
            beta1,
            beta2,
            float(optimizer.eps),
            values,
            gradients,
            self._slots["mom1"],
            self._slots["mom2"],
            self._slots.get("averages"),
        )
        device.update_loss_scale(norm)
        parameters.update_host_layers()
        return self._read_norm

    def _read_norm(self) -> GradNorm:
        (norm,) = self._norm.read()
        return norm if math.isfinite(norm) else None

    def _upload_reached_chunks(self) -> None:
        """The chunks of the tensors that a gradient has reached, and where each tensor's start among them."""
        self._reached = self.parameters.reached.copy()
        chunks = self._chunks[self._reached[self._chunks[:, 0]]]
        bounds = np.searchsorted(chunks[:, 0], np.arange(len(self._reached) + 1))
        self._reached_chunks = self._device.upload(chunks, np.int64)
        self._chunk_bounds = self._device.upload(bounds, np.int64)


def check_cuda_adam(device: CudaDevice, ops: Ops) -> None:
    device.compile()
    # In fp16, each step moves the loss scale.
    level = device.loss_scale_level.copy()
    try:
        check_adam(partial(CudaAdam, device=device), ops)
    finally:
        device.loss_scale_level[...] = level
