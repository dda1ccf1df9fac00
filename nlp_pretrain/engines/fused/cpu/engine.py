"""Sharding a batch over threads, and summing the shards' gradients in a fixed order."""

import numpy as np

from ....data.batch import Batch
from ....data.lexicon import Ids, Lexicon
from ....data.vectors import WordVectors
from ....objectives import Score, Targets
from ....threads import Team
from ...parameters import Parameters, Tensor
from ..cone import Layout, receptive_cone
from ..dropout import Dropout
from ..features import Features
from ..network import Shard, forward
from ..recognise import Architecture
from . import kernels
from .ops import CpuOps, Weights

# Each shard writes a whole set of gradients, which a smaller one would not repay.
MIN_SHARD_TOKENS = 24


class FusedEngine:
    name, precision = "fused", "fp32"
    why_not_fused: str | None = None

    def __init__(
        self,
        architecture: Architecture,
        targets: Targets,
        lexicon: Lexicon,
        vectors: WordVectors,
        parameters: Parameters,
        team: Team,
    ) -> None:
        self._architecture, self._targets, self._parameters, self._team = (
            architecture,
            targets,
            parameters,
            team,
        )
        self._features = Features(architecture, lexicon, vectors)
        self._weights = Weights(architecture)
        self._ops = [CpuOps(architecture, self._weights, vectors) for _ in range(team.size)]
        self._largest_first = sorted(parameters.tensors, key=lambda tensor: tensor.span.start - tensor.span.stop)
        if architecture.static_vectors is not None:
            # Builds its tables now, rather than in several threads at once.
            vectors[np.zeros(1, np.int64)]

    def count(self, batch: Batch) -> int:
        return len(self._targets.scored(batch))

    def train(self, batch: Batch, scale: float) -> Score:
        return self._run(batch, scale, is_train=True)

    def evaluate(self, batch: Batch) -> Score:
        return self._run(batch, 1.0, is_train=False)

    def _run(self, batch: Batch, scale: float, is_train: bool) -> Score:
        net, scored = self._architecture, self._targets.scored(batch)
        if not len(scored):
            return Score()
        self._weights.refresh()
        layout = Layout(batch.lengths, net.reach)
        positional = self._features.positional(batch)
        dropout = Dropout(net, batch.seed, is_train)

        def run_shard(task: tuple[CpuOps, Ids]) -> tuple[Score, Shard]:
            ops, positions = task
            shard = self._shard(batch, layout, positional, positions)
            patches, score = self._targets.patches(batch, positions), Score(tokens=len(positions))
            # The loop deals with values that are not finite. NumPy's setting is for each thread.
            with np.errstate(all="ignore"):
                outputs, backward = forward(ops, net, shard, dropout, patches)
                for patch, own in zip(patches, outputs, strict=True):
                    score += patch.score(own, batch, positions, scale if is_train else None)
                if is_train:
                    backward(outputs)
            return score, shard

        # Shards divide the scored tokens, not the texts: they come out even, and their gradients still add up.
        n_shards = min(self._team.size, max(1, len(scored) // MIN_SHARD_TOKENS))
        tasks = list(zip(self._ops, np.array_split(scored, n_shards), strict=False))
        scores, shards = zip(*self._team.map(run_shard, tasks), strict=True)
        if is_train:
            self._team.map(lambda tensor: self._add_gradients(tensor, shards, dropout), self._largest_first)
            self._parameters.reached[:] = True
        return sum(scores, Score())

    def _shard(self, batch: Batch, layout: Layout, positional: dict[int, Ids], positions: Ids) -> Shard:
        net = self._architecture
        cone = receptive_cone(layout.row_of_token[positions], net.window, len(net.layers))
        type_of_row = layout.token_of_row[cone.rows[0]]
        is_token = type_of_row >= 0
        types = self._features.types(batch, positional, type_of_row[is_token])
        type_of_row[is_token] = types.of_token
        return Shard(cone, types, type_of_row)

    def _add_gradients(self, tensor: Tensor, shards: tuple[Shard, ...], dropout: Dropout) -> None:
        total, node, tables = tensor.of(self._parameters.gradients), tensor.node, self._architecture.tables
        for ops, shard in zip(self._ops, shards, strict=False):
            if node in tables:
                slot = tables.index(node)
                rows = shard.types.table_rows[slot]
                kernels.backprop_embed(ops.d_embedded, rows, dropout.masks[slot], slot, total)
                continue
            part = ops.gradients[node.id, tensor.key]
            pieces = len(part) if (node.id, tensor.key) in self._weights.by_piece else 1
            units = len(total) if pieces > 1 else 1
            kernels.add_swapped(part.reshape(pieces, units, -1), total.reshape(units, pieces, -1))
