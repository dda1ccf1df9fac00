"""Thinc's Adam, with its clipping, weight decay and averages, in two passes over the store on all threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Optimizer

from ..engines.parameters import Parameters
from ..jit import kernel
from ..threads import Team
from .flat_adam import MAX_AVERAGE_DECAY, FlatAdam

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


class FusedAdam(FlatAdam):
    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None, team: Team) -> None:
        super().__init__(optimizer, parameters, max_norm)
        self._team = team

    def update(self) -> float | None:
        settings, store, slots = self.optimizer, self.parameters, self._slots
        chunks = self._reached_chunks()
        squares = np.empty(len(chunks))
        size = max(1, -(-len(chunks) // self._team.size))
        shares = [slice(start, start + size) for start in range(0, len(chunks), size)]
        penalty = self._penalty_and_decay()[0]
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
        factors[:, 2] = rates * self._decays * self._penalty_and_decay()[1]
        factors[:, 3] = 1 - np.minimum((1 + count) / (10 + count), MAX_AVERAGE_DECAY)
        return factors
