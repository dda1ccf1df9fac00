"""The trainer's state."""

from dataclasses import dataclass, field

from ..checkpoint.schema import Progress, RunningTotals
from ..checkpoint.start import StartPoint
from ..data.sampler import StepBatches
from ..optim.base import StateDict
from ..utils.stats import LossStats


@dataclass(kw_only=True)
class TrainerState(Progress):
    """All that decides what the trainer does next, and is equal on every rank.

    The counters are those of `Progress`, which checkpoints store. The weights and the optimizer are the task's.
    """

    # The task's state dict to roll back to after a loss spike.
    snapshot: StateDict = field(default_factory=dict)
    # The stopping rule that has ended the run, once one has.
    stop_reason: str | None = None

    @classmethod
    def at(cls, start: StartPoint, *, has_spike_guard: bool) -> "TrainerState":
        return cls(**vars(start.metadata.progress), snapshot=start.snapshot if has_spike_guard else {})

    def add_step(self, step: StepBatches, stats: LossStats) -> None:
        self.step += 1
        self.batch += step.n_batches
        self.words += step.words
        self.total_loss += stats.loss
        for totals in (self.epoch_totals, self.report_totals):
            totals.words += step.words
            totals.loss += stats.loss
            totals.scored_tokens += stats.tokens

    def add_seconds(self, seconds: float) -> None:
        self.seconds += seconds
        self.epoch_totals.seconds += seconds
        self.report_totals.seconds += seconds

    def next_epoch(self) -> None:
        self.epoch += 1
        self.batch = 0
        self.epoch_totals = RunningTotals()
