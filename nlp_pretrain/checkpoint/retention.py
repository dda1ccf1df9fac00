"""Which checkpoints and numbered weights files to keep, and how much disk they take."""

import json
import math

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


def peak_disk_use(settings: Settings, *, epochs: int, weights_bytes: int, state_dict_bytes: int) -> int:
    """The most bytes that the output folder holds while the run trains for `epochs` more."""
    saving = settings.pretraining
    run = settings.run
    n_numbered = math.ceil(epochs / (saving.n_save_epoch or 1)) + (epochs if saving.n_save_every else 0)
    if run.keep_last is not None or run.keep_best is not None:
        n_numbered = min(n_numbered, (run.keep_last or 0) + (run.keep_best or 0) + 2)
    # The spike guard's snapshot is a second state dict.
    checkpoint_bytes = weights_bytes + state_dict_bytes * (2 if run.spike_factor else 1)
    # Beside those counted, there are the best and the one being written, and model-last.bin.
    return (n_numbered + 3) * weights_bytes + (CHECKPOINTS_KEPT + 2) * checkpoint_bytes
