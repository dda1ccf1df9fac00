"""Putting a trainer together for a task and its output folder."""

from dataclasses import replace

from .. import __version__
from ..checkpoint.folder import BEST, CONFIG, TRAIN_CONFIG
from ..checkpoint.manager import CheckpointManager
from ..config.load import Settings
from ..config.origin import ORIGIN_SECTION, weights_origin
from .budget import Budget
from .hooks import default_hooks
from .state import TrainerState
from .task import Runtime, Task
from .trainer import Trainer


def build_trainer(task: Task, checkpoints: CheckpointManager, settings: Settings, runtime: Runtime) -> Trainer:
    """A trainer at the run's start point, with the folder open. Its `stop_reason` is set if the run is finished."""
    budget = Budget(settings, task.sizes, task.scheduler.plateaus)
    start = checkpoints.find_start(task.identity)
    budget.check_start(start)
    task.setup(start)
    checkpoints.attach_exporter(task.exporter, start)
    has_spike_guard = bool(settings.run.spike_factor) and task.has_steady_loss
    state = TrainerState.at(start, has_spike_guard=has_spike_guard)
    hooks = default_hooks(settings, checkpoints, has_spike_guard=has_spike_guard)
    if start.is_continuation:
        # The run has already paid for all that its cache held.
        runtime = replace(runtime, started_at=runtime.started_at + runtime.cache_fill_seconds)
    trainer = Trainer(task, state, budget, hooks, runtime)
    # A run that was interrupted in mid-epoch, and is now beyond its budget, still has to validate and save.
    if (reason := budget.stop_reason(state)) and (start.metadata.is_final or state.batch == 0):
        state.stop_reason = reason
        checkpoints.mark_finished(task, state, reason)
    else:
        checkpoints.check_disk_space(task, budget.save_plan(state))
    train_config = task.training_config(checkpoints.path / BEST)
    # A section of the user's own with that name keeps its other keys.
    train_config[ORIGIN_SECTION] = train_config.get(ORIGIN_SECTION, {}) | weights_origin(settings, __version__)
    checkpoints.open(start, {CONFIG: settings.written, TRAIN_CONFIG: train_config})
    return trainer
