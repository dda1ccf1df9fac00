"""The best well-formed structure under a model's scores: trees, entities and sentences."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ...data.lexicon import Ids

Scores = NDArray[np.float32]


def eisner(scores: Scores, lengths: Sequence[int]) -> list[Ids]:
    """Each sentence's best projective tree with one root, as the words' heads. A root is its own head.

    `scores[sentence, word, head]` is (n_sentences, longest, longest). Its diagonal scores a word as the root.

    For the span i..j, a complete item is a head at one end with all its descendants on that side, and an incomplete
    one is an arc between the ends with all that lies under it:

        arc(i -> j) = score + max_k right(i, k) + left(k + 1, j), and likewise arc(i <- j)
        right(i, j) = max_k arc(i -> k) + right(k, j)
        left(i, j)  = max_k left(i, k) + arc(k <- j)
    """
    count, size, _ = scores.shape
    # Charts are [width, position, sentence], by the span's start or its end, so that each maximum is over slices.
    charts = np.zeros((6, size, size, count), np.float32)
    right_by_start, right_by_end, left_by_start, left_by_end, right_arc_by_start, left_arc_by_end = charts
    # For each kind of item, by its start: the offset of its best k.
    splits = np.zeros((3, size, size, count), np.int32)
    for width in range(1, size):
        starts, ends = slice(size - width), slice(width, size)
        inner = right_by_start[:width, starts] + left_by_end[:width, ends][::-1]
        splits[0, width, starts] = inner.argmax(axis=0)
        best = inner.max(axis=0)
        right_arc_by_start[width, starts] = best + scores.diagonal(-width, 1, 2).T
        left_arc_by_end[width, ends] = best + scores.diagonal(width, 1, 2).T
        right = right_arc_by_start[1 : width + 1, starts] + right_by_end[:width, ends][::-1]
        splits[1, width, starts] = right.argmax(axis=0) + 1
        right_by_start[width, starts] = right_by_end[width, ends] = right.max(axis=0)
        left = left_by_start[:width, starts] + left_arc_by_end[1 : width + 1, ends][::-1]
        splits[2, width, starts] = left.argmax(axis=0)
        left_by_start[width, starts] = left_by_end[width, ends] = left.max(axis=0)
    trees = []
    for index, length in enumerate(lengths):
        sides = left_by_start[:length, 0, index] + right_by_end[:length, length - 1, index][::-1]
        root = int((sides + scores[index].diagonal()[:length]).argmax())
        trees.append(_backtrack(splits[..., index], root, length))
    return trees


def _backtrack(splits: NDArray[np.int32], root: int, length: int) -> Ids:
    heads = np.full(length, root, np.int64)
    # Complete items, as their head and their other end.
    stack = [(root, 0), (root, length - 1)]
    while stack:
        head, end = stack.pop()
        if head == end:
            continue
        start = min(head, end)
        child = start + splits.item(1 if head < end else 2, abs(end - head), start)
        heads[child] = head
        first, last = min(head, child), max(head, child)
        middle = first + splits.item(0, last - first, first)
        stack += [(child, end), (first, middle), (last, middle + 1)]
    return heads


def viterbi_iob(scores: Scores, is_start: NDArray[np.bool_]) -> Ids:
    """The best tags in which each I follows a B or an I of its type, and none is where `is_start`.

    `scores` is (n_words, 1 + 2 * n_types): O, then B and I of each type. The first word must be a start.
    """
    scores = scores.copy()
    scores[is_start, 2::2] = -np.inf
    tags = scores.argmax(axis=1)
    for start, stop in pairwise([*np.flatnonzero(is_start), len(scores)]):
        before, after = tags[start : stop - 1], tags[start + 1 : stop]
        # Where each word's best tag is allowed, that is the best sequence too.
        if np.any((after > 0) & (after % 2 == 0) & (before != after) & (before != after - 1)):
            tags[start:stop] = _viterbi(scores[start:stop])
    return tags


def _viterbi(scores: Scores) -> list[int]:
    totals = scores.astype(np.float64)
    for before, row in pairwise(totals):
        best = before.max()
        row[0] += best
        row[1::2] += best
        row[2::2] += np.maximum(before[1::2], before[2::2])
    tags = [int(totals[-1].argmax())]
    for row in totals[-2::-1]:
        tag = tags[-1]
        is_inside = tag > 0 and tag % 2 == 0
        tags.append(tag - int(row[tag - 1] >= row[tag]) if is_inside else int(row.argmax()))
    return tags[::-1]


def sentence_starts(logits: Scores, is_start: NDArray[np.bool_], longest: int) -> NDArray[np.bool_]:
    """Those of `is_start` and those with a positive logit. A sentence over `longest` is cut at its likeliest word."""
    is_start = is_start | (logits > 0)
    stack = list(pairwise([*np.flatnonzero(is_start), len(logits)]))
    while stack:
        start, stop = stack.pop()
        if stop - start > longest:
            # The margin keeps it from shaving off one word at a time.
            margin = max(1, longest // 8)
            cut = start + margin + int(logits[start + margin : stop - margin + 1].argmax())
            is_start[cut] = True
            stack += [(start, cut), (cut, stop)]
    return is_start
