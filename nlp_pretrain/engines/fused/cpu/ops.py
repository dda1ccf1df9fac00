"""The fused network's ops on a CPU. Each is a kernel or a few, so that threads seldom need the GIL."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from thinc.api import Model

from ....data.lexicon import Ids
from ....data.vectors import WordVectors
from ....objectives import Patch
from ...parameters import aligned_zeros
from ..buffers import Buffers
from ..dropout import Drop
from ..network import Array, Step
from ..recognise import Architecture, Block
from . import dense, embedding, mixing
from .maxout import Activations, maxout
from .maxout_gradient import backprop_maxout
from .shards import Types
from .stage import padded
from .stages import Stages
from .winograd import ROWS

_NO_BIAS, _NO_TYPES = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)


class CpuOps:
    """For one shard. After a backward pass, its gradients are with the stages, and the tables' in `d_embedded`."""

    def __init__(self, architecture: Architecture, stages: Stages, shard: int, vectors: WordVectors) -> None:
        self._architecture, self._stages, self._shard, self._vectors = architecture, stages, shard, vectors
        self._get = Buffers(aligned_zeros).get
        self._type_of_row: Ids = _NO_TYPES
        self.d_embedded: Array = None

    def embed(self, block: Block, types: Types, masks: Array) -> Step:
        name, width, get = block.maxout.id, masks.shape[1], self._get
        small, spans = self._stages.vectors[name], [slice(*bounds) for bounds in pairwise(types.bounds)]
        embedded = get("embedded", types.bounds[-1], padded(width))
        terms = get("terms", len(embedded), self._stages.matrices[name, 0].shape[2])
        for table, span, mask in zip(self._architecture.tables, spans, masks, strict=False):
            embedding.embed(table.get_param("E"), types.table_rows[span], mask, embedded[span])
        backprop_static = self._project(types.words, masks[-1], embedded[spans[-1]])
        rows = np.arange(len(embedded))
        products = [self._linear((name, slot), embedded, rows[span], terms[span]) for slot, span in enumerate(spans)]
        outputs, activations = self._room(name, len(types.words), padded(width))
        common, sums = (types.values, small.values, width, Drop(rows, 0, 0.0)), get("sums", 1, 1, terms.shape[1])
        mixing.mix(terms, *common, sums, activations, outputs)

        def backprop(d_outputs: Array) -> None:
            mixing.backprop_mix(d_outputs, *common, sums[0, 0], activations, small.gradients[self._shard], terms)
            embedded.fill(0)
            for backprop_product in products:
                backprop_product(embedded)
            backprop_static()
            self.d_embedded = embedded

        return outputs, backprop

    def spread(self, by_type: Array, types: Ids, drop: Drop) -> Step:
        states, self._type_of_row = self._get("spread", len(types), by_type.shape[1]), types
        embedding.spread(by_type, types, drop, states)

        def backprop(d_states: Array) -> Array:
            embedding.backprop_spread(d_states, types, drop, by_type)
            return by_type

        return states, backprop

    def layer(self, block: Block, inputs: Array, starts: Ids, drop: Drop) -> Step:
        return self._maxout(block, inputs, starts, self._architecture.window, drop)

    def block(self, block: Block, inputs: Array, drop: Drop) -> Step:
        return self._maxout(block, inputs, np.arange(len(inputs)), -1, drop)

    def linear(self, linear: Model, inputs: Array, patches: Sequence[Patch]) -> Step:
        outputs, products = [], []
        for patch in patches:
            rows, key = np.arange(len(inputs))[patch.rows], patch.targets
            outputs.append(self._get(key, len(rows), self._stages.matrices[key].n_real_outputs))
            products.append(self._linear(key, inputs, rows, outputs[-1]))

        def backprop(d_outputs: list[Array]) -> Array:
            inputs.fill(0)
            for backprop_product in products:
                backprop_product(inputs)
            return inputs

        return outputs, backprop

    def _maxout(self, block: Block, inputs: Array, starts: Ids, residual: int, drop: Drop) -> Step:
        name = block.maxout.id
        stage, small = self._stages.matrices[name], self._stages.vectors[name]
        outputs, activations = self._room(name, len(starts), small.values.shape[1])
        weights = stage.packed, small.values, block.maxout.get_dim("nO")
        types = self._type_of_row if block is self._architecture.layers[0] else _NO_TYPES
        room = stage.kept(self._shard, len(starts)), self._stages.scratch(stage), activations, types
        maxout(inputs, starts, residual, *weights, drop, *room, outputs)

        def backprop(d_outputs: Array) -> Array:
            backprop_maxout(d_outputs, starts, residual, *weights, drop, *room, small.gradients[self._shard], inputs)
            return inputs

        return outputs, backprop

    def _linear(self, key: Any, inputs: Array, rows: Ids, outputs: Array) -> Callable[[Array], None]:
        """Returns a function that finds the gradient in `outputs`, and adds that of the inputs to an array."""
        stage, small = self._stages.matrices[key], self._stages.vectors.get(key)
        bias, d_bias = (small.values, small.gradients[self._shard]) if small else (_NO_BIAS, _NO_BIAS)
        weights = rows, stage.packed, stage.kept(self._shard, len(rows)), self._stages.scratch(stage)
        dense.linear(inputs, *weights, bias, outputs)
        return lambda d_inputs: dense.backprop_linear(outputs, *weights, d_bias, d_inputs)

    def _project(self, words: Ids, mask: Array, embedded: Array) -> Callable[[], None]:
        """The static vectors' slot, if there is one. The function returned finds its gradient in `embedded`."""
        if (static := self._architecture.static_vectors) is None:
            return lambda: None
        vectors = self._get("vectors", len(words), padded(static.get_dim("nM")))
        vectors[:, : static.get_dim("nM")] = self._vectors[words]
        backprop_product = self._linear(static.id, vectors, np.arange(len(words)), embedded)
        embedded[:, : len(mask)] *= mask

        def backprop() -> None:
            embedded[:, : len(mask)] *= mask
            backprop_product(self._get("d_vectors", *vectors.shape))

        return backprop

    def _room(self, name: int, n_rows: int, width: int) -> tuple[Array, Activations]:
        get, shape = self._get, (n_rows + ROWS, width)
        winners, normed = get((name, "winners"), *shape, dtype=np.uint8), get((name, "normed"), *shape)
        return get((name, "outputs"), n_rows, width), Activations(winners, normed, get((name, "deviations"), n_rows))
