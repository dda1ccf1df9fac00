"""The fused network's ops on a CPU. They run nothing, but write down the calls that a shard's passes are made of.

An array has room for the most rows that there can be. How many are in use is told by a counted list.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from thinc.api import Model

from ....data.lexicon import Ids
from ....jit.calls import Call, Task
from ....objectives import Patch
from ..buffers import Buffers
from ..dropout import Drop, no_drop
from ..network import Array, Shard, Step
from ..recognise import Architecture, Block
from . import dense, embedding, mixing
from .maxout import Activations, Layer, maxout
from .maxout_gradient import backprop_maxout
from .shards import Types
from .stage import padded
from .stages import Stages
from .winograd import ROWS

_NO_BIAS, _NO_TYPES = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)


class CpuOps:
    """For one shard. After a backward pass, its gradients are with the stages, and the tables' in `embedded`."""

    def __init__(self, net: Architecture, stages: Stages, number: int, shard: Shard, buffers: Buffers) -> None:
        self._net, self._stages, self._number, self._shard, self._get = net, stages, number, shard, buffers.get
        self._calls: list[Call] = []
        self._n_rows = len(shard.type_of_row)
        self.embedded = self._get("embedded", len(net.embeddings), self._n_rows, padded(net.width))
        # To be filled before a forward pass: each type's static vector, and a counted list of each patch's rows.
        self.vectors: Array = None
        self.patch_rows: list[Ids] = []

    def take_task(self) -> Task:
        calls, self._calls = self._calls, []
        return Task(calls)

    def embed(self, block: Block, types: Types, masks: Array) -> Step:
        name, width, embedded, add = block.maxout.id, masks.shape[1], self.embedded, self._add
        small, slots = self._stages.vectors[name], range(len(embedded))
        terms = self._get("terms", len(slots), self._n_rows, self._stages.matrices[name, 0].shape[2])
        for slot, table in enumerate(self._net.tables):
            own = types.numbers[slot], types.table_rows[slot], masks[slot], embedded[slot]
            add(embedding.embed(table.get_param("E"), *own))
        backprop_static = self._project(types.numbers[-1], masks[-1], embedded[-1])
        products = [self._linear((name, slot), embedded[slot], types.numbers[slot], terms[slot]) for slot in slots]
        outputs, activations = self._room(name, self._n_rows, padded(width))
        common, sums = (types, small.values, width, no_drop(types.words)), self._get("sums", 1, 1, terms.shape[2])
        add(mixing.mix(terms, *common, sums, activations, outputs))

        def backprop(d_outputs: Array) -> None:
            for slot in slots:
                add(embedding.clear_rows(terms[slot], types.numbers[slot]))
            add(mixing.backprop_mix(d_outputs, *common, sums[0, 0], activations, small.gradients[self._number], terms))
            for slot, backprop_product in enumerate(products):
                add(embedding.clear_rows(embedded[slot], types.numbers[slot]))
                backprop_product(embedded[slot])
            backprop_static()

        return outputs, backprop

    def spread(self, by_type: Array, types: Ids, drop: Drop) -> Step:
        states = self._get("spread", len(types), by_type.shape[1])
        self._add(embedding.spread(by_type, types, drop, states))

        def backprop(d_states: Array) -> Array:
            self._add(embedding.clear_rows(by_type, self._shard.types.words))
            self._add(embedding.backprop_spread(d_states, types, drop, by_type))
            return by_type

        return states, backprop

    def layer(self, block: Block, inputs: Array, starts: Ids, drop: Drop) -> Step:
        return self._maxout(block, inputs, starts, self._net.window, drop)

    def block(self, block: Block, inputs: Array, drop: Drop) -> Step:
        return self._maxout(block, inputs, np.arange(len(inputs)), -1, drop)

    def linear(self, linear: Model, inputs: Array, patches: Sequence[Patch]) -> Step:
        outputs, products = [], []
        for key in (patch.targets for patch in patches):
            self.patch_rows.append(np.zeros(1 + len(inputs), np.int64))
            outputs.append(self._get(key, len(inputs), self._stages.matrices[key].n_real_outputs))
            products.append(self._linear(key, inputs, self.patch_rows[-1], outputs[-1]))

        def backprop(d_outputs: list[Array]) -> Array:
            self._add(embedding.clear_rows(inputs, self._shard.cone.rows[-1]))
            for backprop_product in products:
                backprop_product(inputs)
            return inputs

        return outputs, backprop

    def _add(self, call: Call) -> None:
        self._calls.append(call)

    def _maxout(self, block: Block, inputs: Array, starts: Ids, residual: int, drop: Drop) -> Step:
        name, n_rows = block.maxout.id, len(drop.rows) - 1
        small, product = self._stages.vectors[name], self._stages.product(name, self._number, n_rows)
        outputs, activations = self._room(name, n_rows, small.values.shape[1])
        types = self._shard.type_of_row if block is self._net.layers[0] else _NO_TYPES
        layer = Layer(starts, residual, small.values, block.maxout.get_dim("nO"), drop, activations, types)
        self._add(maxout(inputs, layer, *product, outputs))

        def backprop(d_outputs: Array) -> Array:
            self._add(backprop_maxout(d_outputs, layer, *product, small.gradients[self._number], inputs))
            return inputs

        return outputs, backprop

    def _linear(self, key: Any, inputs: Array, rows: Ids, outputs: Array) -> Callable[[Array], None]:
        """Returns a function that finds the gradient in `outputs`, and adds that of the inputs to an array."""
        product, small = self._stages.product(key, self._number, len(outputs)), self._stages.vectors.get(key)
        bias, d_bias = (small.values, small.gradients[self._number]) if small else (_NO_BIAS, _NO_BIAS)
        self._add(dense.linear(inputs, rows, *product, bias, outputs))
        return lambda d_inputs: self._add(dense.backprop_linear(outputs, rows, *product, d_bias, d_inputs))

    def _project(self, rows: Ids, mask: Array, embedded: Array) -> Callable[[], None]:
        """The static vectors' slot, if there is one. The function returned finds its gradient in `embedded`."""
        if (static := self._net.static_vectors) is None:
            return lambda: None
        vectors = self._get("vectors", self._n_rows, padded(static.get_dim("nM")))
        self.vectors = vectors[:, : static.get_dim("nM")]
        backprop_product = self._linear(static.id, vectors, rows, embedded)
        self._add(embedding.mask_rows(embedded, rows, mask))

        def backprop() -> None:
            self._add(embedding.mask_rows(embedded, rows, mask))
            backprop_product(vectors[:0])

        return backprop

    def _room(self, name: int, n_rows: int, width: int) -> tuple[Array, Activations]:
        get, shape = self._get, (n_rows + ROWS, width)
        winners, normed = get((name, "winners"), *shape, dtype=np.uint8), get((name, "normed"), *shape)
        return get((name, "outputs"), n_rows, width), Activations(winners, normed, get((name, "deviations"), n_rows))
