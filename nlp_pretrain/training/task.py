"""What the trainer needs of whatever it trains."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, Protocol

from thinc.api import Config

from ..checkpoint.exporter import Exporter
from ..checkpoint.results import TaskSummary
from ..checkpoint.schema import RunIdentity
from ..checkpoint.start import StartPoint
from ..data.sampler import BatchT, StepBatches
from ..distributed.communicator import Communicator
from ..events import Emit, TrainingStarted
from ..optim.base import GradNorm, PendingGradNorm, StateDict
from ..optim.schedules import Scheduler
from ..utils.stats import LossStats

Split = Literal["valid", "test"]


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """Where one rank runs."""

    comm: Communicator
    # -1 for the CPU.
    gpu_id: int
    # When a time budget started to count, by `clock.now`.
    started_at: float
    emit: Emit
    # How much of the time since then went on filling the cache.
    cache_fill_seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DataSizes:
    """In words, over all ranks."""

    epoch: int
    # Of the first step, which is taken as typical.
    step: int
    valid: int
    test: int
    # Where epochs are shorter than this, only some of them end with a validation and a save.
    min_valid_interval: int = 0
    # Of the time that is left after preparation. The rest is for `Task.finish`.
    share_of_time: float = 1.0
    # Training on more would add nothing.
    enough_words: float = math.inf


class TaskOptimizer(Protocol):
    """It holds the parameters and their gradients."""

    def step(self) -> GradNorm | PendingGradNorm: ...

    def zero_grad(self) -> None: ...

    def state_dict(self) -> StateDict: ...

    def load_state_dict(self, arrays: StateDict) -> None: ...

    def state_dict_bytes(self) -> int: ...


class Task(ABC, Generic[BatchT]):
    """A model with its data and optimizer, on one rank. It never reads or writes the output folder.

    A task is built with its data prepared, so its attributes are known, and are equal on every rank.
    `setup` comes before any other method.
    """

    identity: RunIdentity
    sizes: DataSizes
    scheduler: Scheduler
    # A hash of the test corpus's tokens, if there is one. It says whether a stored test score still holds.
    test_digest: str | None
    # Whether its loss is steady enough for the spike guard to tell a spike from a hard batch.
    has_steady_loss = True
    # If set, newer weights are the best unless their validation loss is higher by more than this. Scores often tie.
    best_tolerance: float | None = None
    # For a task whose result is a folder, beside the weights file.
    exporter: Exporter | None = None
    # From `setup` on.
    optimizer: TaskOptimizer

    @abstractmethod
    def setup(self, start: StartPoint) -> None:
        """Collective: restore the start's weights and state, so that all ranks are equal, and get ready to train."""

    @abstractmethod
    def train_steps(self, epoch: int, first_batch: int) -> Iterator[StepBatches[BatchT]]:
        """This rank's part of an epoch's steps. They must depend on nothing but the seed and these arguments."""

    @abstractmethod
    def eval_batches(self, split: Split) -> Iterator[BatchT]:
        """This rank's part of a split, the same each time."""

    @abstractmethod
    def forward_backward(self, step: StepBatches[BatchT]) -> LossStats:
        """Collective: compute the gradient of the step's mean loss over all ranks, and return that loss's sums."""

    def optimizer_step(self) -> GradNorm | PendingGradNorm:
        """Apply the gradient and clear it. One that is not finite is cleared without being applied."""
        return self.optimizer.step()

    def zero_grad(self) -> None:
        self.optimizer.zero_grad()

    @abstractmethod
    def evaluate(self, batches: Iterator[BatchT]) -> LossStats:
        """The loss of the weights as `export` gives them, with no dropout."""

    @abstractmethod
    def fixed_batch_loss(self) -> LossStats:
        """The loss of the weights that are being trained, on one fixed batch. It shows whether they are sound."""

    @abstractmethod
    def has_finite_weights(self) -> bool: ...

    def state_dict(self) -> StateDict:
        """The parameters and the optimizer's state, on the host. The arrays may be views that training changes."""
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: StateDict) -> None:
        self.optimizer.load_state_dict(state_dict)

    def state_dict_bytes(self) -> int:
        """How large the state dict is once the optimizer has made a step."""
        return self.optimizer.state_dict_bytes()

    def finish(self, words: int) -> bool:
        """Collective, once a run has ended after so many words. It returns whether its exporter has a new result."""
        return False

    @abstractmethod
    def export(self) -> bytes:
        """The weights file that users get."""

    @abstractmethod
    def training_config(self, weights: Path) -> Config:
        """The config with which `spacy train` starts from that weights file."""

    @abstractmethod
    def start_event(self) -> TrainingStarted: ...

    @abstractmethod
    def summary(self, best_loss: float | None) -> TaskSummary:
        """`best_loss` is the validation loss of the best weights, if they have one."""
