"""Thinc's Adam, with its clipping, weight decay and averages, in two passes over the store on all threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from thinc.api import Optimizer

from ..engines.parameters import Parameters
from ..jit.compiling import kernel
from ..jit.simd import floats, load, magnitude, square_root, store, total, where
from ..jit.target import LANES
from ..threads import Team
from .flat_adam import MAX_AVERAGE_DECAY, FlatAdam

# The moments of rows that are rarely touched decay towards the denormal numbers, which are slow.
_TINY = np.float32(1e-32)


@kernel
def _sum_squares(chunks: Any, values: Any, gradients: Any, penalty: float, sums: Any) -> None:
    """A chunk's last vector may reach into the store's padding, which is zero and stays so."""
    for index in range(len(chunks)):
        squares = floats(0)
        for i in range(chunks[index, 1], chunks[index, 2], LANES):
            gradient = load(gradients, (i,))
            if penalty:
                gradient += penalty * load(values, (i,))
                store(gradients, (i,), gradient)
            squares += gradient * gradient
        sums[index] = total(squares)


@kernel
def _step(chunks: Any, values: Any, gradients: Any, slots: Any, factors: Any, numbers: Any) -> None:
    (firsts, seconds, averages), (beta1, beta2, epsilon) = slots, numbers
    for index in range(len(chunks)):
        own = factors[chunks[index, 0]]
        clip, rate, decay, towards = own[0], own[1], own[2], own[3]
        for i in range(chunks[index, 1], chunks[index, 2], LANES):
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


class FusedAdam(FlatAdam):
    def __init__(self, optimizer: Optimizer, parameters: Parameters, max_norm: float | None, team: Team) -> None:
        super().__init__(optimizer, parameters, max_norm)
        self._team = team

    def update(self) -> float | None:
        settings, parameters, slots = self.optimizer, self.parameters, self._slots
        chunks = self._reached_chunks()
        squares = np.empty(len(chunks))
        size = max(1, -(-len(chunks) // self._team.size))
        shares = [slice(start, start + size) for start in range(0, len(chunks), size)]
        penalty = self._penalty_and_decay()[0]
        flats = parameters.values, parameters.gradients
        self._team.map(lambda share: _sum_squares(chunks[share], *flats, penalty, squares[share]), shares)
        norms = np.sqrt(np.bincount(chunks[:, 0], squares, minlength=len(parameters.tensors)))
        if not np.isfinite(norm := float(np.sqrt(squares.sum()))):
            self.discard()
            return None
        self._updates += parameters.reached
        moments = slots["mom1"], slots["mom2"], slots.get("averages", parameters.values[:0])
        factors = self._factors(norms, self._global_clip(norm))
        numbers = np.float32(settings.b1), np.float32(settings.b2), np.float32(settings.eps)
        self._team.map(lambda share: _step(chunks[share], *flats, moments, factors, numbers), shares)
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
