"""The state of our fused Adam, on any device. For each tensor's t-th update, it computes what Thinc's does:

g = clip(g + l2_penalty * w)
m = b1 * m + (1 - b1) * g
v = b2 * v + (1 - b2) * g^2
w = (w - rate * sqrt(1 - b2^t) / (1 - b1^t) * m / (sqrt(v) + eps)) * (1 - rate * weight_decay)
average += (1 - min((1 + t) / (10 + t), MAX_AVERAGE_DECAY)) * (w - average)
"""

from collections.abc import Mapping

import numpy as np
from thinc.api import Optimizer

from ..engines.parameters import Parameters, Tensor
from ..jit.arrays import Floats, Ints
from .base import FlatOptimizer
from .registered import AdamW

MAX_AVERAGE_DECAY = 0.9999
# Norms are summed chunk by chunk, so that they don't depend on the number of threads.
_CHUNK_SIZE = 8192


class FusedAdam(FlatOptimizer):
    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None) -> None:
        super().__init__(optimizer, parameters, max_norm)
        # For each tensor, what its learning rate and its weight decay are multiplied by.
        factors = np.ones((len(parameters.tensors), 2))
        if isinstance(optimizer, AdamW):
            factors[:] = [optimizer.factors(tensor.key, len(tensor.shape)) for tensor in parameters.tensors]
        self._rate_factors, self._decay_factors = factors.T
        self._n_updates: Ints = np.zeros(len(parameters.tensors), np.int64)
        # Each is laid out like the store.
        self._slots = {"mom1": parameters.zeros(), "mom2": parameters.zeros()}
        if optimizer.averages is not None:
            self._slots["averages"] = parameters.zeros()
        # (chunks, 3): the tensor's index, and a start and a stop in the store.
        self._chunks = np.array(
            [
                (tensor.index, start, min(start + _CHUNK_SIZE, tensor.span.stop))
                for tensor in parameters.tensors
                for start in range(tensor.span.start, tensor.span.stop, _CHUNK_SIZE)
            ],
            np.int64,
        )

    @property
    def _l2_penalty(self) -> float:
        return 0.0 if self.optimizer.L2_is_weight_decay else float(self.optimizer.L2)

    @property
    def _weight_decay(self) -> float:
        return float(self.optimizer.L2) if self.optimizer.L2_is_weight_decay else 0.0

    def _get_state(self, tensor: Tensor) -> tuple[int, dict[str, Floats]]:
        n_updates = int(self._n_updates[tensor.index])
        return n_updates, {slot: flat[tensor.span] for slot, flat in self._slots.items() if n_updates}

    def _set_state(self, tensor: Tensor, n_updates: int, slots: Mapping[str, Floats]) -> None:
        self._n_updates[tensor.index] = n_updates
        for slot, flat in self._slots.items():
            flat[tensor.span] = self.parameters.ops.asarray(slots[slot].ravel()) if slot in slots else 0
