"""Handing each event to every reporter."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from ..config.functions import resolve
from ..config.schema import RunSettings
from ..errors import ConfigError, Interrupted, PretrainError, brief
from ..notices import Caution, Emit, Event
from ..training.events import Claimed, Reported, Started
from .narrator import Line, Narrator
from .records import Record, as_record
from .run_files import RunFiles
from .tensorboard import TensorBoard


class Reporters:
    """`observer` is the caller's own: it sees every event, and each line said of them."""

    def __init__(self, observer: Emit, folder: Path, code_paths: Sequence[os.PathLike[str]]) -> None:
        self._observer, self._files = observer, RunFiles(folder)
        self._narrator = Narrator(self._say, code_paths)
        self._logger: Callable[[Record], object] | None = None

    def configure(self, run: RunSettings) -> None:
        self._files.tensorboard = TensorBoard() if run.tensorboard else None
        self._logger = resolve(run.logger, "run.logger") if run.logger else None
        if run.logger and not callable(self._logger):
            raise ConfigError("run.logger must build a function that takes an event.")

    def emit(self, event: Event) -> None:
        self._observer(event)
        self._narrator.report(event)
        self._files.has_started |= isinstance(event, Started)
        if isinstance(event, Claimed):
            self._files.claim(event)
        elif record := as_record(event):
            if isinstance(event, Reported):
                self._files.add_report(record)
            self._log(record)

    def leave_folder_alone(self) -> None:
        """For a run that turns out to be finished already."""
        self._files.may_claim = False

    def note_failure(self, error: PretrainError) -> None:
        with suppress(PretrainError):
            self._files.add_failure(Line(str(error), "warn" if isinstance(error, Interrupted) else "fail"))
        self._log({"event": "stop", "text": str(error)})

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
                Caution(f"run.logger failed, and the run goes on without it: {type(error).__name__}: {brief(error)}")
            )
