"""Handing each event to every reporter."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from ..config.functions import resolve
from ..config.schema import RunSettings
from ..errors import ConfigError, Interrupted, PretrainError, brief
from ..events import Emit, Event, FolderOpened, RunWarning, TrainingStarted
from .console import ConsoleFormatter, Line
from .run_files import RunFiles
from .schema import Record, as_record, stop_record
from .tensorboard import TensorBoard


class Reporters:
    """`observer` is the caller's own: it sees every event, and each line said of them."""

    def __init__(
        self, observer: Emit, folder: Path, code_paths: Sequence[os.PathLike[str]], *, is_enabled: bool = True
    ) -> None:
        """On every rank but 0 they are not enabled, and do nothing."""
        self._is_enabled = is_enabled
        self._observer, self._files = observer, RunFiles(folder)
        self._formatter = ConsoleFormatter(self._say, code_paths)
        self._logger: Callable[[Record], object] | None = None

    def configure(self, run: RunSettings) -> None:
        if not self._is_enabled:
            return
        self._files.tensorboard = TensorBoard() if run.tensorboard else None
        self._logger = resolve(run.logger, "run.logger") if run.logger else None
        if run.logger and not callable(self._logger):
            raise ConfigError("run.logger must build a function that takes an event.")

    def emit(self, event: Event) -> None:
        if not self._is_enabled:
            return
        self._observer(event)
        self._formatter.report(event)
        self._files.has_started |= isinstance(event, TrainingStarted)
        if isinstance(event, FolderOpened):
            self._files.claim(event)
        elif record := as_record(event):
            if record["event"] == "progress":
                self._files.add_report(record)
            self._log(record)

    def note_failure(self, error: PretrainError) -> None:
        if not self._is_enabled:
            return
        with suppress(PretrainError):
            self._files.add_failure(Line(str(error), "warn" if isinstance(error, Interrupted) else "fail"))
        self._log(stop_record(error))

    def _say(self, line: Line) -> None:
        self._observer(line)
        self._files.add_line(line)

    def _log(self, record: Record) -> None:
        try:
            if self._logger:
                self._logger(deepcopy(record))
        except Exception as error:
            self._logger = None
            self.emit(
                RunWarning(f"run.logger failed, and the run goes on without it: {type(error).__name__}: {brief(error)}")
            )
