"""`MultiHashEmbed`: several embeddings of each token, concatenated and mixed by a maxout block.

Each embedding (a hash table's, or the projected static vector) has a *slot* in the concatenation. Two kinds of repeated
work are saved. Tokens with equal features are one *type*, which is mixed once. And the block's product is a sum of one
product for each slot, which is computed once for each of the slot's distinct values: a batch has far fewer shapes or
prefixes than words.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .....data.batch import Batch
from .....jit.arrays import MAX_LANES, Floats, Ints, aligned_zeros, round_up
from .....jit.calls import ArrayRef, Call, Slot, deref, recorded
from .....jit.memory import fill_zeros, load, load_masked, prefetch, store, store_masked
from .....jit.simd import floats, where
from .....jit.target import LANES
from ...dropout import RowDropout, no_dropout
from ...features import Features
from ...specs import HashEmbed
from ..gemm.microkernel import PANEL
from ..packer import Packed, Packer
from ..rows import add_row, backprop_gather_rows, copy_row, gather_rows, multiply_rows, zero_rows
from ..shards import Shard
from .base import Context
from .layer_norm import MaxoutState, backprop_layer_norm, layer_norm
from .linear import PackedLinear
from .maxout import allocate_outputs, pack_matrix, pack_vectors
from .pieces import count_pieces, max_over_pieces, piece_column
from .token_types import TokenFeatures, Types, find_types_and_values, new_types

# With more shards than this, a table's gradient would be the longest task of its phase, so it is divided.
_SHARDS_PER_TABLE_TASK = 6
# In values.
_PREFETCH_DISTANCE = 2


class _MixArguments(NamedTuple):
    """Those that the forward and the backward kernel share."""

    # (slots, types)
    value_of_type: Ints
    vectors: Floats
    n_units: int
    # At a rate of zero, since dropout comes after types are gathered into rows. Its list gives the number of types.
    dropout: RowDropout
    state: MaxoutState
    # (2, pieces * width)
    scratch: Floats


class _ShardInputs(NamedTuple):
    types: Types
    # (slots, values, width): the embeddings. The backward pass leaves their gradient here.
    embedded: Floats


class HashEmbedOp:
    def __init__(self, spec: HashEmbed, context: Context) -> None:
        packer = context.packer
        self._spec = spec
        self._parameters = packer.parameters
        self._features = Features(spec, context.data.corpus.lexicon, context.data.vectors)
        self.packed = self._pack_mix(packer)
        self._projection = None
        if spec.static_vectors is not None:
            self._projection = PackedLinear.whole(packer, spec.static_vectors)
            self.packed += self._projection.packed
            vectors, rows = spec.word_vectors(context.data).table_and_rows
            self._word_vectors, self._vector_rows = Slot.of(vectors, np.float32), Slot.of(rows, np.int64)
        self._words, self._keys, self._entries = Slot(np.int64), Slot(np.int64), Slot(np.int64)
        self._table_rows = Slot.of(self._features.table_rows.view(np.int64), np.int64)
        # By shard index.
        self._inputs: dict[int, _ShardInputs] = {}

    def prepare_batch(self, batch: Batch) -> None:
        keys = entries = batch.inputs
        if positional := self._features.positional(batch):
            entries = np.arange(len(batch))
            table_rows = np.asarray(self._features.table_rows).take(batch.inputs, axis=0)
            for slot, values in positional.items():
                keys = keys * (int(values.max()) + 1) + values
                table_rows[:, slot] = self._features.hashed(slot, values)
            self._table_rows.set(table_rows.view(np.int64))
        self._words.set(batch.inputs)
        self._keys.set(keys)
        self._entries.set(entries)

    def forward(self, shard: Shard) -> tuple[Floats, Callable[[Floats], None]]:
        spec = self._spec
        n_slots = len(spec.embeddings)
        types = new_types(shard.max_rows, n_slots=n_slots, n_tables=len(spec.tables))
        features = TokenFeatures(self._words.ref, self._keys.ref, self._table_rows.ref, self._entries.ref)
        shard.record(find_types_and_values(features, shard.field.rows[0], shard.tokens, types))
        masks = shard.dropout.embedding_masks
        embedded = shard.buffers.get("embedded", (n_slots, shard.max_rows, round_up(spec.width, PANEL)))
        for slot, table in enumerate(spec.tables):
            weights = self._parameters.find(table, "E").view(self._parameters.values)
            shard.record(_embed(weights, types.values[slot], types.table_rows[slot], masks[slot], embedded[slot]))
        backprop_projection = self._project(shard, types, masks[-1], embedded[-1])
        self._inputs[shard.index] = _ShardInputs(types, embedded)

        by_type, backprop_mix = self._record_mix(shard, types, embedded)
        dropout = shard.dropout.for_rows(spec.mix.dropout, shard.field.rows[0])
        outputs = shard.buffers.get("embed outputs", by_type.shape)
        shard.record(gather_rows(by_type, types.type_of_row, dropout, outputs))

        def backprop(d_outputs: Floats) -> None:
            # Each gradient overwrites the array that it is the gradient of.
            shard.record(zero_rows(by_type, types.words))
            shard.record(backprop_gather_rows(d_outputs, types.type_of_row, dropout, by_type))
            backprop_mix()
            backprop_projection()

        return outputs, backprop

    def gradient_tasks(self, shards: list[Shard]) -> Iterator[list[Call]]:
        """Each takes some columns of one table, and the shards in order."""
        width = self._spec.width
        step = round_up(math.ceil(width * _SHARDS_PER_TABLE_TASK / len(shards)), MAX_LANES)
        for (slot, table), start in product(enumerate(self._spec.tables), range(0, width, step)):
            d_table = self._parameters.find(table, "E").view(self._parameters.gradients)
            calls = []
            for shard in shards:
                types, d_embedded = self._inputs[shard.index]
                mask = shard.dropout.embedding_masks[slot]
                columns = start, min(start + step, width)
                calls.append(
                    _backprop_embed(
                        d_table, columns, types.values[slot], types.table_rows[slot], mask, d_embedded[slot]
                    )
                )
            yield calls

    def _pack_mix(self, packer: Packer) -> list[Packed]:
        spec = self._spec
        self._slot_linears = [
            PackedLinear(packer, pack_matrix(packer, spec.mix, spec.width, range(slot, slot + 1)))
            for slot in range(len(spec.embeddings))
        ]
        self._vectors = pack_vectors(packer, spec.mix)
        return [*(linear.matrix for linear in self._slot_linears), self._vectors]

    def _record_mix(self, shard: Shard, types: Types, embedded: Floats) -> tuple[Floats, Callable[[], None]]:
        """Each type's output. The backward pass finds its gradient there, and leaves the embeddings' in `embedded`."""
        spec = self._spec
        n_columns = self._slot_linears[0].matrix.shape[2]
        products = shard.buffers.get("slot products", (len(embedded), shard.max_rows, n_columns))
        backprop_linears = [
            linear.forward(shard, embedded[slot], types.values[slot], products[slot])
            for slot, linear in enumerate(self._slot_linears)
        ]
        by_type, state = allocate_outputs(shard, spec.mix, shard.max_rows)
        arguments = _MixArguments(
            value_of_type=types.value_of_type,
            vectors=self._vectors.values,
            n_units=spec.width,
            dropout=no_dropout(types.words),
            state=state,
            scratch=shard.buffers.get("mix scratch", (2, n_columns)),
        )
        shard.record(_mix(products, arguments, by_type))

        def backprop() -> None:
            n_values = aligned_zeros(len(embedded), np.int64)
            shard.record(_backprop_mix(by_type, arguments, n_values, self._vectors.gradients[shard.index], products))
            for slot, backprop_linear in enumerate(backprop_linears):
                shard.record(zero_rows(embedded[slot], types.values[slot]))
                backprop_linear(embedded[slot])

        return by_type, backprop

    def _project(self, shard: Shard, types: Types, mask: Floats, out: Floats) -> Callable[[], None]:
        """Record the static vectors' slot, if any. Returns the backward pass."""
        if self._projection is None:
            return lambda: None
        rows = types.values[-1]
        vector_width = self._projection.matrix.layout.values.shape[1]
        vectors = shard.buffers.get("static vectors", (shard.max_rows, round_up(vector_width, PANEL)))
        shard.record(_look_up_vectors(self._word_vectors.ref, self._vector_rows.ref, types.words, vectors))
        backprop_linear = self._projection.forward(shard, vectors, rows, out)
        shard.record(multiply_rows(out, rows, mask))

        def backprop() -> None:
            shard.record(multiply_rows(out, rows, mask))
            # The vectors are not trained, so they need no gradient.
            backprop_linear(vectors[:0])

        return backprop


@recorded
def _look_up_vectors(table: ArrayRef, row_of_word: ArrayRef, words: Ints, out: Floats) -> None:
    """out[i] = table[row_of_word[words[i]]], or zeros where that row is -1."""
    for i in range(words[0]):
        row = deref(row_of_word)[words[1 + i]]
        for j in range(0, out.shape[1], LANES):
            store(out, (i, j), load_masked(deref(table), (row, j)) if row >= 0 else floats(0))


@recorded
def _embed(table: Floats, values: Ints, table_rows: NDArray[np.uint32], mask: Floats, out: Floats) -> None:
    """out[i] = mask * table[table_rows[i]].sum(axis=0)"""
    for i in range(values[0]):
        for k in range(4):
            prefetch(table[table_rows[min(i + _PREFETCH_DISTANCE, values[0] - 1), k]])
        for j in range(0, out.shape[1], LANES):
            total = load_masked(table, (table_rows[i, 0], j)) + load_masked(table, (table_rows[i, 1], j))
            total += load_masked(table, (table_rows[i, 2], j)) + load_masked(table, (table_rows[i, 3], j))
            store(out, (i, j), total * load_masked(mask, (j,)))


@recorded
def _backprop_embed(
    d_table: Floats, columns: tuple[int, int], values: Ints, table_rows: NDArray[np.uint32], mask: Floats, d_out: Floats
) -> None:
    """Adds to a range of `d_table`'s columns."""
    start, stop = columns
    for i in range(values[0]):
        for k in range(4):
            prefetch(d_table[table_rows[min(i + _PREFETCH_DISTANCE, values[0] - 1), k], start:stop])
        for j in range(start, stop, LANES):
            gradient = load(d_out, (i, j)) * load_masked(mask, (j,))
            for k in range(4):
                index = table_rows[i, k], j
                store_masked(d_table, index, load_masked(d_table, index) + gradient)


@recorded
def _mix(products: Floats, arguments: _MixArguments, out: Floats) -> None:
    """For each type: sum its values' `products`, of shape (slots, values, columns), then maxout and layer norm."""
    value_of_type, vectors, n_units, dropout, state, sums = arguments
    n_pieces = count_pieces(vectors)
    for i in range(dropout.rows[0]):
        copy_row(products[0, value_of_type[0, i]], sums[0])
        for slot in range(1, len(value_of_type)):
            add_row(products[slot, value_of_type[slot, i]], sums[0])
        for unit in range(0, vectors.shape[1], PANEL):
            max_over_pieces(sums, 0, piece_column(unit, 0, n_pieces), unit, vectors, state.normalized, state.winners, i)
        layer_norm(i, vectors, n_units, dropout, state, out)


@recorded
def _backprop_mix(
    d_out: Floats, arguments: _MixArguments, n_values: Ints, d_vectors: Floats, d_products: Floats
) -> None:
    """Sets `d_vectors` and `d_products`. `n_values` is working space, for each slot."""
    value_of_type, vectors, n_units, dropout, state, scratch = arguments
    d_max = scratch[1]
    n_pieces = count_pieces(vectors)
    fill_zeros(d_vectors)
    fill_zeros(n_values)
    for i in range(dropout.rows[0]):
        backprop_layer_norm(i, d_out, 1.0, vectors, n_units, dropout, state, d_vectors, d_max)
        for piece in range(n_pieces):
            for j in range(0, vectors.shape[1], LANES):
                gradient = where(load(state.winners, (i, j)) == piece, load(d_max, (j,)), 0)
                store(d_vectors, (piece, j), load(d_vectors, (piece, j)) + gradient)
                store(scratch, (0, piece_column(j, piece, n_pieces)), gradient)
        for slot in range(len(value_of_type)):
            value = value_of_type[slot, i]
            # Values are numbered by their first occurrence, so none needs zeroing.
            if value == n_values[slot]:
                n_values[slot] += 1
                copy_row(scratch[0], d_products[slot, value])
            else:
                add_row(scratch[0], d_products[slot, value])
