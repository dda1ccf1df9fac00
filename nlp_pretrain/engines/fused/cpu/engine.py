"""A step on all threads, in three phases: pack the weights, run each shard forward and backward, sum the gradients.

A shard's forward and backward passes are each one replay of recorded calls, so only its loss holds the GIL for long.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ....data.batch import Batch
from ....jit.arrays import Ints
from ....jit.calls import CallSequence, Phase
from ....jit.thread_pool import ThreadPool
from ....objectives import Targets, TrainingData
from ....objectives.mix import joint_targets
from ....utils.stats import LossStats
from ...parameters import Parameters
from ..dropout import Dropout
from ..network import apply_heads, encode
from ..specs import NetworkSpec
from .gemm.arithmetic import HAS_INTEGER_GEMM
from .gemm.matrix import PackedMatrix
from .layers import EMBED_OPS, HEAD_OPS, LAYER_OPS
from .layers.base import Context, TermOutput
from .packer import Packed, Packer
from .shards import BatchLayout, Shard, lay_out, split_evenly
from .softmax import with_softmax_kernel

# In a smaller shard, most of a chunk would be empty.
_MIN_SHARD_TOKENS = 24
# A shard's loss holds the GIL for about 0.15 ms. With n shards, waiting for it costs more than the gemms once the
# batch's words times the number of packed weights fall below n^2 times this.
_WORK_PER_GIL_TURN = 30e6
# Up to this many shards, the wait hardly matters.
_ALWAYS_WORTHWHILE_SHARDS = 8
_WARM_UP_TOKENS = 100


def cpu_precision(requested: str) -> str:
    """The precision that `run.precision` means on this processor."""
    if requested != "auto":
        return requested
    return "int8" if HAS_INTEGER_GEMM else "fp32"


class _Recording(NamedTuple):
    forward: CallSequence
    # For each term of the loss.
    outputs: list[TermOutput]
    backward: CallSequence


@dataclass
class _Program:
    """The tasks of a step, for one choice of the heads' targets: their own, or their foldings'."""

    head_targets: Mapping[str, Targets]
    # The terms of all the heads.
    targets: Targets
    packed: list[Packed]
    packing: Phase
    # By shard index.
    recordings: dict[int, _Recording] = field(default_factory=dict)
    # By the number of shards.
    gradient_phases: dict[int, Phase] = field(default_factory=dict)


class CpuEngine:
    name = "fused"
    fallback_reason: str | None = None

    def __init__(
        self,
        spec: NetworkSpec,
        parameters: Parameters,
        targets: Mapping[str, Targets],
        data: TrainingData,
        *,
        pool: ThreadPool,
        precision: str,
    ) -> None:
        """`targets` are by the name of the head."""
        self.precision = precision
        self._spec = spec
        self._parameters = parameters
        self._pool = pool
        self._dropout = Dropout(spec)
        self._packer = Packer(parameters, precision, pool.size)
        self._shards: list[Shard] = []

        targets = {name: with_softmax_kernel(targets[name]) for name in spec.heads}
        only_masked = all(each.only_masked for each in targets.values())
        context = Context(network=spec, packer=self._packer, data=data, only_masked=only_masked)
        self._embed = EMBED_OPS[type(spec.embed)](spec.embed, context)
        self._layers = [LAYER_OPS[type(layer)](layer, context) for layer in spec.layers]
        self._heads = {name: HEAD_OPS[type(head)](head, context, targets[name]) for name, head in spec.heads.items()}

        self._unfolded = self._build_program(targets, is_folded=False)
        self._n_weights = sum(each.size for each in self._unfolded.packed if isinstance(each, PackedMatrix))
        self._foldings = {name: head.folding for name, head in self._heads.items() if head.folding}
        self._folded = None
        if self._foldings:
            folded_targets = {name: folding.targets for name, folding in self._foldings.items()}
            self._folded = self._build_program(targets | folded_targets, is_folded=True)
            unfolded_only = [each for each in self._unfolded.packed if each not in self._folded.packed]
            self._unfolded_packing = Phase(self._packer.packing_tasks(unfolded_only))

    def warm_up(self, batch: Batch) -> None:
        """Load or compile the kernels now, so that no step's time includes that."""
        with self._parameters.discarding_gradients():
            self.run(batch.truncate(_WARM_UP_TOKENS), 0.0)

    def count(self, batch: Batch) -> int:
        return len(self._unfolded.targets.scored(batch))

    def train(self, batch: Batch, scale: float) -> LossStats:
        return self.run(batch, scale)

    def evaluate(self, batch: Batch) -> LossStats:
        return self.run(batch, None)

    def run(self, batch: Batch, scale: float | None) -> LossStats:
        """`train`, or `evaluate` if there is no `scale`."""
        scored = self._unfolded.targets.scored(batch)
        if not len(scored):
            return LossStats()
        is_train = scale is not None
        # Folding would change which class is predicted, so only training uses it.
        program = self._folded if self._folded and is_train else self._unfolded
        layout, shares = self._pool.run(program.packing, meanwhile=lambda: self._plan(batch, scored, is_train))
        if program is self._folded and not all(folding.is_valid for folding in self._foldings.values()):
            program = self._unfolded
            self._pool.run(self._unfolded_packing)

        def run_shard(index: int) -> LossStats:
            return self._run_shard(program, self._shards[index], batch, layout, positions=shares[index], scale=scale)

        stats = self._pool.map(run_shard, range(len(shares)))
        if is_train:
            self._pool.run(self._gradient_phase(program, len(shares)))
            self._parameters.reached[:] = True
        return sum(stats, LossStats())

    def _plan(self, batch: Batch, scored: Ints, is_train: bool) -> tuple[BatchLayout, list[Ints]]:
        """Prepare the batch, and return its layout and each shard's scored tokens.

        Shards divide the scored tokens and not the texts, so they come out even. Their gradients still add up.
        """
        receptive_field = self._spec.receptive_field
        self._dropout.draw(batch.seed, is_train)
        self._packer.seed_dither(batch.seed)
        self._embed.prepare_batch(batch)
        layout = lay_out(batch, padding=receptive_field, gap=self._spec.gap)
        worthwhile = max(_ALWAYS_WORTHWHILE_SHARDS, int(math.sqrt(len(batch) * self._n_weights / _WORK_PER_GIL_TURN)))
        n_shards = min(self._pool.size, worthwhile, max(1, len(scored) // _MIN_SHARD_TOKENS))
        shares = split_evenly(scored, layout, receptive_field, n_shards)
        for index, share in enumerate(shares):
            n_rows = int(layout.row_of_token[share[-1]] - layout.row_of_token[share[0]]) + 2 * receptive_field + 1
            self._reserve(index, n_rows, len(share))
        return layout, shares

    def _run_shard(
        self,
        program: _Program,
        shard: Shard,
        batch: Batch,
        layout: BatchLayout,
        *,
        positions: Ints,
        scale: float | None,
    ) -> LossStats:
        forward, outputs, backward = program.recordings[shard.index]
        shard.fill(layout, positions)
        self._embed.prepare_shard(shard)
        terms = program.targets.batch_terms(batch, positions)
        for term, output in zip(terms, outputs, strict=True):
            rows = shard.row_indices[: len(positions)][term.rows]
            output.rows[0] = len(rows)
            output.rows[1 : 1 + len(rows)] = rows
        forward.run()
        stats = LossStats(tokens=len(positions))
        # The trainer deals with values that are not finite. NumPy's error state is for each thread.
        with np.errstate(all="ignore"):
            for term, output in zip(terms, outputs, strict=True):
                stats += term.score(output.values[: output.rows[0]], batch, positions, scale)
        if scale is not None:
            backward.run()
        return stats

    def _gradient_phase(self, program: _Program, n_shards: int) -> Phase:
        if n_shards not in program.gradient_phases:
            tables = self._embed.gradient_tasks(self._shards[:n_shards])
            program.gradient_phases[n_shards] = Phase([*tables, *self._packer.gradient_tasks(program.packed, n_shards)])
        return program.gradient_phases[n_shards]

    def _build_program(self, targets: Mapping[str, Targets], *, is_folded: bool) -> _Program:
        packed = [*self._embed.packed, *(each for layer in self._layers for each in layer.packed)]
        for name, head in self._heads.items():
            packed += head.packed_for(targets[name])
        tasks = list(self._packer.packing_tasks(packed))
        if is_folded:
            tasks.append([call for head in self._heads.values() for call in head.folding_checks()])
        return _Program(targets, joint_targets(list(targets.values())), packed, Phase(tasks))

    def _reserve(self, index: int, n_rows: int, n_scored: int) -> None:
        """If the shard is missing or too small, make one with half as much again to spare, and record its calls."""
        if index < len(self._shards):
            old = self._shards[index]
            if n_rows <= old.max_rows and n_scored <= old.max_scored:
                return
            n_rows = max(n_rows, old.max_rows * 2 // 3)
            n_scored = max(n_scored, old.max_scored * 2 // 3)
        receptive_fields = [layer.receptive_field for layer in self._spec.layers]
        shard = Shard(index, receptive_fields, self._dropout, max_rows=n_rows * 3 // 2, max_scored=n_scored * 3 // 2)
        self._shards[index : index + 1] = [shard]

        states, backprop_encoder = encode(shard, self._embed, self._layers)
        encoder_calls = shard.take_calls()
        for program in filter(None, [self._unfolded, self._folded]):
            outputs, backprop_heads = apply_heads(shard, self._heads, program.head_targets, states)
            forward = CallSequence([*encoder_calls, *shard.take_calls()])
            backprop_encoder(backprop_heads())
            program.recordings[index] = _Recording(forward, outputs, CallSequence(shard.take_calls()))
            program.gradient_phases.clear()
