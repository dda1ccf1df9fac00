"""What our Adam keeps, on any device: moments and averages that are laid out like the store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Optimizer

from ..engines.parameters import Parameters, Tensor
from .base import FlatOptimizer
from .registered import AdamW

MAX_AVERAGE_DECAY = 0.9999
# Norms are summed chunk by chunk, so that they don't depend on the number of threads.
_CHUNK = 8192


class FusedAdam(FlatOptimizer):
    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None) -> None:
        super().__init__(optimizer, parameters, max_norm)
        factors = optimizer.factors if isinstance(optimizer, AdamW) else lambda name, ndim: (1.0, 1.0)
        self._rates, self._decays = np.array(
            [factors(tensor.key, len(tensor.shape)) for tensor in parameters.tensors]
        ).T
        self._updates: Any = np.zeros(len(parameters.tensors), np.int64)
        self._slots = {"mom1": parameters.zeros(), "mom2": parameters.zeros()}
        if optimizer.averages is not None:
            self._slots["averages"] = parameters.zeros()
        # A tensor's index, a start and a stop for each.
        self._chunks = np.array(
            [
                (tensor.index, start, min(start + _CHUNK, tensor.span.stop))
                for tensor in parameters.tensors
                for start in range(tensor.span.start, tensor.span.stop, _CHUNK)
            ],
            np.int64,
        )

    def _penalty_and_decay(self) -> tuple[float, float]:
        strength = float(self.optimizer.L2)
        return (0.0, strength) if self.optimizer.L2_is_weight_decay else (strength, 0.0)

    def _get(self, tensor: Tensor) -> tuple[int, dict[str, Any]]:
        updates = int(self._updates[tensor.index])
        return updates, {slot: flat[tensor.span] for slot, flat in self._slots.items() if updates}

    def _set(self, tensor: Tensor, updates: int, slots: Mapping[str, NDArray[Any]]) -> None:
        self._updates[tensor.index] = updates
        for slot, flat in self._slots.items():
            flat[tensor.span] = self.parameters.ops.asarray(slots[slot].ravel()) if slot in slots else 0
