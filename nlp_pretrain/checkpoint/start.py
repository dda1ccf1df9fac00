"""The point that a run starts from, and the ways to make one from a checkpoint."""

from dataclasses import dataclass, field, replace

from ..errors import InputError, bullets
from ..events import Emit, Notice, ignore
from ..optim.base import StateDict
from ..utils.files import digest
from .archive import Checkpoint
from .folder import LAST, RunFolder, epoch_after
from .schema import Metadata, RunIdentity


@dataclass(frozen=True, kw_only=True)
class StartPoint:
    """A new run has only `metadata`. One that resumes from a bare weights file has no `state_dict`."""

    metadata: Metadata
    weights: bytes | None = None
    # Where the weights are from, for messages.
    source: str = ""
    state_dict: StateDict | None = None
    # Whether the optimizer's part of `state_dict` is used.
    with_optimizer: bool = True
    snapshot: StateDict = field(default_factory=dict)
    best_weights: bytes = b""
    # Whether this is the output folder's own newest checkpoint.
    is_continuation: bool = False


def continue_from(folder: RunFolder, newest: Checkpoint, identity: RunIdentity, emit: Emit) -> StartPoint:
    progress = newest.metadata.progress
    emit(Notice(f"Continuing the run in {folder.path} from epoch {progress.epoch}, after {progress.words:,} words"))
    return replace(exact_start(folder, newest, replace(newest.metadata, identity=identity)), is_continuation=True)


def exact_start(source: RunFolder, checkpoint: Checkpoint, metadata: Metadata) -> StartPoint:
    """All of a checkpoint in `source`, under the new run's `metadata`."""
    best_weights = find_best_weights(source, checkpoint)
    if best_weights is None and metadata.best:
        # The best weights are gone, so the checkpoint's own take their place until some are validated.
        metadata.best = replace(metadata.best, valid_loss=None)
    return StartPoint(
        metadata=metadata,
        weights=checkpoint.weights,
        source=str(source.state_folder),
        state_dict=checkpoint.state_dict,
        snapshot=checkpoint.state_dict if metadata.progress.is_snapshot_current else checkpoint.snapshot,
        best_weights=best_weights or checkpoint.weights,
    )


def find_best_weights(source: RunFolder, checkpoint: Checkpoint) -> bytes | None:
    """The weights that were the best at that checkpoint, from any file or checkpoint that still has them."""
    best = checkpoint.metadata.best
    if best is None or best.weights_digest == checkpoint.metadata.weights_digest:
        return checkpoint.weights
    for name in source.files_with(best.weights_digest, len(checkpoint.weights)):
        return (source.path / name).read_bytes()
    earlier = source.checkpoint(best.checkpoint_number, ignore)
    return earlier.weights if earlier and digest(earlier.weights) == best.weights_digest else None


def another_run_error(folder: RunFolder, changes: list[str] | None) -> InputError:
    why = f"What differs:{bullets(changes)}" if changes else "It has no saved state that can be continued."
    example = max(folder.weights_files(), key=lambda name: epoch_after(name) or 0, default=LAST)
    return InputError(
        f"{folder.path} holds the weights of another run. {why}\n"
        f"Go on from them with --resume-path {folder.path / example}, "
        "start afresh with --overwrite, or use another folder."
    )
