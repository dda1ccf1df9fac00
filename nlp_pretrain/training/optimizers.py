"""Updating the parameter store with the config's optimizer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Optimizer

from ..engines.fused.cuda.card import CardError
from ..engines.parameters import Parameters, Tensor
from ..errors import ConfigError
from ..jit.team import Team
from .own_optimizers import AdamW
from .schedules import RunSchedule

Arrays = dict[str, NDArray[Any]]
LateNorm = Callable[[], float | None]
# What Thinc's optimizer keeps for each tensor. Saved states use these names.
SLOTS = ("mom1", "mom2", "averages")
_LOSS_LEVEL = "loss_level"


class Updater(ABC):
    """The optimizer's settings and schedules stay in Thinc's object, whichever code does the arithmetic."""

    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None) -> None:
        self.optimizer, self.parameters, self._max_norm = optimizer, parameters, max_norm
        ours = [name for name, schedule in optimizer.schedules.items() if isinstance(schedule, RunSchedule)]
        self.run_schedules: dict[str, Any] = {name: optimizer.schedules.pop(name) for name in ours}

    @abstractmethod
    def update(self) -> float | LateNorm | None:
        """Apply the gradients, clear them, and return their norm. If that is not finite, apply nothing.

        A GPU is not waited for. It gives a function for the norm, to be called before the next update.
        """

    @abstractmethod
    def _get(self, tensor: Tensor) -> tuple[int, dict[str, Any]]:
        """How many times a tensor was updated, and its slots."""

    @abstractmethod
    def _set(self, tensor: Tensor, updates: int, slots: Mapping[str, NDArray[Any]]) -> None: ...

    def discard(self) -> None:
        self.parameters.gradients.fill(0)
        for shim in self.parameters.shims:
            shim.finish_update(lambda key, weights, gradient: (weights, gradient))

    def follow_schedules(self, done: float, valid_losses: Sequence[float]) -> float:
        """Set what follows the run's progress, and return the next step's rate."""
        for name, schedule in self.run_schedules.items():
            setattr(self.optimizer, name, schedule.value(done, valid_losses))
        return float(self.optimizer.learn_rate)

    def _global_clip(self, norm: float) -> float:
        return self._max_norm / max(norm, self._max_norm) if self._max_norm else 1.0

    def advance_schedules(self, steps: int = 1) -> None:
        for _ in range(steps):
            self.optimizer.step_schedules()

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

    def to_arrays(self) -> Arrays:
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

    def from_arrays(self, arrays: Arrays, with_optimizer: bool = True) -> None:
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


class ThincUpdater(Updater):
    """Calls the optimizer itself, tensor by tensor."""

    def update(self) -> float | None:
        parameters = self.parameters
        is_finite = parameters.ops.xp.isfinite
        norm = parameters.ops.xp.linalg.norm(parameters.gradients)
        if parameters.card:
            parameters.card.adjust_loss_scale(norm)
        if not is_finite(norm):
            self.discard()
            return None
        if (clip := self._global_clip(float(norm))) < 1:
            parameters.gradients *= clip
        for tensor in parameters.tensors:
            if parameters.reached[tensor.index]:
                values = tensor.of(parameters.values)
                values[...], _ = self.optimizer(_key(tensor), values, tensor.of(parameters.gradients))
        parameters.gradients.fill(0)

        def update_if_finite(key: Any, weights: Any, gradient: Any) -> Any:
            return self.optimizer(key, weights, gradient) if is_finite(gradient).all() else (weights, gradient)

        for shim in parameters.shims:
            shim.finish_update(update_if_finite)
        return float(norm)

    def _get(self, tensor: Tensor) -> tuple[int, dict[str, Any]]:
        key = _key(tensor)
        stores = {slot: getattr(self.optimizer, slot, None) or {} for slot in SLOTS}
        slots = {slot: store[key] for slot, store in stores.items() if key in store}
        return getattr(self.optimizer, "nr_update", {}).get(key, 0), slots

    def _set(self, tensor: Tensor, updates: int, slots: Mapping[str, NDArray[Any]]) -> None:
        self.optimizer.nr_update[_key(tensor)] = updates
        for slot in SLOTS:
            if (store := getattr(self.optimizer, slot, None)) is not None:
                store.pop(_key(tensor), None)
                if slot in slots:
                    # Thinc keeps its moments flat, and changes them in place.
                    shape = tensor.shape if slot == "averages" else -1
                    store[_key(tensor)] = self.parameters.ops.asarray(slots[slot].reshape(shape).copy())


def _key(tensor: Tensor) -> tuple[int, str]:
    """Thinc's own key, since a user's optimizer may look at it. It is never saved."""
    return tensor.node.id, tensor.key


def build_updater(optimizer: Any, parameters: Parameters, team: Team, max_norm: float | None = None) -> Updater:
    if not isinstance(optimizer, Optimizer):
        raise ConfigError("pretraining.optimizer must build a Thinc Optimizer.")
    can_fuse = _is_plain_adam(optimizer) and not parameters.shims
    if can_fuse and parameters.ops.device_type == "cpu":
        # Importing it imports Numba.
        from .adam import FusedAdam

        return FusedAdam(optimizer, parameters, max_norm, team)
    if can_fuse and parameters.card:
        from .cuda_adam import CudaAdam

        with suppress(CardError):
            parameters.card.compile()
            return CudaAdam(optimizer, parameters, max_norm, parameters.card)
    return ThincUpdater(optimizer, parameters, max_norm)


def _is_plain_adam(optimizer: Optimizer) -> bool:
    if type(optimizer) not in (Optimizer, AdamW) or optimizer.use_radam:
        return False
    # At a beta of zero, Thinc turns to plain descent.
    return min(optimizer.b1, optimizer.b2) > 0 and not {"b1", "b2"} & set(optimizer.schedules)
