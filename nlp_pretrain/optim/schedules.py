"""Schedules that follow the run. They are functions of its progress, so they have no state to save."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from thinc.api import Optimizer, registry


class RunSchedule(Iterator[float], ABC):
    @abstractmethod
    def value(self, done: float, valid_losses: Sequence[float]) -> float:
        """`done` is the share of the budget that is used."""

    def __next__(self) -> float:
        # Thinc draws a value after each step. `Scheduler.update` replaces it before the next.
        return self.value(0.5, [])


@dataclass(frozen=True)
class WarmupDecay(RunSchedule):
    """Rises linearly to `peak` over the first `warmup` of the budget, and then falls to `final`."""

    peak: float
    warmup: float
    final: float
    shape: str

    def value(self, done: float, valid_losses: Sequence[float]) -> float:
        if done < self.warmup:
            return self.peak * done / self.warmup
        decayed = min(1.0, (done - self.warmup) / (1 - self.warmup))
        left = (1 + math.cos(math.pi * decayed)) / 2 if self.shape == "cosine" else 1 - decayed
        return self.final + (self.peak - self.final) * left


@dataclass(frozen=True)
class Plateau(RunSchedule):
    """Multiplies the rate by `factor` whenever `patience` validations in a row set no new best loss."""

    initial: float
    factor: float
    patience: int
    min_rate: float

    def value(self, done: float, valid_losses: Sequence[float]) -> float:
        rate = self.initial
        best = math.inf
        waited = 0
        for loss in valid_losses:
            waited += 1
            if loss < best:
                best = loss
                waited = 0
            if waited >= self.patience:
                rate *= self.factor
                waited = 0
        return rate

    def is_exhausted(self, valid_losses: Sequence[float]) -> bool:
        rate = self.value(0, valid_losses)
        return rate < self.min_rate and not math.isclose(rate, self.min_rate)


class Scheduler:
    """Drives the schedules of a Thinc optimizer's settings: Thinc's own by the step, and ours by the run's progress."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        schedules: dict[str, object] = dict(optimizer.schedules)
        self._run_schedules = {name: each for name, each in schedules.items() if isinstance(each, RunSchedule)}
        self.plateaus = [each for each in self._run_schedules.values() if isinstance(each, Plateau)]

    def update(self, done: float, valid_losses: Sequence[float]) -> float:
        """Call it before a step. Returns that step's learning rate."""
        for name, schedule in self._run_schedules.items():
            setattr(self._optimizer, name, schedule.value(done, valid_losses))
        return float(self._optimizer.learn_rate)

    def step(self, count: int = 1) -> None:
        """Call it after a step, or with the number of steps that a resumed run has made."""
        for _ in range(count):
            self._optimizer.step_schedules()


@registry.schedules("nlp_pretrain.WarmupDecay.v1")
def create_warmup_decay(
    peak: float, warmup: float = 0.05, final: float = 0.0, shape: Literal["linear", "cosine"] = "linear"
) -> WarmupDecay:
    if final > peak:
        raise ValueError("final must not be above peak")
    return WarmupDecay(peak, warmup, final, shape)


@registry.schedules("nlp_pretrain.Plateau.v1")
def create_plateau(initial: float, factor: float = 0.5, patience: int = 2, min_rate: float = 1e-5) -> Plateau:
    if min_rate > initial:
        raise ValueError("min_rate must not be above initial")
    return Plateau(initial, factor, patience, min_rate)
