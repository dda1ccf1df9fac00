"""`CharacterEmbed`: a word's bytes' embeddings, before those that `HashEmbedOp` makes.

The pieces differ in width, so each type's are concatenated, and mixed by one gemm.
"""

from collections.abc import Callable, Iterator

import numpy as np

from .....jit.arrays import Floats, Ints, round_up
from .....jit.calls import ArrayRef, Call, Slot, deref, recorded
from .....jit.compiling import inlined
from ...dropout import no_dropout
from ...specs import CharacterEmbed
from ..gemm.microkernel import PANEL
from ..packer import Packed, Packer
from ..rows import zero_rows
from ..shards import Shard
from .base import Context
from .hash_embed import HashEmbedOp
from .maxout import PackedMaxout
from .token_types import Types


class CharacterEmbedOp(HashEmbedOp):
    def __init__(self, spec: CharacterEmbed, context: Context) -> None:
        super().__init__(spec, context)
        self._rows_of_word = Slot.of(spec.character_rows(context.data.corpus.lexicon), np.int32)
        tensor = self._parameters.find(spec.characters, "E")
        flat = self._parameters.values, self._parameters.gradients
        self._table, self._d_table = (each[tensor.span].reshape(-1, tensor.shape[-1]) for each in flat)
        # By shard index: each type's concatenation, or that one's gradient.
        self._joined: dict[int, Floats] = {}

    def gradient_tasks(self, shards: list[Shard]) -> Iterator[list[Call]]:
        yield from super().gradient_tasks(shards)
        yield [
            _backprop_characters(
                self._d_table, self._inputs[shard.index].types.words, self._rows_of_word.ref, self._joined[shard.index]
            )
            for shard in shards
        ]

    def _pack_mix(self, packer: Packer) -> list[Packed]:
        self._mix = PackedMaxout(packer, self._spec.mix)
        return list(self._mix.packed)

    def _record_mix(self, shard: Shard, types: Types, embedded: Floats) -> tuple[Floats, Callable[[], None]]:
        width = self._spec.width
        joined = shard.buffers.get(
            "concatenated", (shard.max_rows, round_up(self._spec.mix.maxout.get_dim("nI"), PANEL))
        )
        self._joined[shard.index] = joined
        offset = self._rows_of_word.array.shape[1] * self._table.shape[1]
        shard.record(_embed_characters(self._table, types.words, self._rows_of_word.ref, joined))
        shard.record(_concatenate(embedded, types.words, types.value_of_type, offset, width, joined))
        starts = np.arange(shard.max_rows)
        by_type, backprop_mix = self._mix.forward_with(no_dropout(types.words), shard, joined, starts)

        def backprop() -> None:
            backprop_mix(by_type)
            for slot in range(len(embedded)):
                shard.record(zero_rows(embedded[slot], types.values[slot]))
            shard.record(_backprop_concatenate(joined, types.words, types.value_of_type, offset, width, embedded))

        return by_type, backprop


@recorded
def _embed_characters(table: Floats, words: Ints, rows_of_word: ArrayRef, out: Floats) -> None:
    """out[i] starts with table[rows_of_word[words[i]]], side by side."""
    width = table.shape[1]
    table_rows = deref(rows_of_word)
    for i in range(words[0]):
        for position in range(table_rows.shape[1]):
            _add_or_copy(table[table_rows[words[1 + i], position]], out[i, position * width :], width, False)


@recorded
def _backprop_characters(d_table: Floats, words: Ints, rows_of_word: ArrayRef, d_out: Floats) -> None:
    """Adds to `d_table`."""
    width = d_table.shape[1]
    table_rows = deref(rows_of_word)
    for i in range(words[0]):
        for position in range(table_rows.shape[1]):
            _add_or_copy(d_out[i, position * width :], d_table[table_rows[words[1 + i], position]], width, True)


@recorded
def _concatenate(embedded: Floats, words: Ints, value_of_type: Ints, offset: int, width: int, out: Floats) -> None:
    """From `offset` on, out[i] has each slot's embedding of type i."""
    for i in range(words[0]):
        for slot in range(len(embedded)):
            _add_or_copy(embedded[slot, value_of_type[slot, i]], out[i, offset + slot * width :], width, False)


@recorded
def _backprop_concatenate(
    d_out: Floats, words: Ints, value_of_type: Ints, offset: int, width: int, d_embedded: Floats
) -> None:
    """Adds to `d_embedded`."""
    for i in range(words[0]):
        for slot in range(len(d_embedded)):
            _add_or_copy(d_out[i, offset + slot * width :], d_embedded[slot, value_of_type[slot, i]], width, True)


@inlined
def _add_or_copy(source: Floats, destination: Floats, count: int, adds: bool) -> None:
    for j in range(count):
        destination[j] = destination[j] + source[j] if adds else source[j]
