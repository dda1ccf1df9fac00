"""Where a run starts, given what its folder holds and the options."""

from collections.abc import Mapping

from ..data.corpus import Provenance
from ..errors import InputError, some_names
from ..notices import Caution, Emit
from .budget import Budget
from .differences import differences
from .folder import RunFolder
from .identity import Identity
from .resume_path import Resumption
from .start import Start, another_run, continuation
from .state import Origin, Record


def choose_start(folder: RunFolder, identity: Identity, origin: Origin, budget: Budget, emit: Emit) -> Start:
    """Reads the folder, and changes nothing."""
    own = folder.newest_state(emit)
    changes = differences(own.record.identity, identity) if own else None
    if unrelated := folder.unrelated_files():
        emit(Caution(f"{folder.path} holds other files ({some_names(unrelated)}). They are left as they are."))
    if (
        own
        and not changes
        and (not (origin.overwrite or origin.resume_path) or _is_requeued(folder, own.record, origin))
    ):
        return continuation(folder, own, identity, emit)
    if origin.resume_path is not None:
        start = Resumption(folder, own, identity, origin, emit).start()
        if not start.is_continuation and (reason := budget.spent(start.record.progress)):
            raise InputError(
                f"Nothing is left to do: {start.source} goes on at epoch {start.record.progress.epoch}, "
                f"and {reason} is already reached.\n{budget.remedy(reason)}"
            )
        return start
    if folder.holds_run() and not origin.overwrite:
        raise another_run(folder, changes)
    return Start(Record(identity, origin, obsolete=folder.weights_files()))


def holds_same_run(folder: RunFolder, identity: Identity, origin: Origin) -> bool:
    """For a run with slow work to do before `choose_start`. What that is sure to refuse is refused now."""
    record = next(folder.records(), None)
    changes = differences(record.identity, identity) if record else None
    if changes != [] and folder.holds_run() and not (origin.overwrite or origin.resume_path):
        raise another_run(folder, changes)
    return changes == []


def _is_requeued(folder: RunFolder, record: Record, origin: Origin) -> bool:
    """Whether this very command began the folder's run, and has not seen it finish."""
    return record.origin == origin and not (record.has_stopped and folder.has_summary(record.summary or {}))


def corpora_read_before(folder: RunFolder, origin: Origin) -> Mapping[str, Provenance]:
    """What the run that this one may continue read. Where a budget cut that short, the same part is read again."""
    record = next(folder.records(), None)
    if record and origin.overwrite and not _is_requeued(folder, record, origin):
        record = None
    return record.identity.corpora if record else {}
