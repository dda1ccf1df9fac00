"""A shard's cone and distinct inputs, in counted lists that are filled again for each batch.

Thinc lays a batch out as one matrix, with zero rows before, between and after the texts. Only the rows within a few
windows of a scored token bear on the loss, so each layer keeps just those. Each distinct input is embedded once.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ....data.batch import Batch
from ....data.lexicon import Ids
from ....jit.calls import listed
from ....jit.compiling import helper, kernel
from ..features import Features
from ..network import Cone, Shard
from ..recognise import Architecture
from .product import Array


class Layout(NamedTuple):
    """Where a batch's tokens stand in the padded matrix, and what they are."""

    row_of_token: Ids
    token_of_row: Ids
    words: Ids
    # Equal for tokens that are embedded alike.
    keys: Ids
    # For each token and table, the four rows to sum, as two long words.
    table_rows: Array


def lay_out(batch: Batch, architecture: Architecture, features: Features) -> Layout:
    tokens, lengths, padding = np.arange(len(batch)), batch.lengths, architecture.reach
    row_of_token = tokens + padding * np.repeat(np.arange(1, len(lengths) + 1), lengths)
    token_of_row = np.full(len(tokens) + padding * (len(lengths) + 1), -1)
    token_of_row[row_of_token] = tokens
    keys, table_rows = batch.inputs, np.asarray(features.table_rows).take(batch.inputs, axis=0)
    for slot, values in features.positional(batch).items():
        keys, table_rows[:, slot] = keys * (int(values.max()) + 1) + values, features.hashed(slot, values)
    return Layout(row_of_token, token_of_row, batch.inputs, keys, table_rows.view(np.int64))


def divide(scored: Ids, layout: Layout, reach: int, n_shards: int) -> list[Ids]:
    """Into runs of about equal work. A token costs less where its cone overlaps that of the one before."""
    rows = layout.row_of_token[scored]
    work = np.cumsum(np.minimum(rows[1:] - rows[:-1], reach + 1) + 1)
    cuts = [int(work.searchsorted(work[-1] * number // n_shards)) + 1 for number in range(1, n_shards)]
    return [scored[start:stop] for start, stop in pairwise([0, *cuts, len(scored)]) if start < stop]


class Types(NamedTuple):
    # Counted: each type's word, and for each slot the numbers of its distinct values, from 0 up.
    words: Ids
    numbers: Ids
    # For each slot and type, its value's number.
    values: Ids
    # For each table and value, the four rows to sum.
    table_rows: Array


class Lists:
    """With room for a cone that spans so many rows, of which so many are scored."""

    def __init__(self, architecture: Architecture, n_rows: int, n_scored: int) -> None:
        self.n_rows, self.n_scored, self._window = n_rows, n_scored, architecture.window
        n_slots, depth = len(architecture.embeddings), len(architecture.layers)
        self._rows, self._starts = np.zeros((2, depth + 1, 1 + n_rows), np.int64)
        self._examples, type_of_row = np.zeros((2, n_rows), np.int64)
        self._hash_table = np.zeros(4 * n_rows, np.int64)
        types = Types(
            np.zeros(1 + n_rows, np.int64),
            np.tile(np.arange(-1, n_rows), (n_slots, 1)),
            np.tile(np.arange(n_rows), (n_slots, 1)),
            np.zeros((len(architecture.tables), n_rows, 4), np.uint32),
        )
        cone = Cone([*self._rows[:-1], self._rows[-1, : 1 + n_scored]], list(self._starts[1:]))
        self.shard = Shard(cone, types, type_of_row)

    def fill(self, layout: Layout, scored: Ids) -> None:
        cone, found = (self._window, self._rows, self._starts), (self.shard.types, self.shard.type_of_row)
        _fill(layout, scored, *cone, self._hash_table, self._examples, *found)


@kernel
def _fill(
    layout: Layout,
    scored: Array,
    window: int,
    rows: Array,
    starts: Array,
    hash_table: Array,
    examples: Array,
    types: Types,
    type_of_row: Array,
) -> None:
    rows[-1, 0] = len(scored)
    for i in range(len(scored)):
        rows[-1, 1 + i] = layout.row_of_token[scored[i]]
    for layer in range(len(rows) - 1, 0, -1):
        _list_windows(listed(rows[layer]), window, rows[layer - 1], starts[layer])
    size = 2
    while size < 2 * rows[0, 0]:
        size *= 2
    count = types.words[0] = _find_types(layout, listed(rows[0]), hash_table[:size], type_of_row, examples)
    for i in range(count):
        types.words[1 + i] = layout.words[examples[i]]
    # Static vectors, which are the last slot, have a value for each type.
    types.numbers[-1, 0] = count
    for table in range(len(types.table_rows)):
        types.numbers[table, 0] = _find_values(layout, table, examples[:count], hash_table[:size], types)


@helper
def _list_windows(written: Array, window: int, read: Array, starts: Array) -> None:
    """A layer reads the windows of the rows that it writes."""
    count, unlisted = 0, 0
    for i in range(len(written)):
        for row in range(max(unlisted, written[i] - window), written[i] + window + 1):
            count += 1
            read[count] = row
        unlisted, starts[i] = written[i] + window + 1, count - 2 * window - 1
    read[0] = count


@helper
def _find_types(layout: Layout, rows: Array, slots: Array, type_of_row: Array, examples: Array) -> int:
    """`slots` is room for a hash table, whose size is a power of two. Returns the number of types."""
    count, last, keys = 0, len(slots) - 1, layout.keys
    slots[:] = -1
    for i in range(len(rows)):
        token = type_of_row[i] = layout.token_of_row[rows[i]]
        if token < 0:
            continue
        slot = (keys[token] * 0x9E3779B1 >> 12) & last
        while slots[slot] >= 0 and keys[examples[slots[slot]]] != keys[token]:
            slot = (slot + 1) & last
        if slots[slot] < 0:
            slots[slot], examples[count] = count, token
            count += 1
        type_of_row[i] = slots[slot]
    return count


@helper
def _find_values(layout: Layout, table: int, examples: Array, slots: Array, types: Types) -> int:
    count, last, distinct = 0, len(slots) - 1, types.table_rows[table].view(np.int64)
    slots[:] = -1
    for i in range(len(examples)):
        first, second = layout.table_rows[examples[i], table, 0], layout.table_rows[examples[i], table, 1]
        slot = (first * 0x9E3779B1 >> 29) & last
        while slots[slot] >= 0 and (distinct[slots[slot], 0] != first or distinct[slots[slot], 1] != second):
            slot = (slot + 1) & last
        if slots[slot] < 0:
            slots[slot], distinct[count, 0], distinct[count, 1] = count, first, second
            count += 1
        types.values[table, i] = slots[slot]
    return count
