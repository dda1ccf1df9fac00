"""Saving a run.

A save is one atomic write, of the state. Every other file is then derived from that state, and is derived
again when a run continues, so a crash at any point leaves nothing half done.
"""

import json
from collections.abc import Mapping
from typing import Any

from thinc.api import Config

from ..config.tree import config_text
from ..files import PARTIAL_SUFFIX, digest, write_file, writing
from ..notices import Caution, Emit
from .events import Claimed
from .folder import BEST, LAST, LOG, METRICS, NUMBERED, SUMMARY, RunFolder
from .keeping import keep_copy, may_write_config, signed
from .state import STATES_KEPT, Best, Record, State, write_state


class Checkpoints:
    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        best_weights: bytes,
        configs: Mapping[str, Config],
        skip_last: bool,
        emit: Emit,
    ) -> None:
        """`configs` are files to keep in the folder, by name."""
        self._folder, self._record, self._best_weights = folder, record, best_weights
        self._configs = {name: signed(config_text(config)) for name, config in configs.items()}
        self._skip_last, self._emit = skip_last, emit
        self._is_claimed = False

    def open(self, continued_weights: bytes | None) -> None:
        """Finish the save that a run continues from. In a folder with no run, write the configs at once."""
        folder, emit = self._folder, self._emit
        configs = self._configs.items()
        self._configs = {name: text for name, text in configs if may_write_config(folder.path / name, text, emit)}
        if self._skip_last and LAST in folder.names() and LAST not in self._record.obsolete:
            emit(Caution(f"{folder.path / LAST} is from earlier, and --skip-last leaves it as it is."))
        if continued_weights is not None:
            self._publish(continued_weights)
        elif folder.holds_run():
            self._spare_best()
        else:
            for path in (folder.path / name for name in (LOG, SUMMARY, METRICS)):
                # A run that never came to save leaves its metrics.
                if path.is_file() and path.read_bytes()[:20] not in (b"", b'{"event": "progress"'):
                    keep_copy(path, emit)
            self._write_configs()
            self._announce()

    def consider_best(self, weights: bytes, epoch: int, valid_loss: float | None) -> None:
        """Call before `save`. Until some weights have been validated, the newest are the best."""
        record, best = self._record, self._record.best
        if best is None or best.valid_loss is None or (valid_loss is not None and valid_loss < best.valid_loss):
            progress = record.progress
            record.best = Best(epoch, progress.step, progress.words, valid_loss, digest(weights), self._next_serial())
            self._best_weights = weights

    def save(self, state: State) -> None:
        record, serial = self._record, self._next_serial()
        record.saves = [*record.saves, serial][-STATES_KEPT:]
        record.weights_digest = digest(state.weights)
        with writing(self._folder.state_folder):
            self._folder.state_folder.mkdir(exist_ok=True)
        write_state(self._folder.state_path(serial), state)
        self._publish(state.weights)

    def write_summary(self, summary: dict[str, Any]) -> None:
        """A run's last act, so that it tells a finished run."""
        write_file(self._folder.path / SUMMARY, f"{json.dumps(summary, indent=2)}\n".encode())

    def _publish(self, weights: bytes) -> None:
        """Bring the folder into line with the newest state."""
        record, path = self._record, self._folder.path
        written = dict.fromkeys(record.files + [LAST] * (not self._skip_last), weights) | {BEST: self._best_weights}
        for name, content in written.items():
            write_file(path / name, content)
        write_file(path / LOG, "".join(f"{line}\n" for line in record.log).encode())
        self._write_configs()
        self._tidy(set(record.obsolete) - set(written))
        record.obsolete = []
        self._announce()

    def _spare_best(self) -> None:
        """A run that goes on from earlier weights must not replace the only copy of the folder's best."""
        folder, path = self._folder, self._folder.path / BEST
        if self._record.origin.overwrite or not path.is_file() or (content := path.read_bytes()) == self._best_weights:
            return
        if copy := next(filter(NUMBERED.fullmatch, folder.copies_of(digest(content), len(content))), None):
            self._emit(Caution(f"{path}, which is now the same as {copy}, will be chosen anew."))
        else:
            keep_copy(path, self._emit)

    def _announce(self) -> None:
        if not self._is_claimed:
            self._is_claimed, record = True, self._record
            self._emit(Claimed(record.run, record.progress.reports, record.first_epoch))

    def _tidy(self, obsolete: set[str]) -> None:
        folder, record = self._folder, self._record
        kept = {*record.saves, record.best.serial if record.best else None}
        is_stale = not record.summary or not folder.has_summary(record.summary)
        doomed = [
            *(folder.path / name for name in sorted(obsolete) + [SUMMARY] * is_stale),
            *(folder.state_path(serial) for serial in folder.serials() if serial not in kept),
            *folder.path.glob(f".model*{PARTIAL_SUFFIX}"),
            *folder.state_folder.glob(f".*{PARTIAL_SUFFIX}"),
        ]
        for path in doomed:
            with writing(path):
                path.unlink(missing_ok=True)

    def _write_configs(self) -> None:
        for name, content in self._configs.items():
            write_file(self._folder.path / name, content)

    def _next_serial(self) -> int:
        return max(self._folder.serials(), default=0) + 1
