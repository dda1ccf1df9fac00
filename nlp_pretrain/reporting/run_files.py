"""`run.log`, `metrics.jsonl` and TensorBoard's events. What comes before the folder is the run's is held back."""

import json
import time
from contextlib import suppress
from pathlib import Path

from ..events import FolderOpened
from ..utils.files import write_file, writing
from .console import Line
from .printing import printable
from .schema import ProgressRecord
from .tensorboard import TensorBoard, remove_event_files

METRICS, RUN_LOG = "metrics.jsonl", "run.log"
# Reports are held back on disk, so that a crash just after a run's first save loses none.
_HELD_METRICS = ".metrics.held"


class RunFiles:
    def __init__(self, folder: Path) -> None:
        self.tensorboard: TensorBoard | None = None
        self.has_started = False
        self._folder, self._is_claimed = folder, False
        self._held_lines: list[str] = []

    def claim(self, event: FolderOpened) -> None:
        folder, reports = self._folder, self._kept_reports(event)
        write_file(folder / METRICS, "".join(f"{json.dumps(report)}\n" for report in reports).encode())
        with writing(folder / _HELD_METRICS):
            (folder / _HELD_METRICS).unlink(missing_ok=True)
        if self.tensorboard:
            self.tensorboard.open(folder / "tensorboard", event.run_id, reports)
        else:
            remove_event_files(folder / "tensorboard", spare=f"*.{event.run_id}.*")
        self._is_claimed = True
        self._open_log()

    def add_line(self, line: Line) -> None:
        text = {"warn": "Warning: ", "fail": "Error: "}.get(line.kind or "", "") + f"{printable(line.text)}\n"
        if self._is_claimed:
            self._append(RUN_LOG, text)
        else:
            self._held_lines.append(text)

    def add_failure(self, line: Line) -> None:
        """A run that trained and then failed is logged, even if it never came to replace the folder's run."""
        self.add_line(line)
        if self.has_started and not self._is_claimed:
            self._open_log()

    def add_report(self, report: ProgressRecord) -> None:
        if not self._is_claimed:
            # The line before may have been cut short.
            self._append(_HELD_METRICS, f"\n{json.dumps(report)}")
            return
        self._append(METRICS, f"{json.dumps(report)}\n")
        if self.tensorboard:
            self.tensorboard.add([report])

    def _open_log(self) -> None:
        self._append(RUN_LOG, "".join([time.strftime("--- %Y-%m-%d %H:%M:%S\n"), *self._held_lines]))

    def _kept_reports(self, event: FolderOpened) -> list[ProgressRecord]:
        """Not those that came after the save that the run goes on from, nor a line that a crash cut short."""
        reports = {}
        for name in (METRICS, _HELD_METRICS):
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
