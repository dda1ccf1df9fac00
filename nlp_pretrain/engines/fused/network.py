"""The forward and backward pass over one shard of a batch, written against a table of ops."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from thinc.api import Model

from ...data.lexicon import Ids
from ...data.vectors import WordVectors
from ...objectives import Patch
from ..parameters import aligned_zeros
from .cone import Cone
from .features import Types
from .recognise import Architecture, Block

Array = Any
Backprop = Callable[[Array], Array]
_NO_ROWS = np.empty(0, np.int64)


class Buffers:
    """Arrays that are kept from one step to the next, and grow when they must."""

    def __init__(self) -> None:
        self._flat: dict[Any, Array] = {}

    def get(self, name: Any, *shape: int, dtype: Any = np.float32) -> Array:
        size = math.prod(shape)
        flat = self._flat.get(name)
        if flat is None or len(flat) < size:
            flat = self._flat[name] = aligned_zeros(size + size // 4, dtype)
        return flat[:size].reshape(shape)


class Weights:
    """The maxouts' weights and biases, with their pieces first, copied once a step for all shards."""

    def __init__(self, architecture: Architecture) -> None:
        self._maxouts = [block.maxout for block in architecture.blocks]
        self._buffers = Buffers()
        self.by_piece: dict[tuple[int, str], Array] = {}

    def refresh(self) -> None:
        for maxout in self._maxouts:
            for key in ("W", "b"):
                swapped = cast(Array, maxout.get_param(key)).swapaxes(0, 1)
                copy = self.by_piece[maxout.id, key] = self._buffers.get((maxout.id, key), *swapped.shape)
                copy[...] = swapped


class Dropout:
    """One batch's dropout: a key for each block, and a mask over the width for each embedding."""

    def __init__(self, architecture: Architecture, seed: int, is_train: bool) -> None:
        random = np.random.default_rng(seed)
        self._keys = {block.maxout.id: np.uint32(random.integers(2**32)) for block in architecture.blocks}
        self._is_train = is_train
        self.masks: dict[int, Array] = {}
        for node in filter(None, [*architecture.tables, architecture.static_vectors]):
            rate = (node.attrs.get("dropout_rate") or 0.0) * is_train
            self.masks[node.id] = ((random.random(node.get_dim("nO")) >= rate) / (1 - rate)).astype(np.float32)

    def of(self, block: Block, rows: Ids) -> tuple[Ids, np.uint32, float]:
        return rows, self._keys[block.maxout.id], block.dropout * self._is_train


@dataclass(frozen=True)
class Shard:
    cone: Cone
    types: Types
    # For each row that the first layer reads, its type, or -1 for padding.
    type_of_row: Ids


class Network:
    """Works on one shard at a time. After a backward pass, its gradients are in `gradients` and `d_embedded`."""

    def __init__(self, ops: Any, architecture: Architecture, weights: Weights, vectors: WordVectors) -> None:
        self._ops, self._architecture, self._weights, self._vectors = ops, architecture, weights, vectors
        self._buffers = Buffers()
        # By node id and parameter. A maxout's have their pieces first.
        self.gradients: dict[tuple[int, str], Array] = {}
        self.d_embedded: Array = None

    def forward(
        self, shard: Shard, dropout: Dropout, patches: Sequence[Patch]
    ) -> tuple[list[Array], Callable[[Array], None]]:
        """The head's outputs for each patch, and a function that takes their gradient."""
        net, cone = self._architecture, shard.cone
        embedded, backprop_embed = self._embed(shard.types, dropout)
        # Dropout comes after the types are spread over the rows, so the mixing block itself has none.
        no_dropout = (shard.types.words, np.uint32(0), 0.0)
        by_type, backprop_mix = self._block(net.mix, embedded, no_dropout)
        states, backprop_spread = self._spread(by_type, shard.type_of_row, dropout.of(net.mix, cone.rows[0]))
        steps = [backprop_embed, backprop_mix, backprop_spread]
        for block, centres, rows in zip(net.layers, cone.centres, cone.rows[1:], strict=True):
            states, backprop_layer = self._layer(block, states, centres, dropout.of(block, rows))
            steps.append(backprop_layer)
        if net.hidden:
            states, backprop_hidden = self._block(net.hidden, states, dropout.of(net.hidden, cone.rows[-1]))
            steps.append(backprop_hidden)
        outputs, backprop_output = self._linear(net.output, states, patches)
        steps.append(backprop_output)

        def backward(gradient: Array) -> None:
            for step in reversed(steps):
                gradient = step(gradient)

        return outputs, backward

    def _embed(self, types: Types, dropout: Dropout) -> tuple[Array, Backprop]:
        ops, tables, static = self._ops, self._architecture.tables, self._architecture.static_vectors
        shape = len(types.words), len(tables) + (static is not None), tables[0].get_dim("nO")
        embedded = self._buffers.get("embedded", *shape)
        for slot, table in enumerate(tables):
            ops.embed(table.get_param("E"), types.table_rows[slot], dropout.masks[table.id], slot, embedded)
        if static is not None:
            vectors, mask = self._vectors[types.words], dropout.masks[static.id]
            embedded[:, -1] = ops.product(vectors, static.get_param("W").T) * mask

        def backprop(d_embedded: Array) -> None:
            # The tables' gradients are sparse, so the engine adds them straight to the store.
            self.d_embedded = d_embedded.reshape(shape)
            if static is not None:
                d_projected = self.d_embedded[:, -1] * mask
                ops.product(d_projected.T, vectors, out=self._gradient(static, "W", static.get_param("W")))

        return embedded.reshape(len(embedded), -1), backprop

    def _spread(self, by_type: Array, types: Ids, dropout: Any) -> tuple[Array, Backprop]:
        states = self._buffers.get("spread", len(types), by_type.shape[1])
        self._ops.spread(by_type, types, *dropout, states)

        def backprop(d_states: Array) -> Array:
            self._ops.backprop_spread(d_states, types, *dropout, by_type)
            return by_type

        return states, backprop

    def _layer(self, block: Block, inputs: Array, centres: Ids, dropout: Any) -> tuple[Array, Backprop]:
        shape = len(centres), 2 * self._architecture.window + 1, inputs.shape[1]
        windows = self._buffers.get((block.maxout.id, "windows"), *shape)
        self._ops.windows(inputs, centres, windows)
        outputs, backprop_block = self._block(block, windows.reshape(len(centres), -1), dropout, inputs, centres)

        def backprop(d_outputs: Array) -> Array:
            self._ops.backprop_windows(backprop_block(d_outputs).reshape(shape), d_outputs, centres, inputs)
            return inputs

        return outputs, backprop

    def _block(
        self, block: Block, inputs: Array, dropout: Any, residual: Array = None, centres: Ids = _NO_ROWS
    ) -> tuple[Array, Backprop]:
        """Here and throughout, an input's gradient overwrites it, which keeps the working set in cache."""
        ops, get, maxout, norm = self._ops, self._buffers.get, block.maxout, block.norm
        weights, bias = self._weights.by_piece[maxout.id, "W"], self._weights.by_piece[maxout.id, "b"]
        gain, shift = norm.get_param("G"), norm.get_param("b")
        n_rows, (n_pieces, width) = len(inputs), bias.shape
        matrix = weights.reshape(n_pieces * width, -1)
        pieces = get("pieces", n_rows, n_pieces, width)
        kept = (
            get((maxout.id, "winners"), n_rows, width, dtype=np.uint8),
            get((maxout.id, "normed"), n_rows, width),
            get((maxout.id, "deviations"), n_rows),
        )
        outputs = get((maxout.id, "outputs"), n_rows, width)
        ops.product(inputs, matrix.T, out=pieces.reshape(n_rows, -1))
        residual = inputs if residual is None else residual
        ops.maxout_norm(pieces, bias, gain, shift, residual, centres, *dropout, *kept, outputs)

        def backprop(d_outputs: Array) -> Array:
            d_pieces = get("pieces", n_rows, n_pieces, width)
            sums = (
                self._gradient(maxout, "b", bias),
                self._gradient(norm, "G", gain),
                self._gradient(norm, "b", shift),
            )
            ops.backprop_maxout_norm(d_outputs, gain, *dropout, *kept, d_pieces, *sums)
            d_pieces = d_pieces.reshape(n_rows, -1)
            ops.product(d_pieces.T, inputs, out=self._gradient(maxout, "W", weights).reshape(matrix.shape))
            return ops.product(d_pieces, matrix, out=inputs)

        return outputs, backprop

    def _linear(self, linear: Model, inputs: Array, patches: Sequence[Patch]) -> tuple[list[Array], Backprop]:
        ops, weights, bias = self._ops, linear.get_param("W"), linear.get_param("b")
        own_inputs, outputs = [inputs[patch.rows] for patch in patches], []
        for index, (patch, rows) in enumerate(zip(patches, own_inputs, strict=True)):
            out = self._buffers.get(("patch", index) if index else "pieces", len(rows), len(bias[patch.columns]))
            outputs.append(ops.product(rows, weights[patch.columns].T, out=out))
            out += bias[patch.columns]

        def backprop(d_outputs: list[Array]) -> Array:
            for patch, rows, gradient in zip(patches, own_inputs, d_outputs, strict=True):
                gradient.sum(axis=0, out=self._gradient(linear, "b", bias)[patch.columns])
                ops.product(gradient.T, rows, out=self._gradient(linear, "W", weights)[patch.columns])
            if len(patches) == 1:
                return ops.product(d_outputs[0], weights, out=inputs)
            inputs.fill(0)
            for patch, gradient in zip(patches, d_outputs, strict=True):
                inputs[patch.rows] += ops.product(gradient, weights[patch.columns])
            return inputs

        return outputs, backprop

    def _gradient(self, node: Model, key: str, like: Array) -> Array:
        if (node.id, key) not in self.gradients:
            self.gradients[node.id, key] = aligned_zeros(like.size, np.float32).reshape(like.shape)
        return self.gradients[node.id, key]
