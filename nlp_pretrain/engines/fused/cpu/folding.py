"""Folding the classes that no training word has into one output.

Most of the 256 bytes never begin or end a word. Their rows of the output layer start equal and get equal gradients, so
they stay equal. One of n such rows, with its logit raised by log(n), then gives the same loss and gradients.
"""

from dataclasses import dataclass, field

import numpy as np
from thinc.api import Model

from ....data.corpus import Corpus
from ....jit.arrays import MAX_LANES, Floats, Ints, round_up
from ....jit.calls import Call, recorded
from ....objectives import Targets
from ....objectives.classes import ClassTargets


@dataclass(frozen=True)
class Folding:
    # The targets, in terms of the folded classes.
    targets: ClassTargets
    # For each of the layer's outputs, the folded output that stands for it.
    folded_outputs: Ints
    # (softmaxes, n): the outputs that are folded into one, whose weights must be equal.
    tied_outputs: Ints
    _n_differences: Ints = field(default_factory=lambda: np.zeros(1, np.int64))

    def check(self, linear: Model) -> Call:
        """A call that updates `is_valid` from the layer's current weights."""
        return _count_differences(linear.get_param("W"), linear.get_param("b"), self.tied_outputs, self._n_differences)

    @property
    def is_valid(self) -> bool:
        """Whether the tied outputs were equal at the last check. They aren't in a head trained on other texts."""
        return not self._n_differences[0]


@recorded
def _count_differences(weights: Floats, bias: Floats, tied_outputs: Ints, out: Ints) -> None:
    count = 0
    for softmax in range(len(tied_outputs)):
        first = tied_outputs[softmax, 0]
        for other in tied_outputs[softmax]:
            first_weights = weights[first]
            other_weights = weights[other]
            count += bias[other] != bias[first]
            for j in range(len(first_weights)):
                count += first_weights[j] != other_weights[j]
    out[0] = count


def fold_unseen_classes(targets: Targets, corpus: Corpus) -> Folding | None:
    """None if the targets are not classes, or if folding would save nothing."""
    if not isinstance(targets, ClassTargets):
        return None
    n_classes = targets.n_classes
    classes = targets.table(corpus.lexicon)
    softmaxes = np.arange(classes.shape[1])
    is_unseen = np.ones((len(softmaxes), n_classes), bool)
    is_unseen[softmaxes, classes[corpus.counts > 0]] = False
    n_folded = round_up(n_classes - int(is_unseen.sum(axis=1).min()) + 1, MAX_LANES)
    if n_folded >= n_classes:
        return None
    seen_first = np.argsort(is_unseen, axis=1, kind="stable")
    folded_class = np.argsort(seen_first, axis=1).clip(max=n_folded - 1)
    return Folding(
        targets=ClassTargets(folded_class.astype(classes.dtype)[softmaxes, classes].__getitem__, n_folded),
        folded_outputs=(folded_class + n_folded * softmaxes[:, None]).ravel(),
        tied_outputs=seen_first[:, n_folded - 1 :] + n_classes * softmaxes[:, None],
    )
