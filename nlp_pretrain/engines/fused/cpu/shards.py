"""A shard's cone and distinct inputs.

Thinc lays a batch out as one matrix, with zero rows before, between and after the texts. Only the rows within a few
windows of a scored token bear on the loss, so each layer keeps just those. Each distinct input is embedded once.
"""

from dataclasses import dataclass

import numpy as np

from ....data.batch import Batch
from ....data.lexicon import Ids
from ....jit.compiling import kernel
from ..features import Features
from ..network import Cone, Shard
from ..recognise import Architecture
from .product import Array


@dataclass(frozen=True)
class Types:
    """Each slot's distinct values are numbered in turn, from `bounds[slot]` on."""

    words: Ids
    # For each slot and type, its value's number.
    values: Ids
    bounds: list[int]
    # For each of the tables' values, the four rows to sum.
    table_rows: Array


class Layout:
    """Where a batch's tokens stand in the padded matrix."""

    def __init__(self, batch: Batch, architecture: Architecture, features: Features) -> None:
        self._batch, self._architecture, self._features = batch, architecture, features
        tokens, lengths, padding = np.arange(len(batch)), batch.lengths, architecture.reach
        self._row_of_token = tokens + padding * np.repeat(np.arange(1, len(lengths) + 1), lengths)
        self._token_of_row = np.full(len(tokens) + padding * (len(lengths) + 1), -1)
        self._token_of_row[self._row_of_token] = tokens
        self._positional, self._keys = features.positional(batch), batch.inputs
        for values in self._positional.values():
            self._keys = self._keys * (int(values.max()) + 1) + values

    def shard(self, scored: Ids) -> Shard:
        cone = receptive_cone(self._row_of_token[scored], self._architecture.window, len(self._architecture.layers))
        type_of_row, examples = np.empty((2, len(cone.rows[0])), np.int64)
        slots = np.full(2 << len(examples).bit_length(), -1)
        examples = examples[: _find_types(cone.rows[0], self._token_of_row, self._keys, slots, type_of_row, examples)]
        words = self._batch.inputs[examples]
        table_rows = self._features.table_rows.take(words, axis=0)
        for slot, values in self._positional.items():
            table_rows[:, slot] = self._features.hashed(slot, values[examples])
        return Shard(cone, self._types(words, table_rows, slots), type_of_row)

    def _types(self, words: Ids, table_rows: Array, slots: Ids) -> Types:
        n_tables, n_slots = table_rows.shape[1], len(self._architecture.embeddings)
        values, bounds = np.empty((n_slots, len(words)), np.int64), np.zeros(n_slots + 1, np.int64)
        distinct = np.empty((n_tables * len(words), 4), np.uint32)
        _find_values(table_rows.view(np.int64), slots, values, bounds, distinct.view(np.int64))
        if n_slots > n_tables:
            values[-1], bounds[-1] = bounds[-2] + np.arange(len(words)), bounds[-2] + len(words)
        return Types(words, values, bounds.tolist(), distinct)


def receptive_cone(scored_rows: Ids, window: int, depth: int) -> Cone:
    span = int(scored_rows[-1] - scored_rows[0]) + 2 * window * depth + 1
    (rows, starts), counts = np.empty((2, depth + 1, span), np.int64), np.empty(depth + 1, np.int64)
    _list_rows(scored_rows, window, rows, starts, counts)
    sizes = list(enumerate(counts.tolist()))
    return Cone([rows[layer, :size] for layer, size in sizes], [starts[layer, :size] for layer, size in sizes[1:]])


@kernel
def _list_rows(scored_rows: Array, window: int, rows: Array, starts: Array, counts: Array) -> None:
    """From the top down: a layer reads the windows of the rows that it writes."""
    depth = len(counts) - 1
    counts[depth] = len(scored_rows)
    for i in range(len(scored_rows)):
        rows[depth, i] = scored_rows[i]
    for layer in range(depth, 0, -1):
        count, unlisted = 0, 0
        for i in range(counts[layer]):
            for row in range(max(unlisted, rows[layer, i] - window), rows[layer, i] + window + 1):
                rows[layer - 1, count] = row
                count += 1
            unlisted, starts[layer, i] = rows[layer, i] + window + 1, count - 2 * window - 1
        counts[layer - 1] = count


@kernel
def _find_types(
    rows: Array, token_of_row: Array, keys: Array, slots: Array, type_of_row: Array, examples: Array
) -> int:
    """`slots` is an empty hash table, whose size is a power of two. Returns the number of types."""
    count, last = 0, len(slots) - 1
    for i in range(len(rows)):
        token = type_of_row[i] = token_of_row[rows[i]]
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


@kernel
def _find_values(table_rows: Array, slots: Array, values: Array, bounds: Array, distinct: Array) -> None:
    """Four rows are compared as two long words."""
    count, last = 0, len(slots) - 1
    for table in range(table_rows.shape[1]):
        slots[:] = -1
        for i in range(len(table_rows)):
            first, second = table_rows[i, table, 0], table_rows[i, table, 1]
            slot = (first * 0x9E3779B1 >> 29) & last
            while slots[slot] >= 0 and (distinct[slots[slot], 0] != first or distinct[slots[slot], 1] != second):
                slot = (slot + 1) & last
            if slots[slot] < 0:
                slots[slot], distinct[count, 0], distinct[count, 1] = count, first, second
                count += 1
            values[table, i] = slots[slot]
        bounds[table + 1] = count
