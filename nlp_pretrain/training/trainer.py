"""The training loop and its step. Validation, reporting, the spike guard and saving are hooks.

Every rank runs the same loop. It branches only on what the ranks have agreed: the state, the communicator's clock
and its stop signal. So all ranks reach each collective in the same order.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..data.sampler import StepBatches
from ..errors import Interrupted, PretrainError
from ..events import RunWarning
from ..optim.base import GradNorm, PendingGradNorm
from ..utils import clock
from ..utils.stats import LossStats
from .budget import Budget
from .state import TrainerState
from .task import Runtime, Split, Task

# A run has diverged after 5 steps in a row whose loss or gradient is not finite, or after 2 if it ends on them.
MAX_NONFINITE_STEPS = 5
_MAX_NONFINITE_AT_END = 2


@dataclass(frozen=True, kw_only=True)
class Validation:
    # Empty if no text is held out, or if the time ran out.
    stats: LossStats
    ends_epoch: bool
    # False for one that happens only because the run stops. Patience, the Plateau schedule and the spike guard ignore
    # those, so that a run that is extended later equals one that never stopped.
    is_scheduled: bool


class Hook:
    """At each of these points, the trainer calls its hooks in order."""

    def before_step(self, trainer: "Trainer") -> None:
        """If `trainer.state.stop_reason` is set afterwards, by a stopping rule or a hook, the run ends instead."""

    def allows_update(self, trainer: "Trainer", loss: float) -> bool:
        """Between the backward pass and the update, with the step's mean loss. False drops the gradient."""
        return True

    def after_step(self, trainer: "Trainer", step: StepBatches, stats: LossStats) -> None:
        pass

    def after_validation(self, trainer: "Trainer", validation: Validation) -> None:
        """The stopping rules have been applied to the result."""

    def on_epoch_end(self, trainer: "Trainer") -> None:
        """After an epoch's last step, while the state is still in that epoch."""

    def after_epoch_advance(self, trainer: "Trainer") -> None:
        """The state is now at the start of the next epoch."""

    def on_interrupt(self, trainer: "Trainer") -> None:
        """A signal is about to end a run that has made new steps."""


class Trainer:
    def __init__(
        self, task: Task, state: TrainerState, budget: Budget, hooks: Sequence[Hook], runtime: Runtime
    ) -> None:
        """Collective. The task has been set up, and all the time until now counts as preparation."""
        self.task = task
        self.state = state
        self.budget = budget
        self.hooks = hooks
        self.comm = runtime.comm
        self.emit = runtime.emit
        self._first_step = state.step
        # The step of the last update, and its norm, while a GPU may still be making it.
        self._pending: tuple[int, PendingGradNorm] | None = None
        # The latest `fixed_batch_loss`, and the step after which it was computed.
        self._fixed_loss: tuple[int, LossStats] | None = None
        self._was_fixed_loss_finite = math.isfinite(self.fixed_batch_loss().loss)
        self.comm.barrier()
        state.prepare_seconds += self.comm.broadcast_object(clock.now() - runtime.started_at)
        self._clock = self.comm.clock()

    def train(self) -> None:
        """Train until a stopping rule holds. A signal raises `Interrupted`, between two steps."""
        state = self.state
        self.emit(self.task.start_event())
        with self.comm.signals, self.comm.monitored(), np.errstate(all="ignore"):
            while not state.stop_reason:
                for step in self.task.train_steps(state.epoch, state.batch):
                    self._apply_stopping_rules(ends_epoch=False)
                    for hook in self.hooks:
                        hook.before_step(self)
                    if state.stop_reason:
                        return
                    self.raise_if_interrupted()
                    stats = self.train_step(step)
                    for hook in self.hooks:
                        hook.after_step(self, step, stats)
                self._apply_stopping_rules(ends_epoch=True)
                for hook in self.hooks:
                    hook.on_epoch_end(self)
                state.next_epoch()
                for hook in self.hooks:
                    hook.after_epoch_advance(self)

    def train_step(self, step: StepBatches) -> LossStats:
        """One optimizer step. If its update is skipped, its words count and its loss does not."""
        state = self.state
        scheduler = self.task.scheduler
        state.learn_rate = scheduler.update(self.budget.share_done(state, step.words), state.valid_losses)
        stats = self.task.forward_backward(step)
        # Only now, so that a GPU has this step's work queued while the host waits.
        self.wait_for_update()
        if stats.mean is None or not self._update(stats.mean):
            self.task.zero_grad()
            stats = LossStats()
        scheduler.step()
        state.add_step(step, stats)
        self.update_clock()
        return stats

    def evaluate(self, split: Split, should_stop: Callable[[], object]) -> LossStats | None:
        """Collective: the sums over all ranks, or None if `should_stop` became true on any before its last batch."""
        is_complete = True

        def batches() -> Iterator[object]:
            nonlocal is_complete
            for batch in self.task.eval_batches(split):
                if should_stop():
                    is_complete = False
                    return
                yield batch

        own = self.task.evaluate(batches())
        by_rank = self.comm.all_gather_object(own if is_complete else None)
        self.comm.barrier()
        total = sum(filter(None, by_rank), LossStats())
        if not math.isfinite(total.loss):
            raise self._diverged()
        return None if None in by_rank else total

    def record_validation(self, validation: Validation) -> None:
        """Add the result to the state, apply the stopping rules again, and pass it to the hooks."""
        state = self.state
        self.update_clock()
        if validation.is_scheduled:
            state.words_at_validation = state.words
            if validation.stats.mean is not None:
                state.valid_losses.append(validation.stats.mean)
        self._apply_stopping_rules(ends_epoch=validation.ends_epoch)
        for hook in self.hooks:
            hook.after_validation(self, validation)

    def fixed_batch_loss(self) -> LossStats:
        """Collective: the present weights' loss on a fixed batch. It is rank 0's, as machines round differently."""
        if self._fixed_loss is None or self._fixed_loss[0] != self.state.step:
            self._fixed_loss = self.state.step, self.comm.broadcast_object(self.task.fixed_batch_loss())
        return self._fixed_loss[1]

    def raise_if_diverged(self, *, is_final: bool) -> None:
        """Collective. Call it before saving, since weights that have diverged must never replace good ones."""
        self.wait_for_update()
        state = self.state
        # A run of a single step has diverged if that step was skipped.
        limit_at_end = max(1, min(_MAX_NONFINITE_AT_END, state.step))
        ends_badly = is_final and state.n_nonfinite_steps >= limit_at_end
        # Finite weights may still overflow. A batch whose loss was never finite says nothing of them.
        overflows = not math.isfinite(self.fixed_batch_loss().loss) and self._was_fixed_loss_finite
        if ends_badly or overflows or not self.task.has_finite_weights():
            raise self._diverged()

    def raise_if_interrupted(self) -> None:
        if (signal_number := self.comm.stop_signal) is None:
            return
        outcome = "There was nothing new to save."
        if self.state.step > self._first_step:
            self.update_clock()
            for hook in self.hooks:
                hook.on_interrupt(self)
            outcome = "The state is saved."
        raise Interrupted(f"Interrupted after {self.state.words:,} words. {outcome}", signal_number)

    def wait_for_update(self) -> None:
        """Record the last update's gradient norm, if a GPU was left to make that update."""
        if self._pending:
            step, read_norm = self._pending
            self._pending = None
            self._record_norm(step, read_norm())

    def update_clock(self) -> None:
        """Add the time since the last call to the state."""
        now = self.comm.clock()
        self.state.add_seconds(now - self._clock)
        self._clock = now

    def _apply_stopping_rules(self, *, ends_epoch: bool) -> None:
        state = self.state
        state.stop_reason = self.budget.stop_reason(replace(state, epoch=state.epoch + 1) if ends_epoch else state)

    def _update(self, loss: float) -> bool:
        """Apply the gradient, unless it or the loss is not finite, or a hook objects. Returns whether it did."""
        if not math.isfinite(loss):
            self._record_norm(self.state.step, None)
            return False
        if not all(hook.allows_update(self, loss) for hook in self.hooks):
            return False
        norm = self.task.optimizer_step()
        if callable(norm):
            self._pending = self.state.step, norm
            return True
        self._record_norm(self.state.step, norm)
        return norm is not None

    def _record_norm(self, step: int, norm: GradNorm) -> None:
        state = self.state
        if norm is not None:
            state.grad_norm = norm
            state.n_nonfinite_steps = 0
            return
        state.n_nonfinite_steps += 1
        if state.n_nonfinite_steps >= MAX_NONFINITE_STEPS:
            raise self._diverged()
        self.emit(RunWarning(f"Skipped step {step}: its loss or gradient is not finite."))

    def _diverged(self) -> PretrainError:
        return PretrainError(
            f"The run diverged at step {self.state.step}: its loss or weights are no longer finite.\n"
            "The files saved before that are whole. Lower the learning rate, and go on from one with --resume-path."
        )
