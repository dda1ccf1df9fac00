"""Dividing a batch into shards, one for each thread, and finding the rows that each shard must compute.

Thinc lays a batch out as one *padded matrix*, with rows of zeros before, between and after the texts. Only the rows in
the receptive field of a scored token affect the loss, so each layer computes just those.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....data.batch import Batch
from ....jit.arrays import Floats, Ints, aligned_zeros
from ....jit.calls import Call, list_items
from ....jit.compiling import inlined, kernel
from ..buffers import Buffers
from ..dropout import Dropout, no_dropout
from ..network import ReceptiveField
from .rows import backprop_gather_rows, gather_rows, zero_rows


class BatchLayout(NamedTuple):
    """Where a batch's tokens are in the padded matrix. A row of padding has the token -1."""

    row_of_token: Ints
    token_of_row: Ints


def lay_out(batch: Batch, padding: int, gap: int) -> BatchLayout:
    """With `padding` rows at either end, and `gap` rows between two texts."""
    tokens = np.arange(len(batch))
    n_texts = len(batch.lengths)
    row_of_token = tokens + padding + gap * np.repeat(np.arange(n_texts), batch.lengths)
    token_of_row = np.full(len(tokens) + 2 * padding + gap * (n_texts - 1), -1)
    token_of_row[row_of_token] = tokens
    return BatchLayout(row_of_token, token_of_row)


def split_evenly(scored: Ints, layout: BatchLayout, receptive_field: int, n_shards: int) -> list[Ints]:
    """Split the scored tokens into at most `n_shards` runs of about equal work.

    A token costs less where its receptive field overlaps that of the one before.
    """
    rows = layout.row_of_token[scored]
    work = np.cumsum(np.minimum(rows[1:] - rows[:-1], receptive_field + 1) + 1)
    cuts = [int(work.searchsorted(work[-1] * index // n_shards)) + 1 for index in range(1, n_shards)]
    return [scored[start:stop] for start, stop in pairwise([0, *cuts, len(scored)]) if start < stop]


class Shard:
    """What ops record their calls against: one thread's buffers, and its lists of rows, which each batch refills.

    Arrays have room for `max_rows` rows, or `max_scored` after the last layer. The lists in `field.rows` are
    length-prefixed, and say how many are in use.
    """

    def __init__(
        self, index: int, receptive_fields: Sequence[int], dropout: Dropout, *, max_rows: int, max_scored: int
    ) -> None:
        self.index = index
        self.dropout = dropout
        self.max_rows = max_rows
        self.max_scored = max_scored
        self.buffers = Buffers(aligned_zeros)
        self._receptive_fields = np.array(receptive_fields, np.int64)
        self._rows, self._starts = np.zeros((2, len(receptive_fields) + 1, 1 + max_rows), np.int64)
        self.field = ReceptiveField(
            rows=[*self._rows[:-1], self._rows[-1, : 1 + max_scored]], starts=list(self._starts[1:])
        )
        # For each row that the first layer reads, its token, or -1 for padding.
        self.tokens = np.zeros(max_rows, np.int64)
        # The rows of the batch's first and last tokens.
        self.ends = np.zeros(2, np.int64)
        self.row_indices = np.arange(max_scored)
        self._calls: list[Call] = []

    def fill(self, layout: BatchLayout, scored: Ints) -> None:
        """List the rows in the receptive field of these tokens."""
        row_of_token, token_of_row = layout
        self.ends[:] = row_of_token[0], row_of_token[-1]
        _list_rows(row_of_token, token_of_row, scored, self._receptive_fields, self._rows, self._starts, self.tokens)

    def record(self, call: Call) -> None:
        self._calls.append(call)

    def take_calls(self) -> list[Call]:
        """Those recorded since the last time."""
        calls = self._calls
        self._calls = []
        return calls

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


@kernel
def _list_rows(
    row_of_token: Ints, token_of_row: Ints, scored: Ints, receptive_fields: Ints, rows: Ints, starts: Ints, tokens: Ints
) -> None:
    rows[-1, 0] = len(scored)
    for i in range(len(scored)):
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
