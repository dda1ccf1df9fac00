"""Which numbered weights files to keep, and how much room the run will take."""

import json
import math
import shutil
from pathlib import Path

from ..config.load import Settings
from ..config.schema import RunSettings
from ..files import format_size
from ..notices import Caution, Emit, Notice
from .budget import Budget
from .state import STATES_KEPT, Progress, Record


def unwanted_files(record: Record, run: RunSettings, is_final: bool) -> list[str]:
    """Of the files that the log says this run wrote, those beyond `keep_last` and `keep_best`."""
    if run.keep_last is None and run.keep_best is None:
        return []
    own = [entry for entry in map(json.loads, record.log) if entry["epoch"] >= record.first_epoch]
    entries = {entry["file"]: entry for entry in own if entry["file"]}
    newest = [name for name in reversed(entries) if ".temp" not in name]
    best = sorted(newest, key=lambda name: math.inf if (loss := entries[name]["valid_loss"]) is None else loss)
    # A mid-epoch file is of use only until a later one is written.
    latest = [name for name in list(entries)[-1:] if ".temp" in name and not is_final]
    return sorted(set(entries) - {*newest[: run.keep_last or 0], *best[: run.keep_best or 0], *latest})


def report_disk_use(
    folder: Path, settings: Settings, budget: Budget, progress: Progress, sizes: tuple[int, int, int], emit: Emit
) -> None:
    """`sizes` are the words in a step, and the bytes in a weights file and in a state."""
    step_words, weights_bytes, state_bytes = sizes
    words_left = [
        (budget.max_epochs - progress.epoch) * budget.epoch_words,
        budget.max_words - progress.words if budget.max_words else math.inf,
        (budget.max_steps - progress.step) * step_words if budget.max_steps else math.inf,
    ]
    epochs, saving, run = math.ceil(min(words_left) / budget.epoch_words), settings.pretraining, settings.run
    files = math.ceil(epochs / (saving.n_save_epoch or 1)) + epochs * bool(saving.n_save_every)
    if run.keep_last is not None or run.keep_best is not None:
        files = min(files, (run.keep_last or 0) + (run.keep_best or 0) + 2)
    # The last, the best, and the one being written.
    needed = (files + 3) * weights_bytes + (STATES_KEPT + 2) * state_bytes
    free = shutil.disk_usage(folder).free
    advice = "To write less, set run.keep_last, run.keep_best or pretraining.n_save_epoch."
    writes = f"writes up to {format_size(needed)}"
    if needed > free:
        emit(Caution(f"This run may fill the disk: it {writes}, and {format_size(free)} are free. {advice}"))
    elif needed > 10**9 and not budget.max_minutes:
        emit(Notice(f"This run {writes}. {advice}"))
