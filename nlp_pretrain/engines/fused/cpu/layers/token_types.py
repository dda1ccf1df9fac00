"""Finds the types of a shard's tokens, and the distinct values of each slot. `hash_embed` defines those terms."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .....jit.arrays import Ints
from .....jit.calls import ArrayRef, deref, recorded
from .....jit.compiling import inlined
from .....jit.memory import prefetch


class TokenFeatures(NamedTuple):
    # For each token of a batch: its word, and a key that is equal for tokens of one type.
    words: ArrayRef
    keys: ArrayRef
    # (entries, tables, 2): the four table rows to sum, viewed as two int64. And each token's entry.
    table_rows: ArrayRef
    entries: ArrayRef


class Types(NamedTuple):
    """A shard's types, and each slot's distinct values."""

    # For each row that the first layer reads, its type, or -1 for padding.
    type_of_row: Ints
    # Length-prefixed: each type's word.
    words: Ints
    # For each slot, the length-prefixed list 0, 1, 2, ... of its distinct values.
    values: Ints
    # (slots, types)
    value_of_type: Ints
    # (tables, values, 4): the rows to sum.
    table_rows: NDArray[np.uint32]
    # Working space: a token of each type and then its entry in the features, and a hash table.
    examples: Ints
    buckets: Ints


def new_types(max_rows: int, *, n_slots: int, n_tables: int) -> Types:
    return Types(
        type_of_row=np.zeros(max_rows, np.int64),
        words=np.zeros(1 + max_rows, np.int64),
        values=np.tile(np.arange(-1, max_rows), (n_slots, 1)),
        value_of_type=np.tile(np.arange(max_rows), (n_slots, 1)),
        table_rows=np.zeros((n_tables, max_rows, 4), np.uint32),
        examples=np.zeros(max_rows, np.int64),
        buckets=np.zeros(4 * max_rows, np.int64),
    )


@recorded
def find_types_and_values(features: TokenFeatures, rows: Ints, tokens: Ints, types: Types) -> None:
    """Fill `types` for the tokens of a shard's `rows`. Types and values are numbered by their first occurrence."""
    n_buckets = 2
    while n_buckets < 2 * rows[0]:
        n_buckets *= 2
    buckets = types.buckets[:n_buckets]
    n_types = _find_types(deref(features.keys), tokens[: rows[0]], buckets, types.type_of_row, types.examples)
    types.words[0] = n_types
    table_rows = deref(features.table_rows)
    for i in range(n_types):
        types.words[1 + i] = deref(features.words)[types.examples[i]]
        types.examples[i] = deref(features.entries)[types.examples[i]]
        prefetch(table_rows[types.examples[i]])
    # Static vectors, if there are any, are the last slot, and have a value for each type.
    types.values[-1, 0] = n_types
    for table in range(len(types.table_rows)):
        types.values[table, 0] = _find_values(table_rows, table, types.examples[:n_types], buckets, types)


@inlined
def _find_types(keys: Ints, tokens: Ints, buckets: Ints, type_of_row: Ints, examples: Ints) -> int:
    """Returns the number of types. `buckets` is a hash table with linear probing, whose size is a power of two."""
    count = 0
    mask = len(buckets) - 1
    buckets[:] = -1
    for i in range(len(tokens)):
        token = tokens[i]
        if token < 0:
            type_of_row[i] = -1
            continue
        bucket = (keys[token] * 0x9E3779B1 >> 12) & mask
        while buckets[bucket] >= 0 and keys[examples[buckets[bucket]]] != keys[token]:
            bucket = (bucket + 1) & mask
        if buckets[bucket] < 0:
            buckets[bucket] = count
            examples[count] = token
            count += 1
        type_of_row[i] = buckets[bucket]
    return count


@inlined
def _find_values(table_rows: Ints, table: int, examples: Ints, buckets: Ints, types: Types) -> int:
    """Returns the number of distinct sets of rows that the types have in one table."""
    count = 0
    mask = len(buckets) - 1
    distinct = types.table_rows[table].view(np.int64)
    buckets[:] = -1
    for i in range(len(examples)):
        low = table_rows[examples[i], table, 0]
        high = table_rows[examples[i], table, 1]
        bucket = (low * 0x9E3779B1 >> 29) & mask
        while buckets[bucket] >= 0 and (distinct[buckets[bucket], 0] != low or distinct[buckets[bucket], 1] != high):
            bucket = (bucket + 1) & mask
        if buckets[bucket] < 0:
            buckets[bucket] = count
            distinct[count, 0] = low
            distinct[count, 1] = high
            count += 1
        types.value_of_type[table, i] = buckets[bucket]
    return count
