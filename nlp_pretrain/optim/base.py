"""Updating the parameter store with the config's optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Optimizer

from ..engines.parameters import Parameters, Tensor

# Parameters and optimizer state on the host, by names such as `mom1/tok2vec.maxout2.W`.
StateDict = dict[str, NDArray[Any]]
# The whole gradient's norm before clipping, or None if it was not finite and so was not applied.
GradNorm = float | None
# Waits for a GPU to give the norm. It must be called before the next step.
PendingGradNorm = Callable[[], GradNorm]
# What Thinc's optimizer keeps for each tensor. Saved states use these names.
SLOTS = ("mom1", "mom2", "averages")
_LOSS_LEVEL = "loss_level"


class FlatOptimizer(ABC):
    """The optimizer's settings and schedules stay in Thinc's object, whichever code does the arithmetic."""

    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None) -> None:
        self.optimizer, self.parameters, self._max_norm = optimizer, parameters, max_norm

    @abstractmethod
    def step(self) -> GradNorm | PendingGradNorm:
        """Apply the gradients, clear them, and return their norm. If that is not finite, apply nothing.

        A GPU is not waited for. It gives a function for the norm, to be called before the next update.
        """

    @abstractmethod
    def _get(self, tensor: Tensor) -> tuple[int, dict[str, Any]]:
        """How many times a tensor was updated, and its slots."""

    @abstractmethod
    def _set(self, tensor: Tensor, updates: int, slots: Mapping[str, NDArray[Any]]) -> None: ...

    def zero_grad(self) -> None:
        self.parameters.gradients.fill(0)
        for shim in self.parameters.shims:
            shim.finish_update(lambda key, weights, gradient: (weights, gradient))

    def _global_clip(self, norm: float) -> float:
        return self._max_norm / max(norm, self._max_norm) if self._max_norm else 1.0

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside, the layers hold the averaged parameters, where the optimizer keeps them."""
        values = self.parameters.values
        raw = values.copy()
        try:
            for tensor in self.parameters.tensors:
                if (average := self._get(tensor)[1].get("averages")) is not None:
                    values[tensor.span] = average.ravel()
            yield
        finally:
            values[...] = raw

    def state_dict(self) -> StateDict:
        """The raw parameters and all that the optimizer knows of them, on the host."""
        arrays, to_numpy = {}, self.parameters.ops.to_numpy
        for tensor in self.parameters.tensors:
            updates, slots = self._get(tensor)
            arrays[f"values/{tensor.name}"] = to_numpy(tensor.of(self.parameters.values))
            arrays[f"updates/{tensor.name}"] = np.array(updates, np.int64)
            for slot, array in slots.items():
                arrays[f"{slot}/{tensor.name}"] = to_numpy(array).reshape(tensor.shape)
        for index, shim in enumerate(self.parameters.shims):
            arrays[f"shims/{index}"] = np.frombuffer(shim.to_bytes(), np.uint8)
        if (card := self.parameters.card) and card.precision == "fp16":
            arrays[_LOSS_LEVEL] = to_numpy(card.loss_level)
        return arrays

    def load_state_dict(self, arrays: StateDict, *, with_optimizer: bool = True) -> None:
        for tensor in self.parameters.tensors:
            tensor.of(self.parameters.values)[...] = self.parameters.ops.asarray(arrays[f"values/{tensor.name}"])
            if with_optimizer:
                updates = int(arrays[f"updates/{tensor.name}"])
                names = {slot: f"{slot}/{tensor.name}" for slot in SLOTS}
                self._set(tensor, updates, {slot: arrays[name] for slot, name in names.items() if name in arrays})
                self.parameters.reached[tensor.index] |= updates > 0
        for index, shim in enumerate(self.parameters.shims):
            shim.from_bytes(arrays[f"shims/{index}"].tobytes())
        if (card := self.parameters.card) and card.precision == "fp16" and _LOSS_LEVEL in arrays:
            card.loss_level.fill(float(arrays[_LOSS_LEVEL][0]))
