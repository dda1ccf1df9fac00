"""Progress reports as TensorBoard scalars."""

import io
import time
from collections.abc import Iterable
from pathlib import Path

from ..errors import ConfigError, install_extra
from ..utils.files import write_file, writing
from .schema import ProgressRecord

_SUFFIX = ".nlp-pretrain"
# The tag for each key of a report.
_TAGS = {
    "loss": "loss/train",
    "valid_loss": "loss/valid",
    "valid_accuracy": "accuracy/valid",
    "learn_rate": "optimizer/learn_rate",
    "grad_norm": "optimizer/grad_norm",
    "words_per_second": "run/words_per_second",
    "memory_mb": "run/memory_mb",
}


class TensorBoardWriter:
    """Appends to the event file directly, with no background thread or buffer."""

    def __init__(self) -> None:
        try:
            from tensorboard.compat.proto import event_pb2
            from tensorboard.summary.writer.record_writer import RecordWriter
        except ImportError:
            raise ConfigError(f"run.tensorboard needs an extra. {install_extra('tensorboard')}") from None
        self._event_class = event_pb2.Event
        self._writer_class = RecordWriter

    def open(self, folder: Path, run_id: str, reports: Iterable[ProgressRecord]) -> None:
        """Start a file with the reports so far. It replaces earlier files, which may go beyond the resumed step."""
        with writing(folder):
            folder.mkdir(exist_ok=True)
            self._path = folder / f"events.out.tfevents.{time.time():.3f}.{run_id}{_SUFFIX}"
            header = io.BytesIO()
            self._writer_class(header).write(self._event_class(file_version="brain.Event:2").SerializeToString())
            write_file(self._path, header.getvalue())
            self.add(reports)
        remove_event_files(folder, keep=self._path.name)

    def add(self, reports: Iterable[ProgressRecord]) -> None:
        with writing(self._path), self._path.open("ab") as file:
            for report in reports:
                event = self._event_class(wall_time=report["time"], step=report["step"])
                for key, tag in _TAGS.items():
                    if (value := report.get(key)) is not None:
                        event.summary.value.add(tag=tag, simple_value=value)
                self._writer_class(file).write(event.SerializeToString())


def remove_event_files(folder: Path, keep: str) -> None:
    """Remove the event files that we wrote, except those that match the glob `keep`."""
    for path in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
        if not path.match(keep):
            with writing(path):
                path.unlink()
