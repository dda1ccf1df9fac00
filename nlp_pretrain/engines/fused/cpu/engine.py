"""A step on all threads, in three phases: pack the weights, run each shard forward and backward, sum the gradients.

Each task is a replay of recorded calls, so only the calling thread runs Python.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ....data.batch import Batch
from ....jit.arrays import Ints
from ....jit.calls import Call, Phase
from ....jit.parallel import compiling_together
from ....jit.thread_pool import ThreadPool
from ....objectives import Targets, TrainingData
from ....objectives.mix import joint_targets
from ....utils.stats import LossStats
from ...parameters import Parameters
from ..dropout import Dropout
from ..network import apply_heads, encode
from ..specs import NetworkSpec
from .gemm.arithmetic import HAS_INTEGER_GEMM
from .layers import EMBED_OPS, HEAD_OPS, LAYER_OPS
from .layers.base import Context
from .losses import Losses
from .packer import Packed, Packer
from .shards import BatchLayout, Shard

# In a smaller shard, most of a chunk would be empty.
_MIN_SHARD_TOKENS = 24
_WARM_UP_TOKENS = 100


def cpu_precision(requested: str) -> str:
    """The precision that `run.precision` means on this processor."""
    if requested != "auto":
        return requested
    return "int8" if HAS_INTEGER_GEMM else "fp32"


class _Recording(NamedTuple):
    # With the losses.
    forward: list[Call]
    backward: list[Call]


class _Phases(NamedTuple):
    evaluation: Phase
    training: Phase
    gradients: Phase


@dataclass
class _Program:
    """The tasks of a step, for one choice of the heads' targets: their own, or their foldings'."""

    head_targets: Mapping[str, Targets]
    # For the terms of all the heads.
    losses: Losses
    packed: list[Packed]
    packing: Phase
    # By shard index.
    recordings: dict[int, _Recording] = field(default_factory=dict)
    # By the number of shards.
    phases: dict[int, _Phases] = field(default_factory=dict)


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
        self._lexicon = data.corpus.lexicon
        self._layout = BatchLayout(padding=spec.receptive_field, gap=spec.gap)
        self._shards: list[Shard] = []

        targets = {name: targets[name] for name in spec.heads}
        self._targets = joint_targets(list(targets.values()))
        only_masked = all(each.only_masked for each in targets.values())
        context = Context(network=spec, packer=self._packer, data=data, only_masked=only_masked)
        self._embed = EMBED_OPS[type(spec.embed)](spec.embed, context)
        self._layers = [LAYER_OPS[type(layer)](layer, context) for layer in spec.layers]
        self._heads = {name: HEAD_OPS[type(head)](head, context, targets[name]) for name, head in spec.heads.items()}

        self._foldings = {name: head.folding for name, head in self._heads.items() if head.folding}
        self._folded = None
        with compiling_together():
            self._unfolded = self._build_program(targets, is_folded=False)
            if self._foldings:
                folded_targets = {name: folding.targets for name, folding in self._foldings.items()}
                self._folded = self._build_program(dict(targets) | folded_targets, is_folded=True)
                unfolded_only = [each for each in self._unfolded.packed if each not in self._folded.packed]
                self._unfolded_packing = Phase(self._packer.packing_tasks(unfolded_only))
            # A first shard, so that all the kernels are known.
            self._reserve(0, _WARM_UP_TOKENS, _MIN_SHARD_TOKENS)
            self._phases(self._unfolded, 1)

    def warm_up(self, batch: Batch) -> None:
        """Load or compile the kernels now, so that no step's time includes that."""
        with self._parameters.discarding_gradients():
            self.run(batch.truncate(_WARM_UP_TOKENS), 0.0)

    def stop_sampling(self) -> None:
        """Backpropagate every row from now on, so that only rounding sets the gradients apart from fp32's."""
        self._packer.sampling_threshold[0] = 0

    def count(self, batch: Batch) -> int:
        return len(self._targets.scored(batch))

    def train(self, batch: Batch, scale: float) -> LossStats:
        return self.run(batch, scale)

    def evaluate(self, batch: Batch) -> LossStats:
        return self.run(batch, None)

    def run(self, batch: Batch, scale: float | None) -> LossStats:
        """`train`, or `evaluate` if there is no `scale`."""
        scored = self._targets.scored(batch)
        if not len(scored):
            return LossStats()
        is_train = scale is not None
        # Folding would change which class is predicted, so only training uses it.
        program = self._folded if self._folded and is_train else self._unfolded
        n_shards = self._pool.run(program.packing, meanwhile=lambda: self._plan(program, batch, scored, scale))
        if program is self._folded and not all(folding.is_valid for folding in self._foldings.values()):
            program = self._unfolded
            self._pool.run(self._unfolded_packing, meanwhile=lambda: program.losses.prepare_batch(batch, scale))
        phases = self._phases(program, n_shards)
        if not is_train:
            self._pool.run(phases.evaluation)
            return program.losses.read(len(scored))
        self._pool.run(phases.training)
        self._pool.run(phases.gradients, meanwhile=self._pool.run_deferred)
        self._parameters.reached[:] = True
        return program.losses.read(len(scored))

    def _plan(self, program: _Program, batch: Batch, scored: Ints, scale: float | None) -> int:
        """Point the recorded calls at the batch, and return the number of shards.

        Shards divide the scored tokens and not the texts, so they come out even. Their gradients still add up.
        """
        self._dropout.draw(batch.seed, is_train=scale is not None)
        self._packer.seed_dither(batch.seed)
        self._embed.prepare_batch(batch)
        program.losses.prepare_batch(batch, scale)
        self._layout.lay_out(batch.lengths, len(batch))
        sizes = self._layout.divide_evenly(scored, min(self._pool.size, max(1, len(scored) // _MIN_SHARD_TOKENS)))
        for index, (n_rows, n_scored) in enumerate(sizes):
            self._reserve(index, n_rows, n_scored)
        return len(sizes)

    def _phases(self, program: _Program, n_shards: int) -> _Phases:
        if n_shards not in program.phases:
            recordings = [program.recordings[index] for index in range(n_shards)]
            tables = self._embed.gradient_tasks(self._shards[:n_shards])
            program.phases[n_shards] = _Phases(
                evaluation=Phase(each.forward for each in recordings),
                training=Phase(each.forward + each.backward for each in recordings),
                gradients=Phase([*tables, *self._packer.gradient_tasks(program.packed, n_shards)]),
            )
        return program.phases[n_shards]

    def _build_program(self, targets: Mapping[str, Targets], *, is_folded: bool) -> _Program:
        packed = [*self._embed.packed, *(each for layer in self._layers for each in layer.packed)]
        for name, head in self._heads.items():
            packed += head.packed_for(targets[name])
        tasks = list(self._packer.packing_tasks(packed))
        if is_folded:
            tasks.append([call for head in self._heads.values() for call in head.folding_checks()])
        losses = Losses(joint_targets(list(targets.values())), self._lexicon, self._pool.size)
        return _Program(targets, losses, packed, Phase(tasks))

    def _reserve(self, index: int, n_rows: int, n_scored: int) -> None:
        """If the shard is missing or too small, make one with half as much again to spare, and record its calls."""
        if index < len(self._shards):
            old = self._shards[index]
            if n_rows <= old.max_rows and n_scored <= old.max_scored:
                return
            n_rows = max(n_rows, old.max_rows * 2 // 3)
            n_scored = max(n_scored, old.max_scored * 2 // 3)
        receptive_fields = [layer.receptive_field for layer in self._spec.layers]
        shard = Shard(
            index, self._layout, receptive_fields, self._dropout, max_rows=n_rows * 3 // 2, max_scored=n_scored * 3 // 2
        )
        self._shards[index : index + 1] = [shard]

        states, backprop_encoder = encode(shard, self._embed, self._layers)
        encoder_calls = shard.take_calls()
        for program in filter(None, [self._unfolded, self._folded]):
            outputs, backprop_heads = apply_heads(shard, self._heads, program.head_targets, states)
            forward = encoder_calls + program.losses.surround(shard, shard.take_calls(), outputs)
            backprop_encoder(backprop_heads())
            program.recordings[index] = _Recording(forward, shard.take_calls())
            program.phases.clear()
