"""Running a stage once for all ranks: its share of the budget, its progress, and its result in the cache."""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...checkpoint.manager import CheckpointManager
from ...checkpoint.results import StageSummary
from ...checkpoint.schema import StartOptions
from ...config.load import Settings
from ...data.cache import Cache
from ...events import Event, Notice, RunWarning, StageFinished, StageProgress, StageStarted, StepFinished
from ...scoring import VERSION as SCORER_VERSION
from ...scoring import Estimate
from ...training.build import build_trainer
from ...training.task import Runtime, Task
from ...utils import clock
from ...utils.files import digest

# Raise it when a stage would give another result from the same inputs.
_VERSION = 1
_SAVE_EVERY_MINUTES = 0.75
TITLES = {
    "baseline": "Training on the labels alone, to compare with",
    "fine_tuning": "Fine-tuning the teacher",
    "pretraining": "Pretraining the tok2vec",
    "first_fit": "Training on the labels, to annotate with",
    "annotation": "Annotating the raw text",
    "student": "Training the pipeline",
}


@dataclass(frozen=True, kw_only=True)
class StageOutput:
    content: bytes
    words: int
    seconds: float
    # JSON values.
    details: dict[str, Any]
    # Whether the time limit had no bearing on it, so that a run with any other limit can use it.
    is_unlimited: bool = False


class StageRunner:
    def __init__(
        self,
        settings: Settings,
        runtime: Runtime,
        cache: Cache,
        shares: Mapping[str, float],
        previous: Mapping[str, Any],
    ) -> None:
        """`shares` are of the time, by the stages before the student's. `previous` is a continued run's `record`."""
        self.cache = cache
        self.shares = shares
        self.is_continued = bool(previous)
        self._settings = settings
        self._runtime = runtime
        self._comm = runtime.comm
        self._title = ""
        # For each stage, the key of its result in the cache, and what that took.
        self._keys: dict[str, str] = dict(previous.get("keys", {}))
        self.summaries: dict[str, StageSummary] = dict(previous.get("summaries", {}))
        self.n_chunks: int = previous.get("chunks", 0)

    def record(self) -> dict[str, Any]:
        """For checkpoints, so that a continued run has the same results of the earlier stages."""
        return {"keys": self._keys, "summaries": self.summaries, "chunks": self.n_chunks}

    def has_previous(self, name: str) -> bool:
        """Collective: whether the cache still has the result that the continued run had."""
        return self._comm.run_on_main(lambda: name in self._keys and self.cache.has("stage", self._keys[name]))

    @property
    def run_seconds(self) -> float:
        return 60 * (self._settings.run.max_minutes or math.inf)

    @property
    def elapsed(self) -> float:
        return clock.now() - self._runtime.started_at

    def seconds(self, name: str) -> float:
        return self.run_seconds * self.shares[name]

    def announce(self, name: str) -> None:
        self._title = TITLES[name]
        if self.shares:
            stages = [*self.shares, "student"]
            self._runtime.emit(StageStarted(self._title, stages.index(name) + 1, len(stages)))

    def progress(self, done: float) -> None:
        # A continued run's earlier time is known only to its checkpoint.
        is_known = self._settings.run.max_minutes and not self.is_continued
        left = max(0.0, self.run_seconds - self.elapsed) if is_known else None
        self._runtime.emit(StageProgress(title=self._title, done=min(1.0, done), run_seconds_left=left))

    def finish(self, text: str) -> None:
        self._runtime.emit(StageFinished(text))

    def cached(self, name: str, key: Any, limits: Any, compute: Callable[[Path], StageOutput | None]) -> StageOutput:
        """Collective. `compute` runs on every rank, with a folder in which rank 0 may keep its unfinished work.

        A continued run takes the result that it had before, whatever its `limits` are now.
        """
        unlimited = digest(_VERSION, name, key)
        limited = digest(_VERSION, name, key, limits)
        keys = [each for each in (self._keys.get(name), unlimited, limited) if each]
        is_stage = name in TITLES
        found = self._comm.run_on_main(lambda: self._find(keys))
        if is_stage:
            self.announce(name)
        if found and is_stage:
            self._runtime.emit(Notice("Its result is in the cache"))
        if not found:
            with self._work_folder(limited) as folder:
                # Another run may have finished it while this one waited for the folder.
                found = self._comm.run_on_main(lambda: self._find(keys))
                if not found:
                    output = compute(folder)
                    found = self._comm.run_on_main(lambda: self._store(output, unlimited, limited))
        self._keys[name], output = found
        if is_stage:
            self.summaries[name] = {"words": output.words, "seconds": output.seconds}
        return output

    def cached_scores(self, name: str, key: Any, score: Callable[[], Estimate]) -> Estimate:
        """Collective. Only rank 0 calls `score`."""

        def compute(folder: Path) -> StageOutput | None:
            if not self._comm.is_main:
                return None
            return StageOutput(content=b"", words=0, seconds=0, details=score().to_json())

        name = f"{name}_scores"
        # A continued run would take the scores that it had, though the scorer may have changed.
        self._keys.pop(name, None)
        return Estimate.from_json(self.cached(name, [SCORER_VERSION, key], None, compute).details)

    def settings_for(self, name: str, *, words: float, epochs: int | None = None) -> Settings:
        """The settings of a training run within a stage."""
        settings = self._settings
        run = settings.run
        max_epochs = min(settings.pretraining.max_epochs, epochs or settings.pretraining.max_epochs)
        pretraining = settings.pretraining.model_copy(update={"max_epochs": max_epochs, "n_save_every": None})
        return replace(settings, pretraining=pretraining).with_run(
            max_minutes=run.max_minutes and run.max_minutes * self.shares[name],
            max_words=None if math.isinf(words) else max(1, int(words)),
            max_steps=None,
            patience=None,
            valid_every_words=None,
            keep_last=0,
            keep_best=None,
            save_every_minutes=min(run.save_every_minutes, _SAVE_EVERY_MINUTES),
        )

    def quiet_runtime(self) -> Runtime:
        """For a task within a stage, of whose events only the progress and the warnings are passed on."""

        def forward(event: Event) -> None:
            if isinstance(event, StepFinished):
                self.progress(event.done)
            elif isinstance(event, RunWarning | Notice):
                self._runtime.emit(event)

        return replace(self._runtime, emit=forward)

    def train(self, task: Task, settings: Settings, folder: Path) -> tuple[int, float]:
        """Collective: train or continue, and leave the task at its best state. Returns the words and the seconds."""
        runtime = self.quiet_runtime()
        manager = CheckpointManager(folder, StartOptions(), settings, self._comm, runtime.emit, skip_last=True)
        with manager:
            trainer = build_trainer(task, manager, settings, runtime)
            # Compiling must not use up the stage's time. It comes out of the last stage's.
            trainer.state.prepare_seconds = 0.0
            if trainer.state.stop_reason is None:
                trainer.train()
            if best := manager.best_state_dict():
                task.load_state_dict(best)
        return trainer.state.words, trainer.state.seconds

    @contextmanager
    def _work_folder(self, key: str) -> Iterator[Path]:
        """It is kept if the stage fails or is interrupted."""
        is_main = self._comm.is_main
        with self.cache.locked_folder("unfinished", key) if is_main else nullcontext(Path()) as folder:
            yield folder
            if is_main:
                shutil.rmtree(folder, ignore_errors=True)

    def _find(self, keys: Sequence[str]) -> tuple[str, StageOutput] | None:
        for key in keys:
            if entry := self.cache.find("stage", key):
                return key, StageOutput(content=(entry.folder / "content").read_bytes(), **entry.metadata)
        return None

    def _store(self, output: StageOutput | None, unlimited: str, limited: str) -> tuple[str, StageOutput]:
        assert output is not None

        def build(folder: Path) -> dict[str, Any]:
            (folder / "content").write_bytes(output.content)
            return {"words": output.words, "seconds": output.seconds, "details": output.details}

        key = unlimited if output.is_unlimited else limited
        self.cache.get("stage", key, build)
        return key, output
