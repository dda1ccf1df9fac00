"""One optimizer step."""

import math

from ..data.batch import Batch
from ..data.order import Step
from ..engines.base import Engine
from ..errors import PretrainError
from ..notices import Caution, Emit
from ..objectives import Score
from .crew import Crew
from .optimizers import LateNorm, Updater
from .spikes import SpikeGuard
from .state import Progress

# So many steps in a row that are not finite mean that the run has diverged.
MAX_BAD_STEPS = 5


class Stepper:
    def __init__(
        self,
        engine: Engine,
        updater: Updater,
        guard: SpikeGuard,
        progress: Progress,
        probe: Batch,
        crew: Crew,
        emit: Emit,
    ) -> None:
        """`probe` is a fixed batch on which weights are tried before they are saved."""
        self.engine, self.updater, self.guard = engine, updater, guard
        self._progress, self._probe, self._crew, self._emit = progress, probe, crew, emit
        self._late: tuple[int, LateNorm] | None = None
        self._probe_was_finite = math.isfinite(engine.evaluate(probe).loss)

    def step(self, step: Step, done: float) -> Score:
        """Train on a step's batches together, and count them. A step that is skipped scores nothing."""
        progress = self._progress
        progress.learn_rate = self.updater.follow_schedules(done, progress.valid_losses)
        score = self._gradients(step.own)
        # Only now, so that a GPU has this step's work to do meanwhile.
        self.settle()
        if not (score.tokens and self._apply(score.loss / score.tokens)):
            self.updater.discard()
            score = Score()
        self.updater.advance_schedules()
        progress.count(step.batches, step.words, score)
        return score

    def settle(self) -> None:
        """Learn how the last update went, where a GPU was left to make it."""
        if self._late:
            (step, norm), self._late = self._late, None
            self._note(step, norm())

    def check_sound(self, is_final: bool) -> Score:
        """Weights that have diverged must never replace good ones. They may be finite and yet overflow in use."""
        self.settle()
        progress, store = self._progress, self.updater.parameters
        ends_badly = is_final and progress.bad_steps >= max(1, min(2, progress.step))
        # One worker's figure, since machines may round differently and all must judge alike.
        own = self.engine.evaluate(self._probe)
        score = self._crew.pool(own if self._crew.is_first else Score())
        # Where the probe itself is what gives no finite loss, the steps' own losses have to tell.
        overflows = not math.isfinite(score.loss) and self._probe_was_finite
        if ends_badly or overflows or not store.ops.xp.isfinite(store.values).all():
            raise diverged(progress)
        return score

    def _gradients(self, batches: list[Batch]) -> Score:
        """Leave in the store the mean gradient over the scored tokens of all workers."""
        store, crew = self.updater.parameters, self._crew
        expected, score = sum(map(self.engine.count, batches)), Score()
        for batch in batches if expected else []:
            score += self.engine.train(batch, 1 / expected)
            crew.beat()
        score = crew.pool(score, store)
        if score.tokens not in (0, expected):
            store.gradients *= expected / score.tokens
        crew.sum_gradients(store)
        return score

    def _apply(self, loss: float) -> bool:
        if not math.isfinite(loss):
            return self._note(self._progress.step, None)
        if not self.guard.admit(loss):
            return False
        if callable(norm := self.updater.update()):
            self._late = self._progress.step, norm
            return True
        return self._note(self._progress.step, norm)

    def _note(self, step: int, norm: float | None) -> bool:
        progress = self._progress
        if norm is not None:
            progress.grad_norm, progress.bad_steps = norm, 0
            return True
        progress.bad_steps += 1
        if progress.bad_steps >= MAX_BAD_STEPS:
            raise diverged(progress)
        self._emit(Caution(f"Skipped step {step}: its loss or gradient is not finite."))
        return False


def diverged(progress: Progress) -> PretrainError:
    return PretrainError(
        f"The run diverged at step {progress.step}: its loss or weights are no longer finite.\n"
        "The files saved before that are whole. Lower the learning rate, and go on from one with --resume-path."
    )
