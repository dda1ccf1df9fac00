"""A step on all threads: pack the weights, run each shard forwards and back, then make the weights' gradients."""

import math

import numpy as np

from ....data.batch import Batch
from ....data.lexicon import Ids
from ....errors import ConfigError
from ....jit.calls import Phase
from ....jit.thread_pool import ThreadPool
from ....objectives import Targets, TrainingData
from ....utils.stats import LossStats
from ...parameters import Parameters
from ..dropout import Dropout
from ..features import Features
from ..recognise import Architecture
from .folding import fold
from .passes import Passes
from .shards import Layout, Lists, divide, lay_out
from .stages import Stages
from .terms import HAS_INTEGER_PRODUCTS

# A smaller shard would leave most of a chunk empty.
MIN_SHARD_TOKENS = 24
# A shard's loss holds the GIL for about 0.15 ms. With n shards, the waits for it outgrow the products once the
# batch's words times the packed weights fall below n squared times this. Up to eight shards, it hardly matters.
_WORK_PER_TURN, _HARMLESS_SHARDS = 30e6, 8


def cpu_precision(asked: str) -> str:
    if asked == "fp16":
        raise ConfigError('run.precision = "fp16" is for GPUs. Use "auto", or give --gpu-id.')
    return asked if asked != "auto" else "int8" if HAS_INTEGER_PRODUCTS else "fp32"


class CpuEngine:
    name = "fused"
    fallback_reason: str | None = None

    def __init__(
        self,
        net: Architecture,
        targets: Targets,
        data: TrainingData,
        parameters: Parameters,
        pool: ThreadPool,
        precision: str,
    ) -> None:
        self._net, self._targets, self._parameters, self._pool = net, targets, parameters, pool
        self.precision, self._vectors = precision, data.vectors
        self._features, self._dropout = Features(net, data.corpus.lexicon, data.vectors), Dropout(net)
        self._stages = stages = Stages(net, targets, parameters, precision, pool.size)
        self._folding = folding = fold(targets, data.corpus)
        self._heads = [targets]
        self._packing = Phase(stages.packing(targets))
        if folding:
            self._heads.append(folding.targets)
            stages.add_patch(net.output, *folding.targets.whole_patches(), folding=folding)
            self._folded_packing = Phase([*stages.packing(folding.targets), [folding.check(net.output)]])
            self._head_packing = Phase(stages.packing(targets, with_body=False))
        self._passes: dict[int, Passes] = {}
        self._collecting: dict[tuple[Targets, int], Phase] = {}
        if net.static_vectors is not None:
            # Builds its tables now, rather than in several threads at once.
            data.vectors[np.zeros(1, np.int64)]

    def warm_up(self, batch: Batch) -> None:
        """Load or compile the kernels now, so that no step is timed with that."""
        with self._parameters.trial():
            self._run(batch.start(100), 0.0)

    def count(self, batch: Batch) -> int:
        return len(self._targets.scored(batch))

    def train(self, batch: Batch, scale: float) -> LossStats:
        return self._run(batch, scale)

    def evaluate(self, batch: Batch) -> LossStats:
        return self._run(batch, None)

    def _run(self, batch: Batch, scale: float | None) -> LossStats:
        if not len(scored := self._targets.scored(batch)):
            return LossStats()
        # Folding would change which class is guessed, so only training does it.
        folding = self._folding if scale is not None else None
        targets, packing = (folding.targets, self._folded_packing) if folding else (self._targets, self._packing)
        layout, shares = self._pool.run(packing, meanwhile=lambda: self._plan(batch, scored, scale is not None))
        if folding and not folding.holds:
            targets = self._targets
            self._pool.run(self._head_packing)
        common = targets, batch, layout, self._vectors, scale
        scores = self._pool.map(lambda number: self._passes[number].run(*common, shares[number]), range(len(shares)))
        if scale is not None:
            self._pool.run(self._collection(targets, len(shares)))
            self._parameters.reached[:] = True
        return sum(scores, LossStats())

    def _plan(self, batch: Batch, scored: Ids, is_train: bool) -> tuple[Layout, list[Ids]]:
        """Shards divide the scored tokens, not the texts: they come out even, and their gradients still add up."""
        self._dropout.draw(batch.seed, is_train)
        self._stages.seed_dither(batch.seed)
        layout = lay_out(batch, self._net, self._features)
        worthwhile = max(_HARMLESS_SHARDS, int(math.sqrt(len(batch) * self._stages.n_weights / _WORK_PER_TURN)))
        n_shards = min(self._pool.size, worthwhile, max(1, len(scored) // MIN_SHARD_TOKENS))
        shares = divide(scored, layout, self._net.reach, n_shards)
        for number, share in enumerate(shares):
            span = int(layout.row_of_token[share[-1]] - layout.row_of_token[share[0]]) + 2 * self._net.reach + 1
            self._make_room(number, span, len(share))
        return layout, shares

    def _make_room(self, number: int, n_rows: int, n_scored: int) -> None:
        if old := self._passes.get(number):
            if n_rows <= old.lists.n_rows and n_scored <= old.lists.n_scored:
                return
            n_rows, n_scored = max(n_rows, old.lists.n_rows * 2 // 3), max(n_scored, old.lists.n_scored * 2 // 3)
        lists = Lists(self._net, n_rows * 3 // 2, n_scored * 3 // 2)
        self._collecting.clear()
        self._passes[number] = Passes(self._net, self._stages, number, lists, self._dropout, self._heads)

    def _collection(self, targets: Targets, n_shards: int) -> Phase:
        if (targets, n_shards) not in self._collecting:
            store, passes = self._parameters, [self._passes[number] for number in range(n_shards)]
            d_tables = enumerate(store.find(table, "E").of(store.gradients) for table in self._net.tables)
            tables = [[each.add_to_table(slot, d_table) for each in passes] for slot, d_table in d_tables]
            self._collecting[targets, n_shards] = Phase([*tables, *self._stages.collecting(targets, n_shards)])
        return self._collecting[targets, n_shards]
