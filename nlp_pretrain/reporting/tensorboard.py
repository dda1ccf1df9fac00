"""Progress reports as TensorBoard scalars."""

import io
import time
from collections.abc import Iterable
from pathlib import Path

from ..errors import ConfigError, install_extra
from ..utils.files import write_file, writing
from .schema import ProgressRecord

_SUFFIX = ".nlp-pretrain"
_TAGS = {
    "loss": "loss/train",
    "valid_loss": "loss/valid",
    "valid_accuracy": "accuracy/valid",
    "learn_rate": "optimizer/learn_rate",
    "grad_norm": "optimizer/grad_norm",
    "words_per_second": "run/words_per_second",
    "memory_mb": "run/memory_mb",
}


class TensorBoard:
    def __init__(self) -> None:
        try:
            from tensorboard.compat.proto import event_pb2
            from tensorboard.summary.writer.record_writer import RecordWriter
        except ImportError:
            raise ConfigError(f"run.tensorboard needs an extra. {install_extra('tensorboard')}") from None
        self._event, self._writer = event_pb2.Event, RecordWriter

    def open(self, folder: Path, run: str, reports: Iterable[ProgressRecord]) -> None:
        """Begin a file with the reports so far, in place of earlier files, which may run past a resumed save."""
        with writing(folder):
            folder.mkdir(exist_ok=True)
            self._path = folder / f"events.out.tfevents.{time.time():.3f}.{run}{_SUFFIX}"
            self._writer(header := io.BytesIO()).write(self._event(file_version="brain.Event:2").SerializeToString())
            write_file(self._path, header.getvalue())
            self.add(reports)
        remove_event_files(folder, spare=self._path.name)

    def add(self, reports: Iterable[ProgressRecord]) -> None:
        with writing(self._path), self._path.open("ab") as file:
            for report in reports:
                event = self._event(wall_time=report["time"], step=report["step"])
                for key, tag in _TAGS.items():
                    if (value := report.get(key)) is not None:
                        event.summary.value.add(tag=tag, simple_value=value)
                self._writer(file).write(event.SerializeToString())


def remove_event_files(folder: Path, spare: str) -> None:
    """Ours only, and not those that match `spare`."""
    for path in folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
        if not path.match(spare):
            with writing(path):
                path.unlink()
