"""Greedy search with a parser's or an entity recognizer's transitions. Which are valid is as in spaCy."""

from itertools import pairwise

import numpy as np

from .....jit.arrays import Floats, Ints
from .....jit.compiling import inlined, kernel
from ...components.transitions import (
    BEGIN,
    BREAK,
    INSIDE,
    LAST,
    LEFT,
    OUTSIDE,
    REDUCE,
    RIGHT,
    SHIFT,
    UNIT,
    Transitions,
)
from ..components import arc_eager, biluo
from ..components.arc_eager import State, peek
from ..components.softmax import EXCLUDED, softmax
from ..components.transitions import NO_TOKEN
from .dense import TASK_ROWS
from .scorer import Scorer, TransitionNetwork, best_class, score_state
from .workspaces import Workspaces


class Decoder:
    """Arrays are for a batch's tokens. `bounds` has each text's first token, and then the number of tokens."""

    def __init__(self, spec: Transitions, precision: str, threads: int) -> None:
        self._workspaces = Workspaces(TransitionNetwork(spec, precision, threads).new_scorer, threads)

    def parse(self, states: Floats, bounds: Ints, sentence_starts: Ints) -> tuple[Ints, Ints]:
        """The offset of each token's head, and the class of its arc, which is -1 for a root.

        `sentence_starts` is 1, -1 or 0, for what is known beforehand.
        """
        offsets = np.zeros(len(states), np.int64)
        classes = np.full(len(states), -1, np.int64)

        def run(scorer: Scorer, own: Ints) -> None:
            rows = slice(own[0], own[-1])
            state = State(*np.empty((len(State._fields), np.diff(own).max() + 2), np.int64))
            _parse(scorer, state, states[rows], own - own[0], sentence_starts[rows], offsets[rows], classes[rows])

        self._workspaces.run(run, _tasks(bounds))
        return offsets, classes

    def recognize(self, states: Floats, bounds: Ints, allowed: Ints, same_label: Ints) -> tuple[Ints, Floats]:
        """Each token's class, and at an entity's last token its probability.

        `allowed` is a bit set of each token's moves. A token with none is left out, and gets the class -1.
        """
        classes = np.full(len(states), -1, np.int64)
        scores = np.zeros(len(states), np.float32)

        def run(scorer: Scorer, own: Ints) -> None:
            rows = slice(own[0], own[-1])
            _recognize(scorer, same_label, states[rows], allowed[rows], classes[rows], scores[rows])

        self._workspaces.run(run, _tasks(bounds))
        return classes, scores


def _tasks(bounds: Ints) -> list[Ints]:
    """The bounds of runs of whole texts."""
    firsts = np.unique([*np.searchsorted(bounds, np.arange(0, bounds[-1], TASK_ROWS)).tolist(), len(bounds) - 1])
    return [bounds[first : last + 1] for first, last in pairwise(firsts.tolist())]


@kernel
def _parse(
    scorer: Scorer, state: State, states: Floats, bounds: Ints, sentence_starts: Ints, offsets: Ints, classes: Ints
) -> None:
    scorer.n_multiplied[0] = 0
    for text in range(len(bounds) - 1):
        first = bounds[text]
        known = sentence_starts[first : bounds[text + 1]]
        arc_eager.reset(state, len(known))
        for token in range(len(known)):
            state.starts_sentence[token] = known[token] == 1
        while state.stack[0] or state.buffer[0]:
            valid = _valid_moves(state, known)
            move = REDUCE
            # With one way to go on, there is nothing to score.
            if valid != 1 << REDUCE:
                arc_eager.find_context(state, scorer.context)
                score_state(scorer, states, first)
                chosen = best_class(scorer, valid)
                move = int(np.int64(scorer.moves[chosen]))
                if move in (LEFT, RIGHT):
                    top, front = peek(state.stack, 0), peek(state.buffer, 0)
                    child, head = (top, front) if move == LEFT else (front, top)
                    offsets[first + child] = head - child
                    classes[first + child] = chosen
            arc_eager.apply_move(state, move)


@inlined
def _valid_moves(state: State, known: Ints) -> int:
    """A bit set, which is never empty."""
    front, following = peek(state.buffer, 0), peek(state.buffer, 1)
    depth = state.stack[0]
    if front == NO_TOKEN:
        return 1 << REDUCE
    valid = 0
    is_open = not state.starts_sentence[front]
    if not depth or (is_open and following != NO_TOKEN and not state.is_unshifted[front]):
        valid |= 1 << SHIFT
    if depth > 1 or (depth and known[front] != -1):
        valid |= 1 << REDUCE
    if depth and is_open:
        valid |= 1 << LEFT | 1 << RIGHT
    if following == front + 1 and not state.starts_sentence[following] and known[following] != -1:
        valid |= 1 << BREAK
    return valid


@kernel
def _recognize(scorer: Scorer, same_label: Ints, states: Floats, allowed: Ints, classes: Ints, scores: Floats) -> None:
    """An entity's probability is the product of its moves', and of the token before it not opening one."""
    scorer.n_multiplied[0] = 0
    probabilities = scorer.scores
    start = opener = NO_TOKEN
    probability = np.float32(1)
    for token in range(len(states)):
        if not allowed[token]:
            probability = np.float32(1)
            continue
        biluo.find_context(token, start, scorer.context)
        score_state(scorer, states, 0)
        if start == NO_TOKEN:
            valid = allowed[token] & (1 << BEGIN | 1 << UNIT | 1 << OUTSIDE)
            chosen = best_class(scorer, valid)
            for index in range(scorer.n_classes):
                if not valid >> np.int64(scorer.moves[index]) & 1:
                    probabilities[index] = EXCLUDED
            softmax(probabilities, scorer.n_classes, probabilities)
            if scorer.moves[chosen] == OUTSIDE:
                probability = np.float32(1)
                for index in range(scorer.n_classes):
                    probability -= probabilities[index] if scorer.moves[index] == BEGIN else np.float32(0)
            else:
                probability *= probabilities[chosen]
                start, opener = token, chosen
        else:
            inside, last = same_label[opener, INSIDE], same_label[opener, LAST]
            chosen = last
            if allowed[token] >> INSIDE & 1:
                lead = scorer.scores[inside] - scorer.scores[last]
                chosen = inside if lead > 0 or (lead == 0 and inside < last) else last
                probability /= np.float32(1) + np.exp(-abs(lead))
        classes[token] = chosen
        if scorer.moves[chosen] == LAST or scorer.moves[chosen] == UNIT:
            scores[token] = probability
            start, probability = NO_TOKEN, np.float32(1)
