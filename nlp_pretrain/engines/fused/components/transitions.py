"""The parser and the entity recognizer, as `spacy.TransitionBasedParser` builds them.

A class is a move with a label. For a state with context tokens t_1..t_F, and x = projection(tok2vec):

    hidden = maxout(b + sum over f of (W_f @ x[t_f], or pad_f where there is no such token))
    scores = upper(dropout(hidden)), or hidden itself where there is no upper layer
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from thinc.api import Dropout

from ....annotation.gold import Gold
from ....jit.arrays import Ints
from ..matching import UnsupportedModel
from ..specs import DropoutSite
from .base import UNKNOWN, TokenComponent, layers_of

# Whatever rate spaCy is given, it uses this one here. We do too, unless that rate is 0.
_HIDDEN_DROPOUT = 0.1
# A parser's columns: the head's offset, the class that makes the arc, and whether the token starts a sentence.
HEAD_OFFSET, ARC_CLASS, STARTS_SENTENCE = range(3)
# An entity recognizer's: the true class, and whether the token is white space.
TRUE_CLASS, IS_SPACE = range(2)
# Moves, in the order of `move_letters`.
SHIFT, REDUCE, LEFT, RIGHT, BREAK = range(5)
BEGIN, INSIDE, LAST, UNIT, OUTSIDE = range(5)
# That of a class which is never valid.
NO_MOVE = 5


class Transitions(TokenComponent):
    move_letters: ClassVar[str]
    feature_counts: ClassVar[tuple[int, ...]]

    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        model = pipe.model
        has_upper = model.attrs.get("has_upper")
        embed, self.lower, upper = layers_of(
            model, "tb_framework", "chain", "_precomputable_affine", "linear" if has_upper else "noop"
        )
        self.tok2vec, _, self.projection = layers_of(embed, "chain", None, "list2array", "linear")
        self.upper = upper if has_upper else None
        self.hidden_dropout = DropoutSite(Dropout(_HIDDEN_DROPOUT) if has_upper else None)
        self.dropouts = [self.hidden_dropout]
        names = [pipe.moves.get_class_name(index) for index in range(pipe.moves.n_moves)]
        self.classes = {name: index for index, name in enumerate(names)}
        # For each class. Labels are numbered by their first class.
        self.moves = [NO_MOVE if name == "U-" else self.move_letters.index(name[0]) for name in names]
        labels = [name[2:] for name in names]
        self.labels = [labels.index(label) for label in labels]

        if pipe.cfg["beam_width"] > 1:
            raise UnsupportedModel("it trains with a beam")
        if pipe.cfg.get("multitasks") or pipe.incorrect_spans_key:
            raise UnsupportedModel("it has multitask objectives or an incorrect_spans_key")
        if model.attrs["unseen_classes"] or (self.upper or self.lower).get_dim("nO") != len(names):
            raise UnsupportedModel("some of its outputs are hidden")
        if self.lower.get_dim("nF") not in self.feature_counts:
            raise UnsupportedModel("its state_type is that of another kind of component")


class Dependencies(Transitions):
    n_columns = 3
    move_letters = "SDLRB"
    feature_counts = (8, 13)

    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        if {"L-subtok", "R-subtok"} & self.classes.keys():
            raise UnsupportedModel("it learns tokens")
        if {"L", "R"} & self.classes.keys() or not {"S", "D", "L-dep", "R-dep"} <= self.classes.keys():
            raise UnsupportedModel("its moves are not the stock ones")
        self._left, self._right = (
            {name[2:]: index for name, index in self.classes.items() if name[0] == letter} for letter in "LR"
        )

    def targets(self, gold: Gold) -> Sequence[Sequence[int]] | None:
        """As in spaCy, a relation that is too rare to have a class is learned as "dep"."""
        if not (parse := gold.parse):
            return None
        offsets = [0 if head is None else head - index for index, head in enumerate(parse.heads)]
        classes = []
        for head, offset, label in zip(parse.heads, offsets, parse.labels, strict=True):
            side = self._left if offset > 0 else self._right
            classes.append(UNKNOWN if head is None else side.get(label, side["dep"]))
        return offsets, classes, [UNKNOWN if start is None else start for start in parse.sentence_starts]


class Entities(Transitions):
    n_columns = 2
    move_letters = "BILUO"
    feature_counts = (3, 6)

    @property
    def same_label(self) -> Ints:
        """(classes, NO_MOVE + 1): at [k, move], the class with that move and the label of class k."""
        by_label = np.zeros((len(self.moves), NO_MOVE + 1), np.int64)
        by_label[self.labels, self.moves] = np.arange(len(self.moves))
        return by_label[self.labels]

    def targets(self, gold: Gold) -> Sequence[Sequence[int]] | None:
        if gold.entities is None:
            return None
        try:
            classes = [self.classes[tag] if tag else UNKNOWN for tag in gold.entities]
        except KeyError as error:
            raise self.new_label_error(error) from None
        return classes, [word.isspace() for word in gold.words]
