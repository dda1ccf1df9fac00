"""Our Adam on CPUs, in two passes over the store on all threads: one for the gradients' norms, and one to update.

A chunk's last vector may reach into the store's padding, which is zero and stays so.

Memory bounds the update, so a tensor's average is only read in every other step. That step has the weights from before
and after it, and makes both steps' updates, to the same bits. So nothing else may change the weights.
"""

import math
from collections.abc import Mapping
from contextlib import closing
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from thinc.api import NumpyOps, Optimizer

from ..engines.parameters import Parameters, Tensor
from ..jit.arrays import Floats, Ints
from ..jit.calls import Phase, recorded
from ..jit.compiling import inlined, kernel
from ..jit.memory import load, store
from ..jit.simd import Vector, absolute, floats, reduce_sum, sqrt, where
from ..jit.target import LANES
from ..jit.thread_pool import ThreadPool
from .adam import MAX_AVERAGE_DECAY, FusedAdam
from .check import check_adam

# Smaller moments are set to zero. Those of rarely used rows would otherwise decay into denormals, which are slow.
_MIN_MOMENT = np.float32(1e-32)
_TASKS_PER_THREAD = 16
# The entries of `_State.settings`, and the columns of `_State.factors`.
_BETA1, _BETA2, _EPSILON, _L2_PENALTY = range(4)
_CLIP, _STEP_SIZE, _DECAY, _AVERAGE_RATE, _DEFERRED_RATE = range(5)


class _State(NamedTuple):
    # For each tensor.
    reached: NDArray[np.bool_]
    factors: Floats
    settings: Floats
    # Laid out like the store. `averages` is empty if none are kept.
    values: Floats
    gradients: Floats
    mom1: Floats
    mom2: Floats
    averages: Floats


@recorded
def _sum_squares(chunks: Ints, state: _State, sums: NDArray[np.float64]) -> None:
    """Add the L2 penalty to the gradients, and write each chunk's sum of squares."""
    penalty = state.settings[_L2_PENALTY]
    for index in range(len(chunks)):
        squares = floats(0)
        for i in range(chunks[index, 1], chunks[index, 2] if state.reached[chunks[index, 0]] else 0, LANES):
            gradient = load(state.gradients, (i,))
            if penalty:
                gradient += penalty * load(state.values, (i,))
                store(state.gradients, (i,), gradient)
            squares += gradient * gradient
        sums[index] = reduce_sum(squares)


@recorded
def _update(chunks: Ints, state: _State) -> None:
    """Apply the gradients, and zero them."""
    beta1 = state.settings[_BETA1]
    beta2 = state.settings[_BETA2]
    epsilon = state.settings[_EPSILON]
    for index in range(len(chunks)):
        tensor = chunks[index, 0]
        clip = state.factors[tensor, _CLIP]
        step_size = state.factors[tensor, _STEP_SIZE]
        decay = state.factors[tensor, _DECAY]
        average_rate = state.factors[tensor, _AVERAGE_RATE]
        deferred_rate = state.factors[tensor, _DEFERRED_RATE]
        for i in range(chunks[index, 1], chunks[index, 2] if state.reached[tensor] else 0, LANES):
            gradient = load(state.gradients, (i,)) * clip
            mom1 = beta1 * load(state.mom1, (i,)) + (1 - beta1) * gradient
            mom2 = beta2 * load(state.mom2, (i,)) + (1 - beta2) * gradient * gradient
            mom1 = where(absolute(mom1) > _MIN_MOMENT, mom1, 0)
            store(state.gradients, (i,), floats(0))
            store(state.mom1, (i,), mom1)
            store(state.mom2, (i,), where(mom2 > _MIN_MOMENT, mom2, 0))
            old_value = load(state.values, (i,))
            value = old_value - step_size * mom1 / (sqrt(mom2) + epsilon)
            value -= decay * value
            store(state.values, (i,), value)
            if deferred_rate:
                average = _move_average(load(state.averages, (i,)), old_value, deferred_rate)
                store(state.averages, (i,), _move_average(average, value, average_rate))


@inlined
def _move_average(average: Vector, value: Vector, rate: float) -> Vector:
    return average + rate * (value - average)


@kernel
def _catch_up_average(average: Floats, values: Floats, rate: float) -> None:
    for i in range(0, len(average), LANES):
        store(average, (i,), _move_average(load(average, (i,)), load(values, (i,)), rate))


class CpuAdam(FusedAdam):
    def __init__(
        self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None, *, pool: ThreadPool
    ) -> None:
        super().__init__(optimizer, parameters, max_norm)
        self._pool = pool
        self._chunk_squares = np.zeros(len(self._chunks))
        self._state = _State(
            reached=parameters.reached,
            factors=np.zeros((len(parameters.tensors), 5), np.float32),
            settings=np.zeros(4, np.float32),
            values=parameters.values,
            gradients=parameters.gradients,
            mom1=self._slots["mom1"],
            mom2=self._slots["mom2"],
            averages=self._slots.get("averages", parameters.values[:0]),
        )

    @cached_property
    def _phases(self) -> tuple[Phase, Phase]:
        """Recorded only when needed, since that loads the kernels."""
        chunks = self._chunks
        size = len(chunks) // (_TASKS_PER_THREAD * self._pool.size) + 1
        shares = [slice(start, start + size) for start in range(0, len(chunks), size)]
        return (
            Phase([_sum_squares(chunks[share], self._state, self._chunk_squares[share])] for share in shares),
            Phase([_update(chunks[share], self._state)] for share in shares),
        )

    def step(self) -> float | None:
        optimizer = self.optimizer
        summing, updating = self._phases
        self._state.settings[:] = optimizer.b1, optimizer.b2, optimizer.eps, self._l2_penalty
        self._pool.run(summing, meanwhile=self._set_rates)
        squares = np.bincount(self._chunks[:, 0], self._chunk_squares, minlength=len(self._n_updates))
        norm = math.sqrt(squares.sum())
        if not math.isfinite(norm):
            self.zero_grad()
            return None
        clip: Any = self._global_clip(norm)
        if optimizer.grad_clip:
            clip = clip * optimizer.grad_clip / np.maximum(clip * np.sqrt(squares), optimizer.grad_clip)
        self._state.factors[:, _CLIP] = clip
        self._n_updates += self.parameters.reached
        self._pool.run(updating)
        if "averages" in self._slots:
            factors = self._state.factors
            # Those that were deferred have now caught up, and the others are deferred.
            rates = factors[:, _AVERAGE_RATE] * (factors[:, _DEFERRED_RATE] == 0)
            np.copyto(factors[:, _DEFERRED_RATE], rates, where=self.parameters.reached)
        return norm

    def _get_state(self, tensor: Tensor) -> tuple[int, dict[str, Floats]]:
        state = self._state
        if rate := state.factors[tensor.index, _DEFERRED_RATE]:
            _catch_up_average(state.averages[tensor.span], state.values[tensor.span], rate)
            state.factors[tensor.index, _DEFERRED_RATE] = 0
        return super()._get_state(tensor)

    def _set_state(self, tensor: Tensor, n_updates: int, slots: Mapping[str, Floats]) -> None:
        self._state.factors[tensor.index, _DEFERRED_RATE] = 0
        super()._set_state(tensor, n_updates, slots)

    def _set_rates(self) -> None:
        """The factors that don't depend on the gradient, for the coming update."""
        optimizer = self.optimizer
        factors = self._state.factors
        t = self._n_updates + 1.0
        rates = optimizer.learn_rate * self._rate_factors
        factors[:, _STEP_SIZE] = rates * np.sqrt(1 - optimizer.b2**t) / (1 - optimizer.b1**t)
        factors[:, _DECAY] = rates * self._decay_factors * self._weight_decay
        factors[:, _AVERAGE_RATE] = 1 - np.minimum((1 + t) / (10 + t), MAX_AVERAGE_DECAY)


def check_cpu_adam() -> None:
    with closing(ThreadPool(1)) as pool:
        check_adam(partial(CpuAdam, pool=pool), NumpyOps())
