"""Each objective's loss on the card: its tables, and the kernel that reads them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....data.batch import Batch
from ....data.lexicon import Lexicon
from ....objectives import Targets
from ....objectives.classes import ClassTargets
from ....objectives.contexts import ContextTargets
from ....objectives.teacher import TeacherTargets
from ....objectives.vectors import NORM_GUARD, VectorTargets
from ....utils.stats import LossStats
from .device import Array, CudaDevice, Readback
from .shards import used_vectors
from .tokens import Tokens

# As in losses.cu.
_TALLY = 4


class _Loss(NamedTuple):
    kernel: str
    # Those that follow the ones that every loss has.
    arguments: Callable[[Batch, Tokens], tuple[Any, ...]]


class Losses:
    def __init__(self, card: CudaDevice, targets: Targets, lexicon: Lexicon) -> None:
        self._members = [(_loss(card, patch.targets, lexicon), patch) for patch in targets.whole_patches()]
        self._card, self._sums = card, Readback(card, _TALLY)

    def begin(self, outputs: Array, batch: Batch, tokens: Tokens, row_tokens: Array) -> None:
        """Overwrite the outputs with the summed loss's gradient, times the loss scale."""
        card, (n_rows, stride) = self._card, outputs.shape
        tallies = card.xp.zeros((n_rows, _TALLY), np.float32)
        for loss, patch in self._members:
            own, weight = outputs[0, patch.columns], float(patch.weight)
            usual = own, stride, n_rows, len(own), row_tokens, tokens.words, weight, card.loss_level, tallies
            card.for_rows(loss.kernel, n_rows, *usual, *loss.arguments(batch, tokens))
        card.launch("sum_tallies", _TALLY, tallies, n_rows, self._sums.on_card)
        self._sums.send()

    def score(self) -> LossStats:
        loss, tokens, correct, guesses = self._sums.read()
        return LossStats(loss, round(tokens), correct, round(guesses))


def _loss(card: CudaDevice, targets: Targets, lexicon: Lexicon) -> _Loss:
    match targets:
        case ClassTargets():
            classes = card.upload(targets.table(lexicon), np.int32)
            return _Loss("score_classes", lambda batch, tokens: (tokens.masked, classes, classes.shape[1]))
        case VectorTargets():
            table, rows = used_vectors(targets.vectors)
            tables = _tables(card, table if targets.centre is None else table - targets.centre, rows)
            guard = NORM_GUARD if targets.distance == "cosine" else 0.0
            return _Loss("score_vectors", lambda batch, tokens: (tokens.masked, *tables, guard))
        case ContextTargets():
            tables = _tables(card, targets.vectors, targets.rows)
            return _Loss("score_vectors", lambda batch, tokens: (None, *tables, NORM_GUARD))
        case TeacherTargets():
            # Its states are too many for a card, so each batch's are sent.
            tables, states = _tables(card, targets.discounts, targets.ranks % len(targets.discounts)), targets.states
            return _Loss(
                "score_states", lambda batch, tokens: (card.upload(states(batch), np.int8), *tables, NORM_GUARD)
            )
    raise TypeError(f"{type(targets).__name__} has no kernel")


def _tables(card: CudaDevice, table: Any, row_of_word: Any) -> tuple[Array, Array]:
    return card.upload(table, np.float32), card.upload(row_of_word, np.int64)
