"""The forward and backward pass over one shard of a batch, written against a table of ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from thinc.api import Model

from ...objectives import Patch
from .dropout import Drop, Dropout
from .recognise import Architecture, Block

Array = Any
# An op's output, and a function from its gradient to that of the op's input.
Step = tuple[Array, Callable[[Array], Array]]


@dataclass(frozen=True)
class Cone:
    """`rows[i]` is the rows of the padded matrix that layer i reads, and the last is the scored rows.

    `starts[i]` gives, for each row that layer i writes, where its window starts among those that the layer reads.
    """

    rows: list[Array]
    starts: list[Array]


@dataclass(frozen=True)
class Shard:
    cone: Cone
    # The inputs to embed, in the form that the device's `embed` takes.
    types: Any
    # For each row that the first layer reads, its type, or -1 for padding.
    type_of_row: Array


class Ops(Protocol):
    """An op keeps its parameters' gradients for the engine to collect. An input's gradient may overwrite it."""

    def embed(self, block: Block, types: Any, masks: Array) -> Step:
        """Each type's embeddings, mixed by a block that has no dropout yet."""

    def block(self, block: Block, inputs: Array, drop: Drop) -> Step:
        """Maxout, layer norm and dropout."""

    def spread(self, by_type: Array, types: Array, drop: Drop) -> Step:
        """Each row's type's vector, with dropout, or zeros for padding."""

    def layer(self, block: Block, inputs: Array, starts: Array, drop: Drop) -> Step:
        """A block over the window from each start, plus the window's middle row."""

    def linear(self, linear: Model, inputs: Array, patches: Sequence[Patch]) -> Step:
        """A list of outputs, one for each patch."""


def forward(ops: Ops, net: Architecture, shard: Shard, dropout: Dropout, patches: Sequence[Patch]) -> Step:
    cone, backprops = shard.cone, []

    def take(step: Step) -> Array:
        backprops.append(step[1])
        return step[0]

    states = take(ops.embed(net.mix, shard.types, dropout.masks))
    states = take(ops.spread(states, shard.type_of_row, dropout.of(net.mix, cone.rows[0])))
    for block, starts, rows in zip(net.layers, cone.starts, cone.rows[1:], strict=True):
        states = take(ops.layer(block, states, starts, dropout.of(block, rows)))
    if net.hidden:
        states = take(ops.block(net.hidden, states, dropout.of(net.hidden, cone.rows[-1])))
    outputs = take(ops.linear(net.output, states, patches))

    def backward(gradient: Array) -> None:
        for backprop in reversed(backprops):
            gradient = backprop(gradient)

    return outputs, backward
