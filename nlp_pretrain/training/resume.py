"""Where a run starts, given what its folder holds and the options."""

import json
import math
from contextlib import suppress

from ..config.load import Settings
from ..data.order import MAX_VALID_WORDS
from ..errors import InputError
from ..notices import Caution, Emit
from .budget import Budget
from .folder import SUMMARY, RunFolder
from .identity import Identity, differences
from .resume_path import Resumption
from .start import Start, another_run, continuation, some_names
from .state import Origin, Record


def choose_start(folder: RunFolder, identity: Identity, origin: Origin, budget: Budget, emit: Emit) -> Start:
    """Reads the folder, and changes nothing."""
    own = folder.newest_state(emit)
    changes = differences(own.record.identity, identity) if own else None
    if unrelated := folder.unrelated_files():
        emit(Caution(f"{folder.path} holds other files ({some_names(unrelated)}). They are left as they are."))
    if own and not changes and (origin == Origin() or _is_requeued(folder, own.record, origin, budget)):
        return continuation(folder, own, identity, emit)
    if origin.resume_path is not None:
        start = Resumption(folder, own, identity, origin, emit).start()
        if not start.is_continuation and (reason := budget.spent(start.record.progress)):
            raise InputError(
                f"Nothing is left to do: {start.source} goes on at epoch {start.record.progress.epoch}, "
                f"and {reason} is already reached.\nRaise it with --{budget.setting(reason)}."
            )
        return start
    if folder.holds_run() and not origin.overwrite:
        raise another_run(folder, changes)
    return Start(Record(identity, origin, obsolete=folder.weights_files()))


def _is_requeued(folder: RunFolder, record: Record, origin: Origin, budget: Budget) -> bool:
    """Whether this very command began the folder's run, and has not seen it finish."""
    if record.origin != origin:
        return False
    if not record.has_stopped:
        # With a budget below what the run has already used, it is another command.
        return not budget.is_overshot(record.progress)
    with suppress(OSError, ValueError):
        return json.loads((folder.path / SUMMARY).read_bytes()) != record.summary
    return True


def word_limit(settings: Settings, folder: RunFolder, origin: Origin) -> int | None:
    """How far to read a user's own reader, which may be endless."""
    saved = None if origin.overwrite else next(folder.records(), None)
    if saved and settings.reader["@readers"] in saved.identity.reading.values():
        # As far as before, so that a run with another budget has the same corpus.
        return saved.identity.words + (not saved.identity.was_cut)
    words, share = settings.run.max_words, settings.run.valid_share
    return words and words + min(MAX_VALID_WORDS, math.ceil(2 * words * share / (1 - share)))
