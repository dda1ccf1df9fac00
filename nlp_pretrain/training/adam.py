"""Thinc's Adam, with its clipping, weight decay and averages, in two passes over the store on all threads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Optimizer

from ..engines.parameters import Parameters, Tensor
from ..jit import kernel
from ..threads import Team
from .optimizers import Updater
from .own_optimizers import AdamW

# Norms are summed chunk by chunk, so that they don't depend on the number of threads.
_CHUNK = 8192
_MAX_AVERAGE_DECAY = 0.9999
# The moments of rows that are rarely touched decay towards the denormal numbers, which are slow.
_TINY = np.float32(1e-32)
_FLAT, _CHUNKS = "f4[::1]", "i8[:, ::1]"


@kernel(f"void({_CHUNKS}, {_FLAT}, {_FLAT}, f4, f8[::1])")
def _sum_squares(chunks: Any, values: Any, gradients: Any, penalty: float, sums: Any) -> None:
    for index in range(len(chunks)):
        _, start, stop = chunks[index]
        gradient, value = gradients[start:stop], values[start:stop]
        if penalty:
            for i in range(len(gradient)):
                gradient[i] += penalty * value[i]
        total = np.float32(0)
        for i in range(len(gradient)):
            total += gradient[i] * gradient[i]
        sums[index] = total


@kernel(f"void({_CHUNKS}, {_FLAT}, {_FLAT}, {_FLAT}, {_FLAT}, {_FLAT}, f4[:, ::1], f4, f4, f4)")
def _step(
    chunks: Any,
    values: Any,
    gradients: Any,
    firsts: Any,
    seconds: Any,
    averages: Any,
    factors: Any,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    one, zero = np.float32(1), np.float32(0)
    for index in range(len(chunks)):
        tensor, start, stop = chunks[index]
        clip, rate, decay, towards = factors[tensor]
        value, gradient = values[start:stop], gradients[start:stop]
        first, second, average = firsts[start:stop], seconds[start:stop], averages[start:stop]
        for i in range(len(value)):
            clipped = gradient[i] * clip
            gradient[i] = zero
            mean = beta1 * first[i] + (one - beta1) * clipped
            square = beta2 * second[i] + (one - beta2) * clipped * clipped
            first[i] = mean = mean if abs(mean) > _TINY else zero
            second[i] = square if square > _TINY else zero
            moved = value[i] - rate * mean / (np.sqrt(square) + epsilon)
            value[i] = moved - decay * moved
        for i in range(len(average)):
            average[i] += towards * (value[i] - average[i])


class FusedAdam(Updater):
    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None, team: Team) -> None:
        super().__init__(optimizer, parameters, max_norm)
        factors = optimizer.factors if isinstance(optimizer, AdamW) else lambda name, ndim: (1.0, 1.0)
        self._rates, self._decays = np.array(
            [factors(tensor.key, len(tensor.shape)) for tensor in parameters.tensors]
        ).T
        self._team = team
        self._updates = np.zeros(len(parameters.tensors), np.int64)
        self._slots = {"mom1": parameters.zeros(), "mom2": parameters.zeros()}
        if optimizer.averages is not None:
            self._slots["averages"] = parameters.zeros()
        self._chunks = np.array(
            [
                (tensor.index, start, min(start + _CHUNK, tensor.span.stop))
                for tensor in parameters.tensors
                for start in range(tensor.span.start, tensor.span.stop, _CHUNK)
            ],
            np.int64,
        )

    def update(self) -> float | None:
        settings, store, slots = self.optimizer, self.parameters, self._slots
        chunks = self._chunks[store.reached[self._chunks[:, 0]]]
        squares = np.empty(len(chunks))
        size = max(1, -(-len(chunks) // self._team.size))
        shares = [slice(start, start + size) for start in range(0, len(chunks), size)]
        penalty = 0.0 if settings.L2_is_weight_decay else settings.L2
        flats = store.values, store.gradients
        self._team.map(lambda share: _sum_squares(chunks[share], *flats, penalty, squares[share]), shares)
        norms = np.sqrt(np.bincount(chunks[:, 0], squares, minlength=len(store.tensors)))
        if not np.isfinite(norm := float(np.sqrt(squares.sum()))):
            self.discard()
            return None
        self._updates += store.reached
        moments = slots["mom1"], slots["mom2"], slots.get("averages", store.values[:0])
        numbers = self._factors(norms, self._global_clip(norm)), settings.b1, settings.b2, settings.eps
        self._team.map(lambda share: _step(chunks[share], *flats, *moments, *numbers), shares)
        return norm

    def _factors(self, norms: NDArray[np.float64], clip: float) -> NDArray[np.float32]:
        """For each tensor: its clipping, its corrected rate, its weight decay, and how far its average moves."""
        settings, count = self.optimizer, np.maximum(self._updates, 1).astype(np.float64)
        factors = np.empty((len(norms), 4), np.float32)
        factors[:, 0] = clip
        if settings.grad_clip:
            factors[:, 0] *= settings.grad_clip / np.maximum(clip * norms, settings.grad_clip)
        rates = settings.learn_rate * self._rates
        factors[:, 1] = rates * np.sqrt(1 - settings.b2**count) / (1 - settings.b1**count)
        factors[:, 2] = rates * self._decays * settings.L2 * settings.L2_is_weight_decay
        factors[:, 3] = 1 - np.minimum((1 + count) / (10 + count), _MAX_AVERAGE_DECAY)
        return factors

    def _get(self, tensor: Tensor) -> tuple[int, dict[str, Any]]:
        updates = int(self._updates[tensor.index])
        return updates, {slot: flat[tensor.span] for slot, flat in self._slots.items() if updates}

    def _set(self, tensor: Tensor, updates: int, slots: Mapping[str, NDArray[Any]]) -> None:
        self._updates[tensor.index] = updates
        for slot, flat in self._slots.items():
            flat[tensor.span] = slots[slot].ravel() if slot in slots else 0
