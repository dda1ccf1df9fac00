"""The parser's transition system: non-monotonic arc-eager (Honnibal and Johnson, 2015), with sentence breaks.

A transition's cost is the number of true arcs and sentence boundaries that it puts out of reach. Validity, costs and
context tokens equal spaCy's, which decodes with the trained weights. Tokens are numbered within their text.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Ints
from .....jit.calls import Call, recorded
from .....jit.compiling import inlined
from ...components.base import ABSENT, UNKNOWN
from ...components.transitions import ARC_CLASS, HEAD_OFFSET, LEFT, REDUCE, RIGHT, SHIFT, STARTS_SENTENCE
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

# Where a token is.
_IN_BUFFER, _ON_STACK, _DONE = range(3)


class _Truth(NamedTuple):
    """For each token."""

    # As in spaCy, 0 where it is unknown.
    head: Ints
    arc_class: Ints
    starts_sentence: Ints
    # The true head, or `NO_TOKEN` for a root and where it is unknown.
    parent: Ints
    # A linked list of each token's children.
    first_child: Ints
    next_child: Ints


class State(NamedTuple):
    # Both are length-prefixed, with their first token last.
    stack: Ints
    buffer: Ints
    # One number: the last token that is marked as starting a sentence.
    last_break: Ints
    # The rest are for each token.
    place: Ints
    has_head: Ints
    # Whether it has gone back from the stack to the buffer, and may not be shifted again.
    is_unshifted: Ints
    starts_sentence: Ints
    # Linked lists of its children on each side, from the outermost in.
    leftmost: Ints
    rightmost: Ints
    inner_sibling: Ints


class ParserOp(TransitionOp):
    def train(self, texts: Texts, scorer: Scorer) -> Call:
        truth = _Truth(*np.zeros((len(_Truth._fields), len(texts.tokens)), np.int64))
        state = State(*np.zeros((len(State._fields), len(texts.tokens)), np.int64))
        return _train_parser(texts, scorer, truth, state)


@recorded
def _train_parser(texts: Texts, scorer: Scorer, truth: _Truth, state: State) -> None:
    zero_gradients(scorer)
    for text in range(texts.bounds[0]):
        first = texts.bounds[1 + text]
        length = texts.bounds[2 + text] - first
        if texts.targets[first, texts.first_column] != ABSENT:
            _read_truth(texts.targets[first : first + length], texts.first_column, truth)
            reset(state, length)
            step = 0
            while state.stack[0] or state.buffer[0]:
                find_context(state, scorer.context)
                _set_costs(state, truth, scorer)
                apply_move(state, scorer.moves[train_state(scorer, first, step, texts.loss)])
                step += 1
        finish_text(scorer, first, length)


@inlined
def _read_truth(targets: NDArray[np.int32], column: int, truth: _Truth) -> None:
    truth.first_child[: len(targets)] = NO_TOKEN
    for token in range(len(targets)):
        offset = targets[token, column + HEAD_OFFSET]
        truth.arc_class[token] = targets[token, column + ARC_CLASS]
        truth.starts_sentence[token] = targets[token, column + STARTS_SENTENCE]
        truth.head[token] = 0 if truth.arc_class[token] == UNKNOWN else token + offset
        truth.parent[token] = token + offset if offset else NO_TOKEN
        if offset:
            truth.next_child[token] = truth.first_child[token + offset]
            truth.first_child[token + offset] = token


@inlined
def reset(state: State, length: int) -> None:
    state.stack[0] = 0
    state.buffer[0] = length
    state.last_break[0] = NO_TOKEN
    for token in range(length):
        state.buffer[length - token] = token
        state.place[token] = _IN_BUFFER
        state.has_head[token] = state.is_unshifted[token] = state.starts_sentence[token] = 0
        state.leftmost[token] = state.rightmost[token] = NO_TOKEN


@inlined
def peek(tokens: Ints, index: int) -> int:
    return tokens[tokens[0] - index] if index < tokens[0] else NO_TOKEN


@inlined
def _pop(tokens: Ints) -> int:
    tokens[0] -= 1
    return tokens[tokens[0] + 1]


@inlined
def _push(tokens: Ints, token: int) -> None:
    tokens[0] += 1
    tokens[tokens[0]] = token


@inlined
def _follow(links: Ints, token: int) -> int:
    return NO_TOKEN if token == NO_TOKEN else links[token]


@inlined
def find_context(state: State, context: Ints) -> None:
    context[0] = front = peek(state.buffer, 0)
    context[1] = peek(state.buffer, 1)
    context[2] = top = peek(state.stack, 0)
    context[3] = second = peek(state.stack, 1)
    context[4] = peek(state.stack, 2)
    if len(context) == 8:
        context[5] = _follow(state.leftmost, front)
        context[6] = _follow(state.leftmost, top)
        context[7] = _follow(state.rightmost, top)
    else:
        context[5] = _follow(state.leftmost, top)
        context[6] = _follow(state.rightmost, top)
        context[7] = _follow(state.leftmost, front)
        context[8] = _follow(state.inner_sibling, context[6])
        context[9] = _follow(state.leftmost, second)
        context[10] = _follow(state.inner_sibling, context[9])
        context[11] = _follow(state.rightmost, second)
        context[12] = _follow(state.inner_sibling, context[11])


@inlined
def apply_move(state: State, move: int) -> None:
    front = peek(state.buffer, 0)
    top = peek(state.stack, 0)
    if move in (SHIFT, RIGHT):
        _push(state.stack, _pop(state.buffer))
        state.place[front] = _ON_STACK
        if move == RIGHT:
            state.has_head[front] = 1
            state.inner_sibling[front] = state.rightmost[top]
            state.rightmost[top] = front
    elif move == LEFT:
        state.place[_pop(state.stack)] = _DONE
        # The new arc replaces any from the token below it on the stack.
        if state.has_head[top]:
            state.rightmost[peek(state.stack, 0)] = state.inner_sibling[top]
        state.inner_sibling[top] = state.leftmost[front]
        state.leftmost[front] = top
        state.is_unshifted[front] = 0
    elif move == REDUCE:
        state.place[_pop(state.stack)] = _DONE
        if state.stack[0] and not state.has_head[top]:
            _push(state.buffer, top)
            state.place[top] = _IN_BUFFER
            state.is_unshifted[top] = 1
    else:
        state.starts_sentence[front + 1] = 1
        state.last_break[0] = max(state.last_break[0], front + 1)


@inlined
def _sentence_end(state: State) -> int:
    """The first token in the buffer that is marked as starting a sentence, or else a number after all tokens."""
    buffer = state.buffer
    for index in range(buffer[0], 0, -1):
        if buffer[index] > state.last_break[0]:
            break
        if state.starts_sentence[buffer[index]]:
            return buffer[index]
    return len(buffer)


@inlined
def _is_at(state: State, token: int, place: int, end: int) -> bool:
    return token != NO_TOKEN and state.place[token] == place and token < end


@inlined
def _count_arcs(state: State, truth: _Truth, token: int, place: int, end: int) -> int:
    """The true arcs between this token and those before `end` that are at `place`."""
    count = int(_is_at(state, truth.parent[token], place, end))
    child = truth.first_child[token]
    while child != NO_TOKEN:
        count += _is_at(state, child, place, end)
        child = truth.next_child[child]
    return count


@inlined
def _set_costs(state: State, truth: _Truth, scorer: Scorer) -> None:
    front = peek(state.buffer, 0)
    following = peek(state.buffer, 1)
    top = peek(state.stack, 0)
    end = _sentence_end(state)
    # Whether the sentence goes on into the buffer.
    is_open = front != NO_TOKEN and front < end
    may_break = following == front + 1 and front != NO_TOKEN and not state.starts_sentence[following]
    shift = reduce = left = right = split = float(INVALID)
    left_class = right_class = UNKNOWN

    push_cost = 0
    if front != NO_TOKEN:
        push_cost = _count_arcs(state, truth, front, _ON_STACK, front)
        push_cost += may_break and truth.starts_sentence[following] == 1
        if top == NO_TOKEN or (is_open and following != NO_TOKEN and not state.is_unshifted[front]):
            shift = push_cost
    if top != NO_TOKEN:
        pop_cost = _count_arcs(state, truth, top, _IN_BUFFER, end)
        # With no head, the token's arcs to the rest of the stack are saved if it goes back to the buffer.
        below = 0 if state.has_head[top] else _count_arcs(state, truth, top, _ON_STACK, top)
        reduce = 0 if front == end else pop_cost - below
        if is_open:
            left = pop_cost + below + (state.has_head[top] and truth.head[top] == peek(state.stack, 1))
            if truth.head[top] == front:
                left_class = truth.arc_class[top]
                left -= left_class == UNKNOWN
            right = push_cost
            if truth.head[front] == top:
                right_class = truth.arc_class[front]
                right -= right_class == UNKNOWN
            else:
                right += _is_at(state, truth.parent[front], _IN_BUFFER, end) and not state.is_unshifted[front]
    if may_break:
        split = truth.starts_sentence[following] == 0
        for index in range(1, state.stack[0] + 1):
            token = state.stack[index]
            split += _count_arcs(state, truth, token, _IN_BUFFER, end)
            split -= np.int64(truth.head[front] == token) + np.int64(truth.head[token] == front)

    set_move_costs(scorer, (shift, reduce, left, right, split))
    # A true arc with a wrong label is still lost.
    for arc_class in (left_class, right_class):
        if arc_class != UNKNOWN:
            scorer.costs[arc_class] -= 1
