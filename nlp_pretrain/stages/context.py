"""What a stage runs with: its share of the budget, its progress, and its result in the cache."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from ..checkpoint.manager import CheckpointManager
from ..checkpoint.schema import StartOptions
from ..config.load import Settings
from ..data.cache import Cache
from ..events import Event, Notice, RunWarning, StageFinished, StageProgress, StepFinished
from ..scoring import VERSION as SCORER_VERSION
from ..scoring import Estimate
from ..training.build import build_trainer
from ..training.state import TrainerState
from ..training.task import Runtime, Task
from ..utils import clock
from ..utils.files import digest
from .record import Record

T = TypeVar("T")
# Raise it when a stage would give another result from the same inputs.
_VERSION = 2
_SAVE_EVERY_MINUTES = 0.75
# The least that is left for the task's own training: so many seconds, or this share of the run if that is less.
_RESERVED_SECONDS = 30
_RESERVED_SHARE = 0.4


@dataclass(frozen=True, kw_only=True)
class StageOutput:
    content: bytes = b""
    words: int = 0
    seconds: float = 0.0
    # JSON values.
    details: dict[str, Any] = field(default_factory=dict)
    # Whether the time limit had no bearing on it, so that a run with any other limit can use it.
    is_unlimited: bool = False


def find_output(cache: Cache, key: str) -> StageOutput | None:
    entry = cache.find("stage", key)
    return StageOutput(content=(entry.folder / "content").read_bytes(), **entry.metadata) if entry else None


@dataclass(frozen=True, kw_only=True)
class StageContext:
    name: str
    title: str | None
    share: float
    settings: Settings
    runtime: Runtime
    cache: Cache
    record: Record
    is_continued: bool

    @property
    def run_seconds(self) -> float:
        return 60 * (self.settings.run.max_minutes or math.inf)

    @property
    def seconds(self) -> float:
        """The most that this stage may take."""
        return self.run_seconds * self.share

    @property
    def reserved_share(self) -> float:
        return min(_RESERVED_SHARE, _RESERVED_SECONDS / self.run_seconds)

    @property
    def elapsed(self) -> float:
        """Of the whole run."""
        return clock.now() - self.runtime.started_at

    def progress(self, done: float) -> None:
        # A continued run's earlier time is known only to its checkpoint.
        is_known = self.settings.run.max_minutes and not self.is_continued
        left = max(0.0, self.run_seconds - self.elapsed) if is_known else None
        self.runtime.emit(StageProgress(title=self.title or "", done=min(1.0, done), run_seconds_left=left))

    def finish(self, text: str) -> None:
        self.runtime.emit(StageFinished(text))

    def choose(self, name: str, decide: Callable[[], T]) -> T:
        """Collective: what the continued run chose, or else what rank 0 decides."""
        if name not in self.record.choices:
            self.record.choices[name] = self.runtime.comm.run_on_main(decide)
        choice: T = self.record.choices[name]
        return choice

    def has_result(self, stage: str) -> bool:
        """Collective: whether the cache still has the result that the continued run had."""
        keys = self.record.keys
        return self.runtime.comm.run_on_main(lambda: stage in keys and self.cache.has("stage", keys[stage]))

    def cached(self, key: Any, limits: Any, compute: Callable[[Path], StageOutput | None]) -> StageOutput:
        """Collective. `compute` runs on every rank, with a folder in which rank 0 may keep its unfinished work.

        A continued run takes the result that it had before, whatever its `limits` are now.
        """
        found, output, was_cached = self._get(self.name, key, limits, compute, self.record.keys.get(self.name))
        if was_cached:
            self.runtime.emit(Notice("Its result is in the cache"))
        self.record.keys[self.name] = found
        cached_words = output.words if was_cached else 0
        summary = self.record.summaries.get(self.name) if was_cached else None
        self.record.summaries[self.name] = summary or {
            "words": output.words,
            "seconds": output.seconds,
            "cached_words": cached_words,
        }
        return output

    def cached_scores(self, key: Any, score: Callable[[], Estimate]) -> Estimate:
        """Collective. Only rank 0 calls `score`."""

        def compute(folder: Path) -> StageOutput | None:
            return StageOutput(details=score().to_json()) if self.runtime.comm.is_main else None

        return Estimate.from_json(self._get(f"{self.name}_scores", [SCORER_VERSION, key], None, compute)[1].details)

    def training_settings(self, *, words: float, epochs: int) -> Settings:
        """Those of a training run within the stage."""
        run = self.settings.run
        pretraining = self.settings.pretraining.model_copy(update={"max_epochs": epochs, "n_save_every": None})
        return replace(self.settings, pretraining=pretraining).with_run(
            max_minutes=run.max_minutes and run.max_minutes * self.share,
            max_words=None if math.isinf(words) else max(1, int(words)),
            max_steps=None,
            patience=None,
            valid_every_words=None,
            keep_last=0,
            keep_best=None,
            save_every_minutes=min(run.save_every_minutes, _SAVE_EVERY_MINUTES),
        )

    @property
    def quiet_runtime(self) -> Runtime:
        """For a task within the stage, of whose events only the progress and the messages are passed on."""

        def forward(event: Event) -> None:
            if isinstance(event, StepFinished):
                self.progress(event.done)
            elif isinstance(event, RunWarning | Notice):
                self.runtime.emit(event)

        return replace(self.runtime, emit=forward)

    def train(self, task: Task, settings: Settings, folder: Path) -> TrainerState:
        """Collective: train or continue, and leave the task at its best state."""
        runtime = self.quiet_runtime
        with CheckpointManager(folder, StartOptions(), settings, runtime.comm, runtime.emit, skip_last=True) as manager:
            trainer = build_trainer(task, manager, settings, runtime)
            # Compiling must not use up the stage's time. It comes out of the last stage's.
            trainer.state.prepare_seconds = 0.0
            if trainer.state.stop_reason is None:
                trainer.train()
            best = manager.metadata.best
            is_earlier = runtime.comm.broadcast_object(best is not None and best.step != trainer.state.step)
            if is_earlier and (state_dict := manager.best_state_dict()):
                task.load_state_dict(state_dict)
        return trainer.state

    def _get(
        self,
        name: str,
        key: Any,
        limits: Any,
        compute: Callable[[Path], StageOutput | None],
        earlier: str | None = None,
    ) -> tuple[str, StageOutput, bool]:
        """The result's key, the result, and whether it was in the cache."""
        comm = self.runtime.comm
        unlimited, limited = digest(_VERSION, name, key), digest(_VERSION, name, key, limits)
        keys = list(filter(None, (earlier, unlimited, limited)))
        if found := comm.run_on_main(lambda: self._find(keys)):
            return *found, True
        with self._work_folder(limited) as folder:
            # Another run may have finished it while this one waited for the folder.
            if found := comm.run_on_main(lambda: self._find(keys)):
                return *found, True
            output = compute(folder)
            return *comm.run_on_main(lambda: self._store(output, unlimited, limited)), False

    @contextmanager
    def _work_folder(self, key: str) -> Iterator[Path]:
        """It is kept if the stage fails or is interrupted."""
        is_main = self.runtime.comm.is_main
        with self.cache.locked_folder("unfinished", key) if is_main else nullcontext(Path()) as folder:
            yield folder
            if is_main:
                shutil.rmtree(folder, ignore_errors=True)

    def _find(self, keys: Sequence[str]) -> tuple[str, StageOutput] | None:
        return next(((key, found) for key in keys if (found := find_output(self.cache, key))), None)

    def _store(self, output: StageOutput | None, unlimited: str, limited: str) -> tuple[str, StageOutput]:
        assert output is not None

        def build(folder: Path) -> dict[str, Any]:
            (folder / "content").write_bytes(output.content)
            return {"words": output.words, "seconds": output.seconds, "details": output.details}

        key = unlimited if output.is_unlimited else limited
        self.cache.get("stage", key, build)
        return key, output
