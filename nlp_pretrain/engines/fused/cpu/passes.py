"""One shard's way through a step. Each pass is a single call, so only the loss holds the GIL for any time."""

from typing import NamedTuple

import numpy as np

from ....data.batch import Batch
from ....data.lexicon import Ids
from ....data.vectors import WordVectors
from ....jit.calls import Call, Task
from ....objectives import Targets
from ....utils.stats import LossStats
from ...parameters import aligned_zeros
from ..buffers import Buffers
from ..dropout import Dropout
from ..network import forward
from ..recognise import Architecture
from .embedding import backprop_embed
from .ops import CpuOps
from .product import Array
from .shards import Layout, Lists
from .stages import Stages


class _Recording(NamedTuple):
    ops: CpuOps
    forward: Task
    outputs: list[Array]
    backward: Task


class Passes:
    def __init__(
        self, net: Architecture, stages: Stages, number: int, lists: Lists, dropout: Dropout, heads: list[Targets]
    ) -> None:
        """There is a recording for each of the `heads`. They share their buffers."""
        self.lists, self._dropout, buffers = lists, dropout, Buffers(aligned_zeros)
        self._all_rows, self._recordings = np.arange(lists.n_scored), {}
        for targets in heads:
            ops = CpuOps(net, stages, number, lists.shard, buffers)
            outputs, backward = forward(ops, net, lists.shard, dropout, targets.whole_patches())
            forward_task = ops.take_task()
            backward(outputs)
            self._recordings[targets] = _Recording(ops, forward_task, outputs, ops.take_task())
        self._embedded = ops.embedded

    def run(
        self, targets: Targets, batch: Batch, layout: Layout, vectors: WordVectors, scale: float | None, positions: Ids
    ) -> LossStats:
        """With no `scale`, it only evaluates."""
        ops, forward_task, outputs, backward_task = self._recordings[targets]
        self.lists.fill(layout, positions)
        if ops.vectors is not None:
            words = self.lists.shard.types.words
            ops.vectors[: words[0]] = vectors[words[1 : 1 + words[0]]]
        patches, score = targets.patches(batch, positions), LossStats(tokens=len(positions))
        for patch, counted_rows in zip(patches, ops.patch_rows, strict=True):
            rows = self._all_rows[: len(positions)][patch.rows]
            counted_rows[0], counted_rows[1 : 1 + len(rows)] = len(rows), rows
        forward_task.run()
        # The loop deals with values that are not finite. NumPy's setting is for each thread.
        with np.errstate(all="ignore"):
            for patch, counted_rows, own in zip(patches, ops.patch_rows, outputs, strict=True):
                score += patch.score(own[: counted_rows[0]], batch, positions, scale)
        if scale is not None:
            backward_task.run()
        return score

    def add_to_table(self, slot: int, d_table: Array) -> Call:
        types, mask = self.lists.shard.types, self._dropout.masks[slot]
        return backprop_embed(d_table, types.numbers[slot], types.table_rows[slot], mask, self._embedded[slot])
