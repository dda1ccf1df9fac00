"""Thinc's Adam, with its clipping, weight decay and averages, in two passes over the store on all threads."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Optimizer

from ..engines.parameters import Parameters
from ..jit.calls import Phase, deferred
from ..jit.memory import load, store
from ..jit.simd import floats, magnitude, square_root, total, where
from ..jit.target import LANES
from ..jit.thread_pool import ThreadPool
from .adam import MAX_AVERAGE_DECAY, FusedAdam

# The moments of rows that are rarely touched decay towards the denormal numbers, which are slow.
_TINY = np.float32(1e-32)
_TASKS_A_THREAD = 16


@deferred
def _sum_squares(chunks: Any, reached: Any, values: Any, gradients: Any, numbers: Any, sums: Any) -> None:
    """A chunk's last vector may reach into the store's padding, which is zero and stays so."""
    penalty = numbers[3]
    for index in range(len(chunks)):
        squares = floats(0)
        for i in range(chunks[index, 1], chunks[index, 2] if reached[chunks[index, 0]] else 0, LANES):
            gradient = load(gradients, (i,))
            if penalty:
                gradient += penalty * load(values, (i,))
                store(gradients, (i,), gradient)
            squares += gradient * gradient
        sums[index] = total(squares)


@deferred
def _step(chunks: Any, reached: Any, values: Any, gradients: Any, numbers: Any, slots: Any, factors: Any) -> None:
    (firsts, seconds, averages), beta1, beta2, epsilon = slots, numbers[0], numbers[1], numbers[2]
    for index in range(len(chunks)):
        own = factors[chunks[index, 0]]
        clip, rate, decay, towards = own[0], own[1], own[2], own[3]
        for i in range(chunks[index, 1], chunks[index, 2] if reached[chunks[index, 0]] else 0, LANES):
            clipped = load(gradients, (i,)) * clip
            mean = beta1 * load(firsts, (i,)) + (1 - beta1) * clipped
            square = beta2 * load(seconds, (i,)) + (1 - beta2) * clipped * clipped
            mean = where(magnitude(mean) > _TINY, mean, 0)
            store(gradients, (i,), floats(0))
            store(firsts, (i,), mean)
            store(seconds, (i,), where(square > _TINY, square, 0))
            moved = load(values, (i,)) - rate * mean / (square_root(square) + epsilon)
            moved -= decay * moved
            store(values, (i,), moved)
            if len(averages):
                average = load(averages, (i,))
                store(averages, (i,), average + towards * (moved - average))


class CpuAdam(FusedAdam):
    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None, pool: ThreadPool) -> None:
        super().__init__(optimizer, parameters, max_norm)
        self._pool, self._numbers = pool, np.zeros(4, np.float32)
        self._squares, self._factors = np.zeros(len(self._chunks)), np.zeros((len(parameters.tensors), 4), np.float32)

    @cached_property
    def _phases(self) -> tuple[Phase, Phase]:
        """Made only when needed, since it loads the kernels."""
        store, chunks, slots = self.parameters, self._chunks, self._slots
        size = len(chunks) // (_TASKS_A_THREAD * self._pool.size) + 1
        shares = [slice(start, start + size) for start in range(0, len(chunks), size)]
        common = store.reached, store.values, store.gradients, self._numbers
        moments = slots["mom1"], slots["mom2"], slots.get("averages", store.values[:0])
        return (
            Phase([_sum_squares(chunks[share], *common, self._squares[share])] for share in shares),
            Phase([_step(chunks[share], *common, moments, self._factors)] for share in shares),
        )

    def step(self) -> float | None:
        settings, parameters, (summing, stepping) = self.optimizer, self.parameters, self._phases
        self._numbers[:] = settings.b1, settings.b2, settings.eps, self._penalty_and_decay()[0]
        self._pool.run(summing)
        norms = np.sqrt(np.bincount(self._chunks[:, 0], self._squares, minlength=len(parameters.tensors)))
        if not np.isfinite(norm := float(np.sqrt(self._squares.sum()))):
            self.zero_grad()
            return None
        self._updates += parameters.reached
        self._set_factors(norms, self._global_clip(norm))
        self._pool.run(stepping)
        return norm

    def _set_factors(self, norms: NDArray[np.float64], clip: float) -> None:
        """For each tensor: its clipping, its corrected rate, its weight decay, and how far its average moves."""
        settings, count = self.optimizer, np.maximum(self._updates, 1).astype(np.float64)
        factors = self._factors
        factors[:, 0] = clip
        if settings.grad_clip:
            factors[:, 0] *= settings.grad_clip / np.maximum(clip * norms, settings.grad_clip)
        rates = settings.learn_rate * self._rates
        factors[:, 1] = rates * np.sqrt(1 - settings.b2**count) / (1 - settings.b1**count)
        factors[:, 2] = rates * self._decays * self._penalty_and_decay()[1]
        factors[:, 3] = 1 - np.minimum((1 + count) / (10 + count), MAX_AVERAGE_DECAY)
