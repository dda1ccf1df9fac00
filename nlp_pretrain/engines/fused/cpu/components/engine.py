"""An encoder and the components on it, on all threads. They share one pass through it, with a cloze loss too.

A shard is some whole texts, since a parser's states and a span's tokens can't be divided. It runs the encoder forward,
and its components both ways. The encoder's backward pass waits until the caller has added any other gradient.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .....data.annotation.columns import LabelledBatch
from .....jit.arrays import Floats, Ints
from .....jit.calls import CallSequence, Phase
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
from ..layers.base import Context, TermOutput
from ..packer import Packer
from ..rows import add_rows, zero_rows
from ..shards import BatchLayout, Shard, lay_out
from ..softmax import with_softmax_kernel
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


@dataclass(frozen=True, kw_only=True)
class _Recording:
    shard: Shard
    texts: Texts
    # (tokens, padded width)
    states: Floats
    d_states: Floats
    cloze_outputs: list[TermOutput]
    forward: CallSequence
    cloze_backward: CallSequence
    backward: CallSequence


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
        self._cloze_targets = None
        if cloze:
            (head,) = spec.heads.values()
            self._cloze_targets, self._cloze_weight = with_softmax_kernel(cloze[0]), cloze[1]
            self._cloze_op = HEAD_OPS[type(head)](head, context, self._cloze_targets)
            self._packed += self._cloze_op.packed_for(self._cloze_targets)
        self._packing = Phase(packer.packing_tasks(self._packed))
        self._recordings: list[_Recording] = []
        # By the number of shards: the encoder's backward pass, and the sums of the weights' gradients.
        self._final_phases: dict[int, tuple[Phase, Phase]] = {}
        # For each shard, its tokens' positions in the current batch.
        self._positions: list[Ints] = []
        self._loss = 0.0

    def forward(self, batch: LabelledBatch) -> None:
        layout, lengths = self._pool.run(self._packing, meanwhile=lambda: self._plan(batch))
        self._loss = sum(
            self._pool.map(lambda index: self._run_shard(index, batch, layout, lengths[index]), range(len(lengths)))
        )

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
        n_shards = len(self._positions)
        if n_shards not in self._final_phases:
            recordings = self._recordings[:n_shards]
            tables = self._embed.gradient_tasks([each.shard for each in recordings])
            self._final_phases[n_shards] = (
                Phase(each.backward.calls for each in recordings),
                Phase([*tables, *self._packer.gradient_tasks(self._packed, n_shards)]),
            )
        for phase in self._final_phases[n_shards]:
            self._pool.run(phase)

    def loss(self) -> float:
        return self._loss

    def _plan(self, batch: LabelledBatch) -> tuple[BatchLayout, list[Ints]]:
        """Prepare the batch, and return its layout and the lengths of each shard's texts."""
        padding = self._spec.receptive_field
        self._dropout.draw(batch.seed, is_train=True)
        self._packer.seed_dither(batch.seed)
        self._embed.prepare_batch(batch)
        n_shards = min(self._pool.size, len(batch.lengths), max(1, len(batch) // _MIN_SHARD_TOKENS))
        shard_of_text = _balance(batch.lengths, n_shards)
        shard_of_token = np.repeat(shard_of_text, batch.lengths)
        self._positions = [np.flatnonzero(shard_of_token == index) for index in range(n_shards)]
        lengths = [batch.lengths[shard_of_text == index] for index in range(n_shards)]
        for index, (positions, own) in enumerate(zip(self._positions, lengths, strict=True)):
            self._reserve(index, n_rows=len(positions) + 2 * padding * len(own), n_tokens=len(positions))
        return lay_out(batch, padding=padding, gap=padding), lengths

    def _run_shard(self, index: int, batch: LabelledBatch, layout: BatchLayout, lengths: Ints) -> float:
        recording = self._recordings[index]
        positions = self._positions[index]
        texts = recording.texts
        recording.shard.fill(layout, positions)
        self._embed.prepare_shard(recording.shard)
        texts.tokens[0] = len(positions)
        texts.bounds[0] = len(lengths)
        texts.bounds[2 : 2 + len(lengths)] = lengths.cumsum()
        texts.targets[: len(positions)] = batch.targets[positions]
        texts.loss[0] = 0
        if self._cloze_targets is None:
            recording.forward.run()
            return float(texts.loss[0])

        scored = np.flatnonzero(np.isin(positions, self._cloze_targets.scored(batch)))
        terms = list(
            zip(self._cloze_targets.batch_terms(batch, positions[scored]), recording.cloze_outputs, strict=True)
        )
        for term, output in terms:
            rows = scored[term.rows]
            output.rows[: 1 + len(rows)] = np.append(len(rows), rows)
        recording.forward.run()
        weight = self._cloze_weight
        # The trainer deals with values that are not finite. NumPy's error state is for each thread.
        with np.errstate(all="ignore"):
            loss = sum(
                term.score(out.values[: out.rows[0]], batch, positions[scored], weight).loss for term, out in terms
            )
        recording.cloze_backward.run()
        return float(texts.loss[0]) + weight * loss

    def _reserve(self, index: int, *, n_rows: int, n_tokens: int) -> None:
        """If the shard is missing or too small, make one with half as much again to spare."""
        if index < len(self._recordings):
            old = self._recordings[index].shard
            if n_rows <= old.max_rows and n_tokens <= old.max_scored:
                return
            n_rows = max(n_rows, old.max_rows * 2 // 3)
            n_tokens = max(n_tokens, old.max_scored * 2 // 3)
        receptive_fields = [layer.receptive_field for layer in self._spec.layers]
        shard = Shard(index, receptive_fields, self._dropout, max_rows=n_rows * 3 // 2, max_scored=n_tokens * 3 // 2)
        self._recordings[index : index + 1] = [self._record(shard)]
        self._final_phases.clear()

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
        cloze_outputs: list[TermOutput] = []
        if self._cloze_targets is not None:
            # The head's gradient overwrites its input.
            (copy,), _ = shard.fork(states, 1)
            cloze_outputs, backprop_cloze = self._cloze_op.forward(shard, copy, self._cloze_targets)
        forward = CallSequence(shard.take_calls())
        if self._cloze_targets is not None:
            shard.record(add_rows(backprop_cloze(), texts.tokens, d_states))
        cloze_backward = CallSequence(shard.take_calls())
        backprop_encoder(d_states)
        return _Recording(
            shard=shard,
            texts=texts,
            states=states,
            d_states=d_states,
            cloze_outputs=cloze_outputs,
            forward=forward,
            cloze_backward=cloze_backward,
            backward=CallSequence(shard.take_calls()),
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
