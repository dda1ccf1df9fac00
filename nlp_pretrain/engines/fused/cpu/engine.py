"""A step on all threads: pack the weights, run each shard forwards and back, then make the weights' gradients."""

import math
from functools import partial

import numpy as np

from ....data.batch import Batch
from ....data.lexicon import Ids
from ....errors import ConfigError
from ....jit.compiling import telling_of_compiling
from ....notices import Emit
from ....objectives import Material, Score, Targets
from ....threads import Team
from ...parameters import Parameters
from ..dropout import Dropout
from ..features import Features
from ..network import Shard, forward
from ..recognise import Architecture
from .embedding import backprop_embed
from .folding import fold
from .ops import CpuOps
from .shards import Layout
from .stages import Stages
from .terms import HAS_INTEGER_PRODUCTS

# A smaller shard would leave most of a chunk empty.
MIN_SHARD_TOKENS = 24
# Each shard holds the GIL for about half a millisecond. With n shards, the waits for it outgrow the products once
# the batch's words times the packed weights fall below n squared times this. Up to eight shards, it hardly matters.
_WORK_PER_TURN, _HARMLESS_SHARDS = 56e6, 8


def cpu_precision(asked: str) -> str:
    if asked == "fp16":
        raise ConfigError('run.precision = "fp16" is for GPUs. Use "auto", or give --gpu-id.')
    return asked if asked != "auto" else "int8" if HAS_INTEGER_PRODUCTS else "fp32"


class FusedEngine:
    name = "fused"
    why_not_fused: str | None = None

    def __init__(
        self,
        net: Architecture,
        targets: Targets,
        material: Material,
        parameters: Parameters,
        team: Team,
        precision: str,
    ) -> None:
        self._net, self._targets, self._parameters, self._team = net, targets, parameters, team
        self.precision = precision
        self._features = Features(net, material.corpus.lexicon, material.vectors)
        self._stages = stages = Stages(parameters, precision, team.size)
        stages.add_body(net, targets)
        largest_first = sorted(stages.matrices, key=lambda key: -stages.matrices[key].packed.forward.size)
        self._body = list(dict.fromkeys([*largest_first, *stages.vectors]))
        self._folding = folding = fold(targets, material.corpus)
        for patch in targets.whole_patches():
            stages.add_patch(net.output, patch)
        if folding:
            stages.add_patch(net.output, *folding.targets.whole_patches(), folding=folding)
        self._n_packed = sum(stage.packed.forward.size for stage in stages.matrices.values())
        self._ops = [CpuOps(net, self._stages, shard, material.vectors) for shard in range(team.size)]
        self._d_tables = [parameters.find(table, "E").of(parameters.gradients) for table in net.tables]
        if net.static_vectors is not None:
            # Builds its tables now, rather than in several threads at once.
            material.vectors[np.zeros(1, np.int64)]

    def warm_up(self, batch: Batch, emit: Emit) -> None:
        """Load or compile the kernels now, so that no step is timed with that."""
        reached = self._parameters.reached.copy()
        with telling_of_compiling(emit):
            self._run(batch.start(100), 0.0)
        self._parameters.gradients.fill(0)
        self._parameters.reached[:] = reached

    def count(self, batch: Batch) -> int:
        return len(self._targets.scored(batch))

    def train(self, batch: Batch, scale: float) -> Score:
        return self._run(batch, scale)

    def evaluate(self, batch: Batch) -> Score:
        return self._run(batch, None)

    def _run(self, batch: Batch, scale: float | None) -> Score:
        net, scored, team, stages = self._net, self._targets.scored(batch), self._team, self._stages
        if not len(scored):
            return Score()

        def plan() -> tuple[Layout, Dropout]:
            return Layout(batch, net, self._features), Dropout(net, batch.seed, is_train=scale is not None)

        head = partial(self._pack_head, may_fold=scale is not None)
        targets, (layout, dropout), *_ = team.run([head, plan, *(partial(stages.pack, key) for key in self._body)])

        def run_shard(ops: CpuOps, positions: Ids) -> tuple[Score, Shard]:
            shard = layout.shard(positions)
            patches, score = targets.patches(batch, positions), Score(tokens=len(positions))
            # The loop deals with values that are not finite. NumPy's setting is for each thread.
            with np.errstate(all="ignore"):
                outputs, backward = forward(ops, net, shard, dropout, patches)
                for patch, own in zip(patches, outputs, strict=True):
                    score += patch.score(own, batch, positions, scale)
                if scale is not None:
                    backward(outputs)
            return score, shard

        # Shards divide the scored tokens, not the texts: they come out even, and their gradients still add up.
        worthwhile = max(_HARMLESS_SHARDS, int(math.sqrt(len(batch) * self._n_packed / _WORK_PER_TURN)))
        n_shards = min(team.size, worthwhile, max(1, len(scored) // MIN_SHARD_TOKENS))
        shares = zip(self._ops, np.array_split(scored, n_shards), strict=False)
        scores, shards = zip(*team.run([partial(run_shard, *share) for share in shares]), strict=True)
        if scale is not None:
            tables = [partial(self._add_to_table, slot, shards, dropout) for slot in range(len(net.tables))]
            keys = [*self._body, *(patch.targets for patch in targets.whole_patches())]
            team.run([*tables, *stages.collecting(keys, n_shards, team.size)])
            self._parameters.reached[:] = True
        return sum(scores, Score())

    def _pack_head(self, may_fold: bool) -> Targets:
        """Folding would change which class is guessed, so only training does it."""
        folding, output, targets = self._folding, self._net.output, self._targets
        if may_fold and folding and folding.holds(output.get_param("W"), output.get_param("b")):
            targets = folding.targets
        for patch in targets.whole_patches():
            self._stages.pack(patch.targets)
        return targets

    def _add_to_table(self, slot: int, shards: tuple[Shard, ...], dropout: Dropout) -> None:
        for ops, shard in zip(self._ops, shards, strict=False):
            own = slice(*shard.types.bounds[slot : slot + 2])
            backprop_embed(ops.d_embedded[own], shard.types.table_rows[own], dropout.masks[slot], self._d_tables[slot])
