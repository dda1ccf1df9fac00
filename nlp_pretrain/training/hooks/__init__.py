"""What a run does around its steps."""

from ...checkpoint.manager import CheckpointManager
from ...config.load import Settings
from ..trainer import Hook
from .checkpointing import CheckpointHook
from .reporting import ReportingHook
from .spike_guard import SpikeGuard
from .validation import ValidationHook


def default_hooks(settings: Settings, checkpoints: CheckpointManager, *, has_spike_guard: bool) -> list[Hook]:
    """Saving is last, so that a checkpoint holds what the others have done to the state."""
    return [
        ValidationHook(every_words=settings.run.valid_every_words),
        ReportingHook(run_id=checkpoints.metadata.run_id, every_steps=settings.run.report_every),
        *([SpikeGuard(settings.run)] if has_spike_guard else []),
        CheckpointHook(checkpoints, settings),
    ]
