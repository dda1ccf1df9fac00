"""Refusing a run whose files won't fit on the output folder's disk."""

import shutil
from pathlib import Path

from ..config.load import Settings
from ..errors import InputError
from ..events import Emit, Notice, RunWarning
from ..utils.files import format_size
from .folder import RunFolder, epoch_after
from .retention import SavePlan, SaveSizes, peak_disk_use
from .schema import Metadata

_LARGE_OUTPUT_BYTES = 10**9


def check_disk_space(
    folder: RunFolder, metadata: Metadata, settings: Settings, plan: SavePlan, sizes: SaveSizes, emit: Emit
) -> None:
    """Only what is sure to be written refuses a run. One that may stop early is sure of a single save."""
    usage = shutil.disk_usage(folder.nearest_existing())
    if not (usage.free or usage.total):
        # Some network file systems report no sizes.
        return
    room = usage.free + sum(path.stat().st_size for path in _replaced_files(folder, metadata, settings))
    needed = peak_disk_use(settings, plan, sizes)
    least = peak_disk_use(settings.with_run(keep_last=0, keep_best=None), plan, sizes)
    advice = "With --run.keep_last 0 and no run.keep_best, it keeps no numbered weights files"
    advice += f", and needs {format_size(least)}." if least < needed else ", but needs as much."
    advice += " Free some space, or use another disk." * (least > room)
    problem = f"it needs {format_size(needed)} in {folder.path}, which has room for {format_size(room)}"
    if (sizes.one_save if plan.may_stop_early else needed) > room:
        raise InputError(f"This run would fill the disk: {problem}.\n{advice}")
    if needed > room:
        emit(RunWarning(f"This run may fill the disk: unless it stops early, {problem}. {advice}"))
    elif needed - least > _LARGE_OUTPUT_BYTES and not plan.may_stop_early:
        emit(Notice(f"This run writes about {format_size(needed)}. {advice}"))


def _replaced_files(folder: RunFolder, metadata: Metadata, settings: Settings) -> list[Path]:
    """Those that the run writes over or removes, and whose space it therefore has."""
    keeps_all = settings.run.keep_last is None and settings.run.keep_best is None
    paths = [folder.checkpoint_path(number) for number in folder.checkpoint_numbers()]
    for name in folder.weights_files():
        is_of_earlier_epoch = 0 < (epoch_after(name) or 0) <= metadata.progress.epoch
        if not (keeps_all and is_of_earlier_epoch) or name in metadata.obsolete_files:
            paths.append(folder.path / name)
    return list(filter(Path.is_file, paths))
