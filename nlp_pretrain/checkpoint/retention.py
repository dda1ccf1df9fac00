"""Which checkpoints and numbered weights files to keep, and how much disk they take."""

import json
import math
from dataclasses import dataclass

from ..config.load import Settings
from ..config.schema import RunSettings
from .schema import Metadata

# The latest ones. The one with the best weights is kept as well.
CHECKPOINTS_KEPT = 3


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
    """What is left of a run by its budgets. Those in time count only once the run's speed is known."""

    words: float
    # 0 until the speed is known.
    minutes: float
    # Those that it finishes, and those of them that end with a save.
    epochs: int
    saved_epochs: int
    steps_per_epoch: int
    # By patience, a plateau, or a time budget that is not yet counted.
    may_stop_early: bool


@dataclass(frozen=True, kw_only=True)
class SaveSizes:
    """In bytes."""

    weights: int
    state_dict: int
    # The spike guard's, which a checkpoint between validations holds. 0 if there is none.
    snapshot: int
    # `pipeline/` or `transformer/`.
    export: int

    @property
    def one_save(self) -> int:
        """A checkpoint, `model-best.bin` and the export."""
        return 2 * self.weights + self.state_dict + self.export


def peak_disk_use(settings: Settings, plan: SavePlan, sizes: SaveSizes) -> int:
    """The bytes that the output folder will need at its fullest. A run is refused by it, so no chance file counts."""
    saving = settings.pretraining
    run = settings.run
    n_numbered = plan.saved_epochs // (saving.n_save_epoch or 1)
    n_numbered += plan.epochs if 0 < (saving.n_save_every or 0) <= plan.steps_per_epoch else 0
    if run.keep_last is not None or run.keep_best is not None:
        n_numbered = min(n_numbered, max(run.keep_last or 0, run.keep_best or 0))
    n_validated = max(1, plan.saved_epochs, int(plan.words / (run.valid_every_words or math.inf)))
    n_saves = max(n_validated, int(plan.minutes / run.save_every_minutes))
    # Beside those kept, there is the one being written.
    n_checkpoints = min(n_saves, CHECKPOINTS_KEPT + 1)
    n_snapshots = n_checkpoints * (n_saves - n_validated) // n_saves
    checkpoints = (n_checkpoints - 1) * (sizes.weights + sizes.state_dict) + n_snapshots * sizes.snapshot
    return sizes.one_save + checkpoints + n_numbered * sizes.weights
