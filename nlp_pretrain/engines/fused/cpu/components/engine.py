"""An encoder and the components on it, on all threads. They share one pass through it, with a cloze loss too.

A shard is some whole texts, since a parser's states and a span's tokens can't be divided. It runs the encoder forward,
and its components both ways. The encoder's backward pass waits until the caller has added any other gradient.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .....annotation.columns import LabelledBatch
from .....jit.arrays import Floats, Ints
from .....jit.calls import Call, Phase
from .....jit.parallel import compiling_together
from .....jit.thread_pool import ThreadPool
from .....objectives import Targets, TrainingData
from ....parameters import Parameters
from ...components.base import TokenComponent, op_for
from ...components.softmax import TokenSoftmax
from ...components.spans import Spans
from ...components.transitions import Dependencies, Entities
from ...dropout import Dropout
from ...network import encode
from ...specs import NetworkSpec
from ..layers import EMBED_OPS, HEAD_OPS, LAYER_OPS
from ..layers.base import Context
from ..losses import Losses
from ..packer import Packer
from ..rows import add_rows, zero_rows
from ..shards import BatchLayout, Shard
from .arc_eager import ParserOp
from .base import ComponentOp, Texts
from .biluo import RecognizerOp
from .softmax import TokenSoftmaxOp
from .spans import SpansOp

# By a base class of the spec, which is an op's first argument.
_OPS: dict[type, Callable[[Any, Packer], ComponentOp]] = {
    TokenSoftmax: TokenSoftmaxOp,
    Dependencies: ParserOp,
    Entities: RecognizerOp,
    Spans: SpansOp,
}
# In a smaller shard, most of a chunk would be empty.
_MIN_SHARD_TOKENS = 48


class _Phases(NamedTuple):
    forward: Phase
    backward: Phase
    gradients: Phase


@dataclass(frozen=True, kw_only=True)
class _Recording:
    shard: Shard
    texts: Texts
    # (tokens, padded width)
    states: Floats
    d_states: Floats
    # With the components' backward passes.
    forward: list[Call]
    backward: list[Call]


class CpuComponentEngine:
    def __init__(
        self,
        spec: NetworkSpec,
        components: Sequence[tuple[TokenComponent, int]],
        parameters: Parameters,
        data: TrainingData,
        *,
        n_columns: int,
        cloze: tuple[Targets, float] | None,
        pool: ThreadPool,
        precision: str,
    ) -> None:
        """Each component comes with its first column of targets. `cloze` is for the head of `spec`."""
        self._spec = spec
        self._n_columns = n_columns
        self._pool = pool
        self._dropout = Dropout(spec, [site for component, _ in components for site in component.dropouts])
        self._packer = packer = Packer(parameters, precision, pool.size)
        context = Context(network=spec, packer=packer, data=data, only_masked=False)
        self._embed = EMBED_OPS[type(spec.embed)](spec.embed, context)
        self._layers = [LAYER_OPS[type(layer)](layer, context) for layer in spec.layers]
        self._ops = [(op_for(component, _OPS)(component, packer), column) for component, column in components]
        self._packed = [*self._embed.packed, *(each for layer in self._layers for each in layer.packed)]
        self._packed += [each for op, _ in self._ops for each in op.packed]
        self._layout = BatchLayout(padding=spec.receptive_field, gap=spec.receptive_field)
        self._cloze_losses = None
        if cloze:
            (head,) = spec.heads.values()
            self._cloze_targets, self._cloze_weight = cloze
            self._cloze_losses = Losses(self._cloze_targets, data.corpus.lexicon, pool.size)
            self._cloze_op = HEAD_OPS[type(head)](head, context, self._cloze_targets)
            self._packed += self._cloze_op.packed_for(self._cloze_targets)
        self._recordings: list[_Recording] = []
        # By the number of shards.
        self._phases: dict[int, _Phases] = {}
        # For each shard, its tokens' positions in the current batch.
        self._positions: list[Ints] = []
        self._loss = 0.0
        with compiling_together():
            self._packing = Phase(packer.packing_tasks(self._packed))
            # A first shard, so that all the kernels are known.
            self._reserve(0, n_rows=2 * _MIN_SHARD_TOKENS, n_tokens=_MIN_SHARD_TOKENS)

    def forward(self, batch: LabelledBatch) -> None:
        self._pool.run(self._packing, meanwhile=lambda: self._plan(batch))
        self._pool.run(self._current_phases().forward)
        self._loss = sum(float(each.texts.loss[0]) for each in self._recordings[: len(self._positions)])
        if self._cloze_losses:
            self._loss += self._cloze_weight * self._cloze_losses.read(0).loss

    def states(self) -> Floats:
        width = self._spec.embed.width
        states = np.empty((sum(map(len, self._positions)), width), np.float32)
        for recording, positions in zip(self._recordings, self._positions, strict=False):
            states[positions] = recording.states[: len(positions), :width]
        return states

    def backward(self, d_states: Floats | None) -> None:
        if d_states is not None:
            for recording, positions in zip(self._recordings, self._positions, strict=False):
                recording.d_states[: len(positions), : d_states.shape[1]] += d_states[positions]
        phases = self._current_phases()
        self._pool.run(phases.backward)
        self._pool.run(phases.gradients)

    def loss(self) -> float:
        return self._loss

    def _current_phases(self) -> _Phases:
        n_shards = len(self._positions)
        if n_shards not in self._phases:
            recordings = self._recordings[:n_shards]
            tables = self._embed.gradient_tasks([each.shard for each in recordings])
            self._phases[n_shards] = _Phases(
                forward=Phase(each.forward for each in recordings),
                backward=Phase(each.backward for each in recordings),
                gradients=Phase([*tables, *self._packer.gradient_tasks(self._packed, n_shards)]),
            )
        return self._phases[n_shards]

    def _plan(self, batch: LabelledBatch) -> None:
        """Divide the batch's texts among the shards, and point the recorded calls at them."""
        self._dropout.draw(batch.seed, is_train=True)
        self._packer.seed_dither(batch.seed)
        self._embed.prepare_batch(batch)
        if self._cloze_losses:
            self._cloze_losses.prepare_batch(batch, self._cloze_weight)
        n_shards = min(self._pool.size, len(batch.lengths), max(1, len(batch) // _MIN_SHARD_TOKENS))
        shard_of_text = _balance(batch.lengths, n_shards)
        shard_of_token = np.repeat(shard_of_text, batch.lengths)
        self._positions = [np.flatnonzero(shard_of_token == index) for index in range(n_shards)]
        self._layout.lay_out(batch.lengths, len(batch))
        self._layout.divide(np.concatenate(self._positions), np.cumsum([0, *map(len, self._positions)]))
        for index, positions in enumerate(self._positions):
            lengths = batch.lengths[shard_of_text == index]
            n_rows = len(positions) + 2 * self._spec.receptive_field * len(lengths)
            self._reserve(index, n_rows=n_rows, n_tokens=len(positions))
            texts = self._recordings[index].texts
            texts.tokens[0] = len(positions)
            texts.bounds[0] = len(lengths)
            texts.bounds[2 : 2 + len(lengths)] = lengths.cumsum()
            texts.targets[: len(positions)] = batch.targets[positions]
            texts.loss[0] = 0

    def _reserve(self, index: int, *, n_rows: int, n_tokens: int) -> None:
        """If the shard is missing or too small, make one with half as much again to spare."""
        if index < len(self._recordings):
            old = self._recordings[index].shard
            if n_rows <= old.max_rows and n_tokens <= old.max_scored:
                return
            n_rows = max(n_rows, old.max_rows * 2 // 3)
            n_tokens = max(n_tokens, old.max_scored * 2 // 3)
        receptive_fields = [layer.receptive_field for layer in self._spec.layers]
        shard = Shard(
            index, self._layout, receptive_fields, self._dropout, max_rows=n_rows * 3 // 2, max_scored=n_tokens * 3 // 2
        )
        self._recordings[index : index + 1] = [self._record(shard)]
        self._phases.clear()

    def _record(self, shard: Shard) -> _Recording:
        texts = Texts(
            tokens=np.arange(-1, shard.max_scored),
            bounds=np.zeros(2 + shard.max_scored, np.int64),
            targets=np.zeros((shard.max_scored, self._n_columns), np.int32),
            first_column=0,
            loss=np.zeros(1),
        )
        states, backprop_encoder = encode(shard, self._embed, self._layers)
        d_states = shard.buffers.get("d_states", states.shape)
        shard.record(zero_rows(d_states, texts.tokens))
        for op, column in self._ops:
            op.record(shard, texts._replace(first_column=column), states, d_states)
        forward = shard.take_calls()
        if self._cloze_losses:
            # The head's gradient overwrites its input.
            (copy,), _ = shard.fork(states, 1)
            outputs, backprop_cloze = self._cloze_op.forward(shard, copy, self._cloze_targets)
            forward += self._cloze_losses.surround(shard, shard.take_calls(), outputs)
            shard.record(add_rows(backprop_cloze(), texts.tokens, d_states))
            forward += shard.take_calls()
        backprop_encoder(d_states)
        return _Recording(
            shard=shard, texts=texts, states=states, d_states=d_states, forward=forward, backward=shard.take_calls()
        )


def _balance(lengths: Ints, n_shards: int) -> NDArray[np.int64]:
    """A shard for each text: the longest first, each to the shard that has the fewest tokens."""
    shard_of_text = [0] * len(lengths)
    loads = [0] * n_shards
    sizes = lengths.tolist()
    for text in np.argsort(-lengths, kind="stable").tolist():
        shard_of_text[text] = shard = loads.index(min(loads))
        loads[shard] += sizes[text]
    return np.array(shard_of_text)
