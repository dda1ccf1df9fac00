"""Which checkpoints and numbered weights files to keep, and how much disk they take."""

import json
import math
from dataclasses import dataclass

from ..config.load import Settings
from ..config.schema import RunSettings
from .schema import Metadata

# The latest ones. The one with the best weights is kept as well.
CHECKPOINTS_KEPT = 3
# To guess how many saves `save_every_minutes` will bring.
_TYPICAL_WORDS_PER_MINUTE = 3_000_000


def expired_files(metadata: Metadata, run: RunSettings) -> list[str]:
    """Of the files that this run's log names, those beyond `keep_last` and `keep_best`."""
    if run.keep_last is None and run.keep_best is None:
        return []
    own = [entry for entry in map(json.loads, metadata.log) if entry["epoch"] >= metadata.first_epoch]
    losses = {entry["file"]: entry["valid_loss"] for entry in own if entry["file"]}
    newest = [name for name in reversed(losses) if ".temp" not in name]
    best = sorted(newest, key=lambda name: math.inf if losses[name] is None else losses[name])
    # A mid-epoch file is of use only until a later file is written.
    mid_epoch = [name for name in list(losses)[-1:] if ".temp" in name and not metadata.is_final]
    return sorted(set(losses) - {*newest[: run.keep_last or 0], *best[: run.keep_best or 0], *mid_epoch})


@dataclass(frozen=True, kw_only=True)
class SavePlan:
    """What is left of a run, by its budgets in epochs, words and steps."""

    words: float
    # Those that it finishes, and those of them that end with a save.
    epochs: int
    saved_epochs: int
    ends_in_mid_epoch: bool
    # By time, patience or a plateau.
    may_stop_early: bool


def peak_disk_use(settings: Settings, plan: SavePlan, *, weights_bytes: int, state_dict_bytes: int) -> int:
    """About the most bytes that the output folder will hold."""
    saving = settings.pretraining
    run = settings.run
    n_numbered = math.ceil(plan.saved_epochs / (saving.n_save_epoch or 1))
    n_numbered += plan.epochs + plan.ends_in_mid_epoch if saving.n_save_every else 0
    if run.keep_last is not None or run.keep_best is not None:
        n_numbered = min(n_numbered, (run.keep_last or 0) + (run.keep_best or 0) + 2)
    n_validated = plan.saved_epochs + int(plan.words / (run.valid_every_words or math.inf))
    n_timed = int(plan.words / _TYPICAL_WORDS_PER_MINUTE / run.save_every_minutes)
    n_between = max(0, n_timed - n_validated) + plan.ends_in_mid_epoch + bool(saving.n_save_every)
    # Beside those kept, there are the best and the one being written.
    n_checkpoints = min(n_validated + n_between, CHECKPOINTS_KEPT + 2)
    # A checkpoint between validations holds the spike guard's snapshot, which is a second state dict.
    n_snapshots = round(n_checkpoints * n_between / max(1, n_validated + n_between)) if run.spike_factor else 0
    # With model-best.bin and model-last.bin.
    return (n_numbered + 2 + n_checkpoints) * weights_bytes + (n_checkpoints + n_snapshots) * state_dict_bytes
