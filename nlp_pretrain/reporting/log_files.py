"""Writing `run.log`, `metrics.jsonl` and TensorBoard's event file.

Until `FolderOpened`, the folder may hold another run's logs, so this run's lines and reports are buffered.
"""

import json
import time
from contextlib import suppress
from pathlib import Path

from ..events import FolderOpened
from ..utils.files import write_file, writing
from .console import ConsoleLine
from .printing import escape_control_characters
from .schema import ProgressRecord
from .tensorboard import TensorBoardWriter, remove_event_files

METRICS = "metrics.jsonl"
RUN_LOG = "run.log"
_TENSORBOARD = "tensorboard"
# Reports are buffered on disk, so that a crash just after a run's first save loses none.
_BUFFERED_METRICS = ".metrics.held"
_PREFIXES: dict[str | None, str] = {"warn": "Warning: ", "fail": "Error: "}


class LogFiles:
    def __init__(self, folder: Path) -> None:
        self.tensorboard: TensorBoardWriter | None = None
        self.has_training_started = False
        self._folder = folder
        self._is_open = False
        self._buffered_lines: list[str] = []

    def open(self, event: FolderOpened) -> None:
        """Rewrite the metrics as of the run's start point, and flush the buffers."""
        folder = self._folder
        reports = self._reports_to_keep(event)
        write_file(folder / METRICS, "".join(f"{json.dumps(report)}\n" for report in reports).encode())
        with writing(folder / _BUFFERED_METRICS):
            (folder / _BUFFERED_METRICS).unlink(missing_ok=True)
        if self.tensorboard:
            self.tensorboard.open(folder / _TENSORBOARD, event.run_id, reports)
        else:
            remove_event_files(folder / _TENSORBOARD, keep=f"*.{event.run_id}.*")
        self._is_open = True
        self._flush_lines()

    def add_line(self, line: ConsoleLine) -> None:
        text = f"{_PREFIXES.get(line.kind, '')}{escape_control_characters(line.text)}\n"
        if self._is_open:
            self._append(RUN_LOG, text)
        else:
            self._buffered_lines.append(text)

    def add_failure(self, line: ConsoleLine) -> None:
        """A run that trained and then failed is logged, even if it never came to replace the folder's run."""
        self.add_line(line)
        if self.has_training_started and not self._is_open:
            self._flush_lines()

    def add_report(self, report: ProgressRecord) -> None:
        if not self._is_open:
            # The newline comes first, since a crash may have truncated the line before.
            self._append(_BUFFERED_METRICS, f"\n{json.dumps(report)}")
            return
        self._append(METRICS, f"{json.dumps(report)}\n")
        if self.tensorboard:
            self.tensorboard.add([report])

    def _flush_lines(self) -> None:
        self._append(RUN_LOG, "".join([time.strftime("--- %Y-%m-%d %H:%M:%S\n"), *self._buffered_lines]))

    def _reports_to_keep(self, event: FolderOpened) -> list[ProgressRecord]:
        """Those from before the checkpoint that the run resumes from, each once. Truncated lines are dropped."""
        reports = {}
        for name in (METRICS, _BUFFERED_METRICS):
            with writing(path := self._folder / name):
                lines = path.read_bytes().splitlines() if path.is_file() else []
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):
                    report = json.loads(line)
                    is_own = report["run"] == event.run_id and report["report"] < event.n_reports
                    if is_own or (name == METRICS and report["epoch"] < event.first_epoch):
                        reports[report["run"], report["report"]] = report
        return list(reports.values())

    def _append(self, name: str, text: str) -> None:
        with writing(path := self._folder / name), path.open("ab") as file:
            file.write(text.encode(errors="replace"))
