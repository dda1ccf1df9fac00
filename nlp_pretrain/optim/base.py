"""Updating the parameter store with the config's optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Optimizer

from ..engines.parameters import Parameters, Tensor
from ..jit.arrays import Floats

# Parameters and optimizer state on the host, by names such as `mom1/tok2vec.maxout2.W`.
StateDict = dict[str, NDArray[Any]]
# The whole gradient's norm before clipping, or None if it was not finite and so was not applied.
GradNorm = float | None
# Waits for a GPU to give the norm. It must be called before the next step.
PendingGradNorm = Callable[[], GradNorm]
# What Thinc's optimizer keeps for each tensor. Saved states use these names.
SLOTS = ("mom1", "mom2", "averages")
_LOSS_SCALE_KEY = "loss_level"


class FlatOptimizer(ABC):
    """The optimizer's settings and schedules stay in Thinc's object, whichever code does the arithmetic."""

    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None) -> None:
        self.optimizer = optimizer
        self.parameters = parameters
        self._max_norm = max_norm

    @abstractmethod
    def step(self) -> GradNorm | PendingGradNorm:
        """Apply the gradients, clear them, and return their norm. If that is not finite, apply nothing.

        On a GPU this does not wait, and returns a function for the norm, to be called before the next step.
        """

    @abstractmethod
    def _get_state(self, tensor: Tensor) -> tuple[int, dict[str, Floats]]:
        """How many times a tensor was updated, and its slots."""

    @abstractmethod
    def _set_state(self, tensor: Tensor, n_updates: int, slots: Mapping[str, Floats]) -> None: ...

    def zero_grad(self) -> None:
        self.parameters.gradients.fill(0)
        for shim in self.parameters.shims:
            shim.finish_update(lambda key, weights, gradient: (weights, gradient))

    def _global_clip(self, norm: float) -> float:
        """The factor that brings the whole gradient's norm down to `max_norm`."""
        return self._max_norm / max(norm, self._max_norm) if self._max_norm else 1.0

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside the block, the layers hold the parameters' moving averages, if the optimizer keeps any."""
        values = self.parameters.values
        raw = values.copy()
        try:
            for tensor in self.parameters.tensors:
                if (average := self._get_state(tensor)[1].get("averages")) is not None:
                    values[tensor.span] = average.ravel()
            self.parameters.update_host_layers()
            yield
        finally:
            values[...] = raw
            self.parameters.update_host_layers()

    def state_dict(self) -> StateDict:
        """The raw parameters and the optimizer's state, on the host."""
        to_numpy = self.parameters.ops.to_numpy
        arrays = {}
        for tensor in self.parameters.tensors:
            n_updates, slots = self._get_state(tensor)
            arrays[f"values/{tensor.name}"] = to_numpy(tensor.view(self.parameters.values))
            arrays[f"updates/{tensor.name}"] = np.array(n_updates, np.int64)
            for slot, array in slots.items():
                arrays[f"{slot}/{tensor.name}"] = to_numpy(array).reshape(tensor.shape)
        for index, shim in enumerate(self.parameters.shims):
            arrays[f"shims/{index}"] = np.frombuffer(shim.to_bytes(), np.uint8)
        if (device := self.parameters.device) and device.precision == "fp16":
            arrays[_LOSS_SCALE_KEY] = to_numpy(device.loss_scale_level)
        return arrays

    def state_dict_bytes(self) -> int:
        """Once every tensor has been updated: the values, Adam's two moments and any averages, in fp32."""
        return 4 * self.parameters.size * (3 + (getattr(self.optimizer, "averages", None) is not None))

    def load_state_dict(self, arrays: StateDict, *, with_optimizer: bool = True) -> None:
        for tensor in self.parameters.tensors:
            tensor.view(self.parameters.values)[...] = self.parameters.ops.asarray(arrays[f"values/{tensor.name}"])
            if with_optimizer:
                n_updates = int(arrays[f"updates/{tensor.name}"])
                names = {slot: f"{slot}/{tensor.name}" for slot in SLOTS}
                self._set_state(
                    tensor, n_updates, {slot: arrays[name] for slot, name in names.items() if name in arrays}
                )
                self.parameters.reached[tensor.index] |= n_updates > 0
        self.parameters.update_host_layers()
        for index, shim in enumerate(self.parameters.shims):
            shim.from_bytes(arrays[f"shims/{index}"].tobytes())
        if (device := self.parameters.device) and device.precision == "fp16" and _LOSS_SCALE_KEY in arrays:
            device.loss_scale_level.fill(float(arrays[_LOSS_SCALE_KEY][0]))
