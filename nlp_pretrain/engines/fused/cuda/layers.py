"""The GPU's op for each layer spec. To add a layer, write its op here, and list it in a table at the end."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import IDX, SENT_START, SPACY

from ....jit.arrays import Floats, Ints
from ....objectives import Targets, TrainingData
from ..dropout import no_dropout
from ..features import POSITIONAL, Features
from ..network import Backprop, EmbedOp, HeadOp, LayerOp
from ..specs import CharacterEmbed, HashEmbed, MaxoutWindow, MishWindow, NetworkSpec, TokenHead
from .ops import WIDE, CudaOps, Residual
from .shards import Shard
from .tokens import used_vectors


@dataclass(frozen=True, kw_only=True)
class Context:
    """What ops are built from, besides their own spec."""

    network: NetworkSpec
    ops: CudaOps
    data: TrainingData


class HashEmbedOp:
    """Each row is embedded by itself, since the host can't know the number of distinct words without waiting."""

    def __init__(self, spec: HashEmbed, context: Context) -> None:
        self._spec = spec
        self._ops = context.ops
        device = context.ops.device
        self._features = features = Features(spec, context.data.corpus.lexicon, context.data.vectors)
        # For each table, the four rows to sum: by word or, for a positional attribute, for the values 0 and 1.
        self._table_rows = []
        for slot, attribute in enumerate(spec.attributes):
            rows = features.hashed(slot, np.arange(2)) if attribute in POSITIONAL else features.table_rows[:, slot]
            self._table_rows.append(device.upload(rows, np.uint32))
        if spec.static_vectors is not None:
            vectors, vector_of_word = used_vectors(spec.word_vectors(context.data))
            self._vectors = device.upload(vectors, np.float32)
            self._vector_of_word = device.upload(vector_of_word, np.int64)
        self._characters = spec.characters if isinstance(spec, CharacterEmbed) else None
        if isinstance(spec, CharacterEmbed):
            self._character_rows = device.upload(spec.character_rows(context.data.corpus.lexicon), np.int32)

    def forward(self, shard: Shard) -> tuple[Floats, Callable[[Floats], None]]:
        spec = self._spec
        ops = self._ops
        device = ops.device
        masks = shard.dropout.embedding_masks
        n_rows = len(shard.words)
        width = spec.width
        stride = spec.mix.maxout.get_dim("nI")
        embedded = ops.buffers.get("embedded", (n_rows, stride))
        # The characters come first, if there are any.
        offset = stride - len(masks) * width
        if (characters := self._characters) is not None:
            sizes = n_rows, characters.get_dim("nC"), characters.get_dim("nM"), stride
            spelling = self._character_rows, shard.words, *sizes
            device.for_rows("embed_characters", n_rows, ops.values[characters.id, "E"], *spelling, embedded)
        lookups = [self._lookup(shard, slot) for slot in range(len(spec.tables))]
        for slot, (table_rows, keys) in enumerate(lookups):
            table = ops.values[spec.tables[slot].id, "E"]
            out = embedded[0, offset + slot * width :]
            device.for_rows("embed", n_rows, table, table_rows, keys, masks[slot], n_rows, width, stride, out)
        if spec.static_vectors is not None:
            vectors = ops.windows("vectors", self._vectors, self._vector_of_word.take(shard.words), size=1)
            projected = ops.multiply(spec.static_vectors, vectors, ops.buffers.get("projected", (n_rows, width)))
            device.xp.multiply(projected, masks[-1], out=embedded[:, -width:])
        operand = ops.cast((spec.mix.maxout.id, "operand"), embedded)
        outputs, backprop_mix = ops.maxout(spec.mix, operand, no_dropout(shard.words))
        dropout = shard.dropout.for_rows(spec.mix.dropout, shard.field.rows[0])
        ops.mask_rows(outputs, shard.tokens, dropout)

        def backprop(d_outputs: Floats) -> None:
            ops.mask_rows(d_outputs, shard.tokens, dropout)
            d_embedded = backprop_mix(d_outputs, embedded)
            if characters is not None:
                d_characters = ops.fixed_gradients[characters.id, "E"]
                device.for_rows("backprop_embed_characters", n_rows, d_embedded, *spelling, d_characters)
            for slot, (table_rows, keys) in enumerate(lookups):
                d_out = d_embedded[0, offset + slot * width :]
                d_table = ops.fixed_gradients[spec.tables[slot].id, "E"]
                device.for_rows(
                    "backprop_embed", n_rows, d_out, table_rows, keys, masks[slot], n_rows, width, stride, d_table
                )
            if spec.static_vectors is not None:
                device.xp.multiply(d_embedded[:, -width:], masks[-1], out=projected)
                ops.backprop_weights(spec.static_vectors, ops.cast("d_projected", projected), vectors)

        return outputs, backprop

    def _lookup(self, shard: Shard, slot: int) -> tuple[NDArray[np.uint32], Ints]:
        """A table's four rows for each key, and the key of each of the shard's rows."""
        attribute = self._spec.attributes[slot]
        if attribute == IDX:
            # Hardly any model embeds a token's offset, so the host is left to work it out.
            offsets = self._features.positional(shard.batch)[slot]
            return self._ops.device.upload(self._features.hashed(slot, offsets), np.uint32), shard.tokens
        keys = {SPACY: shard.spaces, SENT_START: shard.is_first}.get(attribute, shard.words)
        return self._table_rows[slot], keys


class MaxoutWindowOp:
    def __init__(self, spec: MaxoutWindow, context: Context) -> None:
        self._spec = spec
        self._ops = context.ops
        # The last layer writes no row of padding.
        self._zeroes_padding = not spec.separates_texts and spec is not context.network.layers[-1]

    def forward(self, shard: Shard, inputs: Floats, *, rows: Ints, starts: Ints) -> tuple[Floats, Backprop]:
        ops = self._ops
        block = self._spec.block
        radius = self._spec.receptive_field
        size = 2 * radius + 1
        n_inputs, width = inputs.shape
        windows = ops.windows((block.maxout.id, "operand"), inputs, starts, size)
        residual = Residual(inputs[radius:], n_inputs, starts)
        outputs, backprop_maxout = ops.maxout(block, windows, shard.dropout.for_rows(block.dropout, rows), residual)
        tokens = shard.tokens[(len(shard.tokens) - len(rows)) // 2 :]
        if self._zeroes_padding:
            ops.mask_rows(outputs, tokens, no_dropout(rows))

        def backprop(d_outputs: Floats) -> Floats:
            if self._zeroes_padding:
                ops.mask_rows(d_outputs, tokens, no_dropout(rows))
            d_windows = backprop_maxout(d_outputs, ops.buffers.get(WIDE, windows.shape))
            ops.device.for_rows(
                "backprop_windows", n_inputs, d_windows, d_outputs, starts, len(starts), size, width, n_inputs, inputs
            )
            return inputs

        return outputs, backprop


class TokenHeadOp:
    """The whole output is computed for every scored row. Each term of the loss then reads its own columns."""

    def __init__(self, spec: TokenHead, context: Context) -> None:
        self._spec = spec
        self._ops = context.ops
        # With several heads, one's outputs must outlive the next one's forward pass.
        self._output_buffer = WIDE if len(context.network.heads) == 1 else (spec.output.id, "outputs")

    def forward(self, shard: Shard, states: Floats, targets: Targets) -> tuple[list[Floats], Callable[[], Floats]]:
        ops = self._ops
        block = self._spec.hidden
        linear = self._spec.output
        hidden = states
        if block:
            dropout = shard.dropout.for_rows(block.dropout, shard.field.rows[-1])
            hidden, backprop_hidden = ops.maxout(block, ops.cast((block.maxout.id, "operand"), states), dropout)
        operand = ops.cast((linear.id, "operand"), hidden)
        outputs = ops.linear(linear, operand, self._output_buffer)

        def backprop() -> Floats:
            d_hidden = ops.backprop_linear(linear, outputs, operand, hidden)
            return backprop_hidden(d_hidden, states) if block else d_hidden

        return [outputs for _ in targets.terms()], backprop


# By the type of the spec, which is an op's first argument.
EMBED_OPS: dict[type, Callable[[Any, Context], EmbedOp[Shard]]] = {HashEmbed: HashEmbedOp, CharacterEmbed: HashEmbedOp}
LAYER_OPS: dict[type, Callable[[Any, Context], LayerOp[Shard]]] = {
    MaxoutWindow: MaxoutWindowOp,
    MishWindow: MaxoutWindowOp,
}
HEAD_OPS: dict[type, Callable[[Any, Context], HeadOp[Shard, Floats]]] = {TokenHead: TokenHeadOp}
