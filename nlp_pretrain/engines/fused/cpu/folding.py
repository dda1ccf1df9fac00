"""Computing once for all the classes that no training word has.

Most of the 256 bytes never begin or end a word. Their rows of the head start equal and get equal gradients, so they
stay equal. One of them, with its logit raised by the log of their number, then gives the same loss and gradients.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....data.corpus import Corpus
from ....objectives import Targets
from ....objectives.classes import ClassTargets, padded


@dataclass(frozen=True)
class Folding:
    targets: ClassTargets
    # For each of the head's outputs, the folded one that stands for it.
    folded_of: Any
    # For each softmax, the outputs that must be equal.
    twins: Any

    def holds(self, weights: Any, bias: Any) -> bool:
        """It doesn't for a head that was trained on other texts."""
        return all((rows == rows[:, :1]).all() for rows in (bias[self.twins], weights[self.twins]))


def fold(targets: Targets, corpus: Corpus) -> Folding | None:
    if not isinstance(targets, ClassTargets):
        return None
    n_classes, dtype = targets.n_classes, np.min_scalar_type(targets.n_classes - 1)
    classes = np.concatenate([targets.classes_of(words).astype(dtype) for words in corpus.lexicon.blocks()])
    slots = np.arange(classes.shape[1])
    is_unseen = np.ones((len(slots), n_classes), bool)
    is_unseen[slots, classes[corpus.counts > 0]] = False
    n_kept = padded(n_classes - int(is_unseen.sum(axis=1).min()) + 1)
    if n_kept >= n_classes:
        return None
    order = np.argsort(is_unseen, axis=1, kind="stable")
    folded = np.argsort(order, axis=1).clip(max=n_kept - 1)
    return Folding(
        ClassTargets(folded.astype(dtype)[slots, classes].__getitem__, n_kept),
        (folded + n_kept * slots[:, None]).ravel(),
        order[:, n_kept - 1 :] + n_classes * slots[:, None],
    )
