"""The entity recognizer's transition system: one BILUO tag for each token, from left to right.

A transition costs 1 if it loses a true entity or makes a false one that could still have been avoided. Validity, costs
and context tokens equal spaCy's, for a text with no preset entities or sentence boundaries.
"""

import numpy as np

from .....jit.arrays import Ints
from .....jit.calls import Call, recorded
from .....jit.compiling import inlined
from ...components.base import ABSENT, UNKNOWN
from ...components.transitions import BEGIN, INSIDE, IS_SPACE, LAST, NO_MOVE, OUTSIDE, TRUE_CLASS, UNIT, Entities
from .base import Texts
from .transitions import (
    INVALID,
    NO_TOKEN,
    Scorer,
    TransitionOp,
    finish_text,
    set_move_costs,
    train_state,
    zero_gradients,
)


class RecognizerOp(TransitionOp):
    _spec: Entities

    def train(self, texts: Texts, scorer: Scorer) -> Call:
        return _train_recognizer(texts, scorer, self._spec.same_label)


@recorded
def _train_recognizer(texts: Texts, scorer: Scorer, same_label: Ints) -> None:
    """`same_label[k, move]` is the class with that move and the label of class k."""
    zero_gradients(scorer)
    column = texts.first_column
    for text in range(texts.bounds[0]):
        first = texts.bounds[1 + text]
        targets = texts.targets[first : texts.bounds[2 + text]]
        # The open entity's first token, and the class that opened it.
        start = opener = NO_TOKEN
        for token in range(len(targets) if targets[0, column] != ABSENT else 0):
            true_class = targets[token, column + TRUE_CLASS]
            is_last = token == len(targets) - 1
            if start == NO_TOKEN:
                _set_costs_outside(scorer, true_class, is_last, targets[token, column + IS_SPACE] != 0)
            else:
                at_start = targets[start, column + TRUE_CLASS]
                is_wrong = at_start != opener and at_start != same_label[opener, UNIT]
                following = OUTSIDE if is_last else _move_of(scorer, targets[token + 1, column + TRUE_CLASS])
                costs = _costs_inside(_move_of(scorer, true_class), following, is_wrong)
                scorer.costs[:] = INVALID
                scorer.costs[same_label[opener, INSIDE]] = INVALID if is_last else costs[0]
                scorer.costs[same_label[opener, LAST]] = costs[1]
            find_context(token, start, scorer.context)
            chosen = train_state(scorer, first, token, texts.loss)
            if scorer.moves[chosen] == BEGIN:
                start, opener = token, chosen
            elif scorer.moves[chosen] == LAST:
                start = NO_TOKEN
        finish_text(scorer, first, len(targets))


@inlined
def _move_of(scorer: Scorer, true_class: int) -> int:
    return NO_MOVE if true_class == UNKNOWN else int(np.int64(scorer.moves[true_class]))


@inlined
def find_context(token: int, start: int, context: Ints) -> None:
    context[:] = NO_TOKEN
    context[0] = token
    if start != NO_TOKEN and len(context) == 3:
        context[1] = start
        context[2] = token - 1
    elif start != NO_TOKEN:
        for index in range(min(token - start, len(context) - 1)):
            context[1 + index] = start + index


@inlined
def _set_costs_outside(scorer: Scorer, true_class: int, is_last: bool, is_space: bool) -> None:
    truth = _move_of(scorer, true_class)
    starts_entity = truth in (BEGIN, UNIT)
    invalid = np.float64(INVALID)
    unit = invalid if is_space else np.float64(truth != NO_MOVE)
    set_move_costs(scorer, (invalid if is_last else unit, invalid, invalid, unit, np.float64(starts_entity)))
    if starts_entity and scorer.costs[true_class] < INVALID:
        scorer.costs[true_class] = 0


@inlined
def _costs_inside(truth: int, following: int, is_wrong: bool) -> tuple[np.float32, np.float32]:
    """Of going on with the open entity, and of ending it. If it `is_wrong`, it can no longer be a true one."""
    is_clear = following in (OUTSIDE, NO_MOVE)
    may_go_on = True
    if truth == LAST:
        may_go_on = is_wrong and is_clear
    elif truth == OUTSIDE:
        may_go_on = is_clear
    elif truth == UNIT:
        may_go_on = following == OUTSIDE
    return np.float32(not may_go_on), np.float32(truth == INSIDE and not is_wrong)
