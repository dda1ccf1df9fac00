"""The fused network's ops on a CPU: NumPy's BLAS for products, and a kernel for each pass between them."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from thinc.api import Model

from ....data.lexicon import Ids
from ....data.vectors import WordVectors
from ....objectives import Patch
from ...parameters import aligned_zeros
from ..buffers import Buffers
from ..dropout import Drop
from ..features import Types
from ..network import Array, Step
from ..recognise import Architecture, Block
from . import kernels

_NO_ROWS = np.empty(0, np.int64)


class Weights:
    """The maxouts' weights and biases, with their pieces first, copied once a step for all shards."""

    def __init__(self, architecture: Architecture) -> None:
        self._maxouts = [block.maxout for block in architecture.blocks]
        self._buffers = Buffers(aligned_zeros)
        self.by_piece: dict[tuple[int, str], Array] = {}

    def refresh(self) -> None:
        for maxout in self._maxouts:
            for key in ("W", "b"):
                swapped = cast(Array, maxout.get_param(key)).swapaxes(0, 1)
                copy = self.by_piece[maxout.id, key] = self._buffers.get((maxout.id, key), *swapped.shape)
                copy[...] = swapped


class CpuOps:
    """Works on one shard at a time. After a backward pass, its gradients are in `gradients` and `d_embedded`."""

    def __init__(self, architecture: Architecture, weights: Weights, vectors: WordVectors) -> None:
        self._architecture, self._weights, self._vectors = architecture, weights, vectors
        self._buffers = Buffers(aligned_zeros)
        # By node id and parameter. A maxout's have their pieces first.
        self.gradients: dict[tuple[int, str], Array] = {}
        self.d_embedded: Array = None

    def embed(self, types: Types, masks: Array) -> Step:
        tables, static = self._architecture.tables, self._architecture.static_vectors
        embedded = self._buffers.get("embedded", len(types.words), *masks.shape)
        for slot, table in enumerate(tables):
            kernels.embed(table.get_param("E"), types.table_rows[slot], masks[slot], slot, embedded)
        if static is not None:
            vectors = self._vectors[types.words]
            embedded[:, -1] = vectors @ static.get_param("W").T * masks[-1]

        def backprop(d_embedded: Array) -> None:
            # The tables' gradients are sparse, so the engine adds them straight to the store.
            self.d_embedded = d_embedded.reshape(embedded.shape)
            if static is not None:
                d_projected = self.d_embedded[:, -1] * masks[-1]
                np.matmul(d_projected.T, vectors, out=self._gradient(static, "W", static.get_param("W")))

        return embedded.reshape(len(embedded), -1), backprop

    def spread(self, by_type: Array, types: Ids, drop: Drop) -> Step:
        states = self._buffers.get("spread", len(types), by_type.shape[1])
        kernels.spread(by_type, types, *drop, states)

        def backprop(d_states: Array) -> Array:
            kernels.backprop_spread(d_states, types, *drop, by_type)
            return by_type

        return states, backprop

    def layer(self, block: Block, inputs: Array, centres: Ids, drop: Drop) -> Step:
        shape = len(centres), 2 * self._architecture.window + 1, inputs.shape[1]
        windows = self._buffers.get((block.maxout.id, "windows"), *shape)
        kernels.windows(inputs, centres, windows)
        outputs, backprop_block = self.block(block, windows.reshape(len(centres), -1), drop, inputs, centres)

        def backprop(d_outputs: Array) -> Array:
            kernels.backprop_windows(backprop_block(d_outputs).reshape(shape), d_outputs, centres, inputs)
            return inputs

        return outputs, backprop

    def block(self, block: Block, inputs: Array, drop: Drop, residual: Array = None, centres: Ids = _NO_ROWS) -> Step:
        get, maxout, norm = self._buffers.get, block.maxout, block.norm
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
        np.matmul(inputs, matrix.T, out=pieces.reshape(n_rows, -1))
        residual = inputs if residual is None else residual
        kernels.maxout_norm(pieces, bias, gain, shift, residual, centres, *drop, *kept, outputs)

        def backprop(d_outputs: Array) -> Array:
            d_pieces = get("pieces", n_rows, n_pieces, width)
            sums = (
                self._gradient(maxout, "b", bias),
                self._gradient(norm, "G", gain),
                self._gradient(norm, "b", shift),
            )
            kernels.backprop_maxout_norm(d_outputs, gain, *drop, *kept, d_pieces, *sums)
            d_pieces = d_pieces.reshape(n_rows, -1)
            np.matmul(d_pieces.T, inputs, out=self._gradient(maxout, "W", weights).reshape(matrix.shape))
            return np.matmul(d_pieces, matrix, out=inputs)

        return outputs, backprop

    def linear(self, linear: Model, inputs: Array, patches: Sequence[Patch]) -> Step:
        weights: Any = linear.get_param("W")
        bias: Any = linear.get_param("b")
        own_inputs, outputs = [inputs[patch.rows] for patch in patches], []
        for index, (patch, rows) in enumerate(zip(patches, own_inputs, strict=True)):
            out = self._buffers.get(("patch", index) if index else "pieces", len(rows), len(bias[patch.columns]))
            outputs.append(np.matmul(rows, weights[patch.columns].T, out=out))
            out += bias[patch.columns]

        def backprop(d_outputs: list[Array]) -> Array:
            for patch, rows, gradient in zip(patches, own_inputs, d_outputs, strict=True):
                gradient.sum(axis=0, out=self._gradient(linear, "b", bias)[patch.columns])
                np.matmul(gradient.T, rows, out=self._gradient(linear, "W", weights)[patch.columns])
            if len(patches) == 1:
                return np.matmul(d_outputs[0], weights, out=inputs)
            inputs.fill(0)
            for patch, gradient in zip(patches, d_outputs, strict=True):
                inputs[patch.rows] += gradient @ weights[patch.columns]
            return inputs

        return outputs, backprop

    def _gradient(self, node: Model, key: str, like: Array) -> Array:
        if (node.id, key) not in self.gradients:
            self.gradients[node.id, key] = aligned_zeros(like.size, np.float32).reshape(like.shape)
        return self.gradients[node.id, key]
