"""The fused network's ops on a CPU. Each is one kernel each way, so that threads seldom need the GIL."""

from collections.abc import Sequence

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
from . import dense, embedding
from .maxout import Activations, backprop_maxout, maxout
from .shards import Types
from .stage import padded
from .stages import Stages
from .winograd import ROWS


class CpuOps:
    """For one shard. After a backward pass, its gradients are with the stages, and the tables' in `d_embedded`."""

    def __init__(self, architecture: Architecture, stages: Stages, shard: int, vectors: WordVectors) -> None:
        self._architecture, self._stages, self._shard, self._vectors = architecture, stages, shard, vectors
        self._get = Buffers(aligned_zeros).get
        self.d_embedded: Array = None

    def embed(self, types: Types, masks: Array) -> Step:
        static, (n_slots, width) = self._architecture.static_vectors, masks.shape
        embedded = self._get("embedded", len(types.words), n_slots, padded(width))
        for slot, table in enumerate(self._architecture.tables):
            embedding.embed(table.get_param("E"), types.table_rows, masks, slot, embedded)
        if static is not None:
            vectors = self._get("vectors", len(embedded), padded(static.get_dim("nM")))
            vectors[:, : static.get_dim("nM")] = self._vectors[types.words]
            projected, backprop_static = self._linear(static, None, vectors, np.arange(len(vectors)))
            embedded[:, -1, :width], embedded[:, -1, width:] = projected * masks[-1], 0

        def backprop(d_embedded: Array) -> None:
            self.d_embedded = embedded
            if static is not None:
                backprop_static(embedded[:, -1, :width] * masks[-1], self._get("unused", *vectors.shape))

        return embedded.reshape(len(embedded), -1), backprop

    def block(self, block: Block, inputs: Array, drop: Drop) -> Step:
        return self._maxout(block, inputs, np.arange(len(inputs)), -1, drop)

    def spread(self, by_type: Array, types: Ids, drop: Drop) -> Step:
        states = self._get("spread", len(types), by_type.shape[1])
        embedding.spread(by_type, types, drop, states)

        def backprop(d_states: Array) -> Array:
            embedding.backprop_spread(d_states, types, drop, by_type)
            return by_type

        return states, backprop

    def layer(self, block: Block, inputs: Array, starts: Ids, drop: Drop) -> Step:
        return self._maxout(block, inputs, starts, self._architecture.window, drop)

    def linear(self, linear: Model, inputs: Array, patches: Sequence[Patch]) -> Step:
        rows = np.arange(len(inputs))
        steps = [self._linear(linear, patch.columns.start, inputs, rows[patch.rows]) for patch in patches]

        def backprop(d_outputs: list[Array]) -> Array:
            inputs.fill(0)
            for (_, backprop_patch), gradient in zip(steps, d_outputs, strict=True):
                backprop_patch(gradient, inputs)
            return inputs

        return [outputs for outputs, _ in steps], backprop

    def _maxout(self, block: Block, inputs: Array, starts: Ids, residual: int, drop: Drop) -> Step:
        name, get = block.maxout.id, self._get
        stage, small = self._stages.all[name, None]
        outputs, shape = get((name, "outputs"), len(starts), stage.width), (len(starts) + ROWS, stage.width)
        activations = Activations(
            get((name, "winners"), *shape, dtype=np.uint8), get((name, "normed"), *shape), get(name, len(starts))
        )
        weights = stage.packed, small.values, len(stage.weights)
        room = stage.kept(self._shard, len(starts)), self._stages.scratch(stage), activations
        maxout(inputs, starts, residual, *weights, drop, *room, outputs)

        def backprop(d_outputs: Array) -> Array:
            backprop_maxout(d_outputs, starts, residual, *weights, drop, *room, small.gradients[self._shard], inputs)
            return inputs

        return outputs, backprop

    def _linear(self, node: Model, column: int | None, inputs: Array, rows: Ids) -> tuple[Array, Array]:
        """Its backward function adds to a gradient that it is given."""
        stage, small = self._stages.all[node.id, column]
        outputs = self._get((node.id, column), len(rows), len(stage.weights))
        room, d_bias = (stage.kept(self._shard, len(rows)), self._stages.scratch(stage)), small.gradients[self._shard]
        dense.linear(inputs, rows, stage.packed, small.values[0], *room, outputs)
        return outputs, lambda d_out, d_inputs: dense.backprop_linear(
            d_out, rows, stage.packed, *room, d_bias, d_inputs
        )
