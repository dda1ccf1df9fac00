"""Passing each of a run's events to the caller's observer, the run's log files and the user's logger."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from ..config.functions import resolve
from ..config.schema import RunSettings
from ..errors import ConfigError, Interrupted, PretrainError, brief
from ..events import Emit, Event, FolderOpened, RunWarning, TrainingStarted
from .console import ConsoleFormatter, ConsoleLine
from .log_files import LogFiles
from .schema import Record, as_record, stop_record
from .tensorboard import TensorBoardWriter


class Reporters:
    """`observer` gets every event, each followed by the `ConsoleLine`s that describe it."""

    def __init__(
        self, observer: Emit, folder: Path, code_paths: Sequence[os.PathLike[str]], *, is_enabled: bool = True
    ) -> None:
        """On every rank but 0 they are not enabled, and do nothing."""
        self._is_enabled = is_enabled
        self._observer = observer
        self._files = LogFiles(folder)
        self._formatter = ConsoleFormatter(self._write_line, code_paths)
        self._logger: Callable[[Record], object] | None = None

    def configure(self, run: RunSettings) -> None:
        """Add the reporters that the config asks for."""
        if not self._is_enabled:
            return
        self._files.tensorboard = TensorBoardWriter() if run.tensorboard else None
        self._logger = resolve(run.logger, "run.logger") if run.logger else None
        if run.logger and not callable(self._logger):
            raise ConfigError("run.logger must build a function that takes an event.")

    def emit(self, event: Event) -> None:
        if not self._is_enabled:
            return
        self._observer(event)
        self._formatter.report(event)
        if isinstance(event, TrainingStarted):
            self._files.has_training_started = True
        if isinstance(event, FolderOpened):
            self._files.open(event)
        elif record := as_record(event):
            if record["event"] == "progress":
                self._files.add_report(record)
            self._call_logger(record)

    def note_failure(self, error: PretrainError) -> None:
        """Record the error that ends the run, in `run.log` and with the user's logger. The caller shows it."""
        if not self._is_enabled:
            return
        with suppress(PretrainError):
            self._files.add_failure(ConsoleLine(str(error), "warn" if isinstance(error, Interrupted) else "fail"))
        self._call_logger(stop_record(error))

    def _write_line(self, line: ConsoleLine) -> None:
        self._observer(line)
        self._files.add_line(line)

    def _call_logger(self, record: Record) -> None:
        try:
            if self._logger:
                # A copy, since the logger may change it.
                self._logger(deepcopy(record))
        except Exception as error:
            self._logger = None
            self.emit(
                RunWarning(f"run.logger failed, and the run goes on without it: {type(error).__name__}: {brief(error)}")
            )
