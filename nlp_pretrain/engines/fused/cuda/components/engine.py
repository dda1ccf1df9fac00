"""An encoder and the components on it, on a GPU. They share one pass through it, with a cloze loss too.

A batch is one shard, whose scored rows are its tokens in order and then some spare ones. The host masks the batch and
sends it with its targets, and reads nothing back until `loss`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .....annotation.columns import LabelledBatch
from .....jit.arrays import Floats
from .....objectives import Targets, TrainingData
from ....parameters import Parameters
from ...components.base import TokenComponent, op_for
from ...components.softmax import TokenSoftmax
from ...components.spans import Spans
from ...components.transitions import Dependencies, Entities
from ...network import ReceptiveField, encode
from ...specs import NetworkSpec
from ..device import CudaDevice, Readback, component_source
from ..layers import EMBED_OPS, HEAD_OPS, LAYER_OPS, Context
from ..losses import Losses
from ..ops import CudaOps
from ..shards import Shard, ShardBuilder, draw_dropout
from ..tokens import Tokens, upload_tokens
from .base import ComponentOp, Texts
from .softmax import TokenSoftmaxOp
from .spans import SpansOp
from .transitions import ParserOp, RecognizerOp

# By a base class of the spec, which is an op's first argument.
_OPS: dict[type, Callable[[Any, CudaOps], ComponentOp]] = {
    TokenSoftmax: TokenSoftmaxOp,
    Dependencies: ParserOp,
    Entities: RecognizerOp,
    Spans: SpansOp,
}


class _Pass(NamedTuple):
    """What `forward` leaves for the other methods."""

    # (n_tokens, width)
    states: Floats
    # With the spare rows too, and times the loss scale.
    d_states: Floats
    backprop_encoder: Callable[[Floats], None]
    has_cloze_loss: bool


class CudaComponentEngine:
    _pass: _Pass

    def __init__(
        self,
        spec: NetworkSpec,
        components: Sequence[tuple[TokenComponent, int]],
        parameters: Parameters,
        data: TrainingData,
        *,
        cloze: tuple[Targets, float] | None,
        device: CudaDevice,
    ) -> None:
        """Each component comes with its first column of targets. `cloze` is for the head of `spec`."""
        device.compile()
        device.compile(component_source())
        self._spec = spec
        self._device = device
        self._ops = ops = CudaOps(device, parameters)
        context = Context(network=spec, ops=ops, data=data)
        self._embed = EMBED_OPS[type(spec.embed)](spec.embed, context)
        self._layers = [LAYER_OPS[type(layer)](layer, context) for layer in spec.layers]
        self._components = [(op_for(component, _OPS)(component, ops), column) for component, column in components]
        self._dropout_sites = [site for component, _ in components for site in component.dropouts]
        self._shards = ShardBuilder(device, spec, ops.buffers, only_masked=False)
        self._loss = Readback(device, 1)
        self._cloze_targets = None
        if cloze:
            (head,) = spec.heads.values()
            self._cloze_targets, weight = cloze
            self._cloze_op = HEAD_OPS[type(head)](head, context)
            self._cloze_losses = Losses(device, self._cloze_targets, data.corpus.lexicon, weight)

    def forward(self, batch: LabelledBatch) -> None:
        device = self._device
        ops = self._ops
        n_tokens = len(batch)
        padding = self._spec.receptive_field
        ops.cast_weights()
        tokens = upload_tokens(device, batch)
        dropout = draw_dropout(device, self._spec, batch.seed, is_train=True, more_sites=self._dropout_sites)
        shard = self._shards.build(batch, tokens, range(padding, n_tokens + padding * len(batch.lengths)), dropout)
        all_states, backprop_encoder = encode(shard, self._embed, self._layers)
        d_all_states = ops.buffers.get("d_states", all_states.shape)
        d_all_states.fill(0)
        states, d_states = all_states[:n_tokens], d_all_states[:n_tokens]

        self._loss.on_device.fill(0)
        if self._components:
            targets = device.upload(batch.targets.ravel(), np.int32)
            operand = ops.cast("states", states)
            for op, column in self._components:
                texts = Texts(tokens.ends, states, operand, targets[column:], batch.targets.shape[1])
                losses, gradient = op.train(shard, texts)
                device.launch("sum_losses", 1, losses, len(losses), self._loss.on_device)
                d_states += gradient
        self._loss.send()
        has_cloze_loss = self._train_cloze(shard, tokens, states, d_states)
        self._pass = _Pass(states, d_all_states, backprop_encoder, has_cloze_loss)

    def states(self) -> Floats:
        return self._pass.states.copy()

    def backward(self, d_states: Floats | None) -> None:
        device = self._device
        total = self._pass.d_states
        if d_states is not None:
            device.for_items("add_unscaled", d_states.size, d_states, d_states.size, device.loss_scale_level, total)
        self._pass.backprop_encoder(total)
        self._ops.add_gradients(1.0)

    def loss(self) -> float:
        (loss,) = self._loss.read()
        return loss + (self._cloze_losses.read().loss if self._pass.has_cloze_loss else 0.0)

    def _train_cloze(self, shard: Shard, tokens: Tokens, states: Floats, d_states: Floats) -> bool:
        """Run the cloze head both ways, and add to `d_states`. Returns whether it had any token to score."""
        if self._cloze_targets is None or not len(scored := self._cloze_targets.scored(shard.batch)):
            return False
        positions = self._device.upload(scored, np.int64)
        field = ReceptiveField(rows=[shard.field.rows[-1].take(positions)], starts=[])
        outputs, backprop = self._cloze_op.forward(
            replace(shard, field=field, scored_tokens=positions), states.take(positions, axis=0), self._cloze_targets
        )
        self._cloze_losses.launch(outputs, shard.batch, tokens, positions)
        d_states[positions] += backprop()
        return True
