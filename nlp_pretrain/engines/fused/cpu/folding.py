"""Computing once for all the classes that no training word has.

Most of the 256 bytes never begin or end a word. Their rows of the head start equal and get equal gradients, so they
stay equal. One of them, with its logit raised by the log of their number, then gives the same loss and gradients.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from thinc.api import Model

from ....data.corpus import Corpus
from ....jit.calls import Call, deferred
from ....objectives import Targets
from ....objectives.classes import ClassTargets, padded


@dataclass(frozen=True)
class Folding:
    targets: ClassTargets
    # For each of the head's outputs, the folded one that stands for it.
    folded_of: Any
    # For each softmax, the outputs that must be equal.
    twins: Any
    _differences: Any = field(default_factory=lambda: np.zeros(1, np.int64))

    def check(self, output: Model) -> Call:
        return _count_differences(output.get_param("W"), output.get_param("b"), self.twins, self._differences)

    @property
    def holds(self) -> bool:
        """As of the last check. It doesn't for a head that was trained on other texts."""
        return not self._differences[0]


@deferred
def _count_differences(weights: Any, bias: Any, twins: Any, out: Any) -> None:
    count = 0
    for softmax in range(len(twins)):
        for twin in twins[softmax]:
            first, other = weights[twins[softmax, 0]], weights[twin]
            count += bias[twin] != bias[twins[softmax, 0]]
            for j in range(len(first)):
                count += first[j] != other[j]
    out[0] = count


def fold(targets: Targets, corpus: Corpus) -> Folding | None:
    if not isinstance(targets, ClassTargets):
        return None
    n_classes, classes = targets.n_classes, targets.table(corpus.lexicon)
    slots = np.arange(classes.shape[1])
    is_unseen = np.ones((len(slots), n_classes), bool)
    is_unseen[slots, classes[corpus.counts > 0]] = False
    n_kept = padded(n_classes - int(is_unseen.sum(axis=1).min()) + 1)
    if n_kept >= n_classes:
        return None
    order = np.argsort(is_unseen, axis=1, kind="stable")
    folded = np.argsort(order, axis=1).clip(max=n_kept - 1)
    return Folding(
        ClassTargets(folded.astype(classes.dtype)[slots, classes].__getitem__, n_kept),
        (folded + n_kept * slots[:, None]).ravel(),
        order[:, n_kept - 1 :] + n_classes * slots[:, None],
    )
