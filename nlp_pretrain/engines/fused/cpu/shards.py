"""Dividing a batch into shards, one for each thread, and finding the rows that each shard must compute.

Thinc lays a batch out as one *padded matrix*, with rows of zeros before, between and after the texts. Only the rows in
the receptive field of a scored token affect the loss, so each layer computes just those.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....jit.arrays import Floats, Ints, aligned_zeros
from ....jit.calls import ArrayRef, Call, Slot, deref, list_items, recorded
from ....jit.compiling import inlined, kernel
from ..buffers import Buffers
from ..dropout import Dropout, no_dropout
from ..network import ReceptiveField
from .rows import backprop_gather_rows, gather_rows, zero_rows


class _LayoutRefs(NamedTuple):
    row_of_token: ArrayRef
    token_of_row: ArrayRef
    scored: ArrayRef
    bounds: ArrayRef


class BatchLayout:
    """Where the current batch's tokens are in the padded matrix, and which of them each shard scores.

    A row of padding has the token -1. Shard i scores `scored[bounds[i] : bounds[i + 1]]`, in rising order.
    """

    def __init__(self, *, padding: int, gap: int) -> None:
        """With `padding` rows at either end, and `gap` rows between two texts."""
        self._padding = padding
        self._gap = gap
        self._row_of_token = Slot(np.int64)
        self._token_of_row = Slot(np.int64)
        self._scored = Slot(np.int64)
        self._bounds = Slot(np.int64)
        self.refs = _LayoutRefs(self._row_of_token.ref, self._token_of_row.ref, self._scored.ref, self._bounds.ref)

    def lay_out(self, lengths: Ints, n_tokens: int) -> None:
        self._row_of_token.set(np.empty(n_tokens, np.int64))
        self._token_of_row.set(np.empty(n_tokens + 2 * self._padding + self._gap * (len(lengths) - 1), np.int64))
        _lay_out(lengths, self._padding, self._gap, self._row_of_token.array, self._token_of_row.array)

    def divide(self, scored: Ints, bounds: Ints) -> None:
        self._scored.set(scored)
        self._bounds.set(bounds)

    def divide_evenly(self, scored: Ints, n_shards: int) -> list[tuple[int, int]]:
        """Into at most `n_shards` runs of about equal work. Returns each one's most rows, and its tokens."""
        self._scored.set(scored)
        bounds, n_rows = np.zeros((2, n_shards + 1), np.int64)
        count = _split_evenly(self._scored.array, self._row_of_token.array, self._padding, bounds, n_rows)
        self._bounds.set(bounds[: count + 1])
        return list(zip(n_rows[:count].tolist(), np.diff(self._bounds.array).tolist(), strict=True))


@kernel
def _lay_out(lengths: Ints, padding: int, gap: int, row_of_token: Ints, token_of_row: Ints) -> None:
    token_of_row[:] = -1
    token = 0
    for text in range(len(lengths)):
        for _ in range(lengths[text]):
            row_of_token[token] = token + padding + gap * text
            token_of_row[row_of_token[token]] = token
            token += 1


@kernel
def _split_evenly(scored: Ints, row_of_token: Ints, receptive_field: int, bounds: Ints, n_rows: Ints) -> int:
    """Fill `bounds` and `n_rows`, and return the number of shards."""
    total = 0
    for i in range(1, len(scored)):
        total += _work(scored, row_of_token, i, receptive_field)
    count = done = 0
    for i in range(1, len(scored) + 1):
        if i < len(scored):
            done += _work(scored, row_of_token, i, receptive_field)
        if i == len(scored) or (done * (len(bounds) - 1) > total * (count + 1)):
            n_rows[count] = row_of_token[scored[i - 1]] - row_of_token[scored[bounds[count]]] + 2 * receptive_field + 1
            count += 1
            bounds[count] = i
    return count


@inlined
def _work(scored: Ints, row_of_token: Ints, i: int, receptive_field: int) -> int:
    """A token costs less where its receptive field overlaps that of the one before."""
    distance: int = row_of_token[scored[i]] - row_of_token[scored[i - 1]]
    return min(distance, receptive_field + 1) + 1


class Recorder:
    """What kernel calls are recorded against: one thread's index and buffers."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.buffers = Buffers(aligned_zeros)
        self._calls: list[Call] = []

    def record(self, call: Call) -> None:
        self._calls.append(call)

    def take_calls(self) -> list[Call]:
        """Those recorded since the last time."""
        calls = self._calls
        self._calls = []
        return calls


class Shard(Recorder):
    """A recorder with lists of rows, which each batch refills.

    Arrays have room for `max_rows` rows, or `max_scored` after the last layer. The lists in `field.rows` are
    length-prefixed, and say how many are in use. The first recorded call fills them.
    """

    def __init__(
        self,
        index: int,
        layout: BatchLayout,
        receptive_fields: Sequence[int],
        dropout: Dropout,
        *,
        max_rows: int,
        max_scored: int,
    ) -> None:
        super().__init__(index)
        self.dropout = dropout
        self.max_rows = max_rows
        self.max_scored = max_scored
        rows, starts = np.zeros((2, len(receptive_fields) + 1, 1 + max_rows), np.int64)
        self.field = ReceptiveField(rows=[*rows[:-1], rows[-1, : 1 + max_scored]], starts=list(starts[1:]))
        # For each row that the first layer reads, its token, or -1 for padding.
        self.tokens = np.zeros(max_rows, np.int64)
        # The rows of the batch's first and last tokens.
        self.ends = np.zeros(2, np.int64)
        self.row_indices = np.arange(max_scored)
        # For each scored row, its token.
        self.scored = np.zeros(max_scored, np.int64)
        lists = _RowLists(rows, starts, self.tokens, self.scored, self.ends)
        self.record(_list_rows(layout.refs, index, np.array(receptive_fields, np.int64), lists))

    def fork(self, states: Floats, count: int) -> tuple[list[Floats], Callable[[list[Floats]], Floats]]:
        rows = self.field.rows[-1]
        identity = self.row_indices
        copies = [self.buffers.get(("fork", index), states.shape) for index in range(count)]
        for copy in copies:
            self.record(gather_rows(states, identity, no_dropout(rows), copy))

        def backprop(d_copies: list[Floats]) -> Floats:
            self.record(zero_rows(states, rows))
            for d_copy in d_copies:
                self.record(backprop_gather_rows(d_copy, identity, no_dropout(rows), states))
            return states

        return copies, backprop


class _RowLists(NamedTuple):
    rows: Ints
    starts: Ints
    tokens: Ints
    scored: Ints
    ends: Ints


@recorded
def _list_rows(layout: _LayoutRefs, shard: int, receptive_fields: Ints, lists: _RowLists) -> None:
    """List the rows in the receptive field of the shard's scored tokens."""
    rows, starts, tokens, own_scored, ends = lists
    row_of_token = deref(layout.row_of_token)
    token_of_row = deref(layout.token_of_row)
    bounds = deref(layout.bounds)
    scored = deref(layout.scored)[bounds[shard] : bounds[shard + 1]]
    ends[0] = row_of_token[0]
    ends[1] = row_of_token[-1]
    rows[-1, 0] = len(scored)
    for i in range(len(scored)):
        own_scored[i] = scored[i]
        rows[-1, 1 + i] = row_of_token[scored[i]]
    for layer in range(len(rows) - 1, 0, -1):
        _list_windows(list_items(rows[layer]), receptive_fields[layer - 1], rows[layer - 1], starts[layer])
    for i in range(rows[0, 0]):
        tokens[i] = token_of_row[rows[0, 1 + i]]


@inlined
def _list_windows(output_rows: Ints, radius: int, input_rows: Ints, starts: Ints) -> None:
    """List the union of the output rows' windows in `input_rows`, and where in that list each window starts."""
    count = 0
    first_unlisted = 0
    for i in range(len(output_rows)):
        for row in range(max(first_unlisted, output_rows[i] - radius), output_rows[i] + radius + 1):
            count += 1
            input_rows[count] = row
        first_unlisted = output_rows[i] + radius + 1
        starts[i] = count - 2 * radius - 1
    input_rows[0] = count
