"""The forward and backward pass over one shard of a batch, in terms of a device's ops.

As in Thinc, an op's `forward` returns its output and a function for the backward pass. The op keeps its parameters'
gradients for the engine to collect, and the gradient of its input may overwrite that input.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

from ...jit.arrays import Floats, Ints
from ...objectives import Targets

# From the gradient of an op's output to that of its input.
Backprop: TypeAlias = Callable[[Floats], Floats]


@dataclass(frozen=True, kw_only=True)
class ReceptiveField:
    """The rows of the batch's padded matrix that a shard computes."""

    # `rows[i]` lists those that layer i reads, and so `rows[i + 1]` those that it writes. The last are the scored rows.
    rows: list[Ints]
    # For each row that layer i writes, where its window starts in `rows[i]`.
    starts: list[Ints]


class Shard(Protocol):
    @property
    def field(self) -> ReceptiveField: ...

    def fork(self, states: Floats, count: int) -> tuple[list[Floats], Callable[[list[Floats]], Floats]]:
        """Copies of the scored rows' states, and a function that sums the copies' gradients."""


ShardT = TypeVar("ShardT", bound=Shard, contravariant=True)
# A device's form of the output for one term of the loss.
OutputT = TypeVar("OutputT")


class EmbedOp(Protocol[ShardT]):
    def forward(self, shard: ShardT) -> tuple[Floats, Callable[[Floats], None]]:
        """A vector for each of `shard.field.rows[0]`, which is zero for padding."""


class LayerOp(Protocol[ShardT]):
    def forward(self, shard: ShardT, inputs: Floats, *, rows: Ints, starts: Ints) -> tuple[Floats, Backprop]:
        """A vector for each of `rows`, from the window of `inputs` that begins at its entry of `starts`."""


class HeadOp(Protocol[ShardT, OutputT]):
    def forward(self, shard: ShardT, states: Floats, targets: Targets) -> tuple[list[OutputT], Callable[[], Floats]]:
        """An output for each of `targets.terms()`. The backward pass finds their gradients in their place."""


def encode(
    shard: ShardT, embed: EmbedOp[ShardT], layers: Sequence[LayerOp[ShardT]]
) -> tuple[Floats, Callable[[Floats], None]]:
    """The states of the shard's scored rows, and the encoder's backward pass."""
    states, backprop_embed = embed.forward(shard)
    backprops = []
    for layer, rows, starts in zip(layers, shard.field.rows[1:], shard.field.starts, strict=True):
        states, backprop_layer = layer.forward(shard, states, rows=rows, starts=starts)
        backprops.append(backprop_layer)

    def backprop(d_states: Floats) -> None:
        for backprop_layer in reversed(backprops):
            d_states = backprop_layer(d_states)
        backprop_embed(d_states)

    return states, backprop


def apply_heads(
    shard: ShardT, heads: Mapping[str, HeadOp[ShardT, OutputT]], targets: Mapping[str, Targets], states: Floats
) -> tuple[list[OutputT], Callable[[], Floats]]:
    """The outputs for all the heads' terms in order, and a backward pass that returns the gradient of the states."""
    if len(heads) == 1:
        ((name, head),) = heads.items()
        return head.forward(shard, states, targets[name])
    # Each head's gradient overwrites its input, so each needs its own.
    copies, backprop_fork = shard.fork(states, len(heads))
    outputs = []
    backprops = []
    for (name, head), copy in zip(heads.items(), copies, strict=True):
        head_outputs, backprop_head = head.forward(shard, copy, targets[name])
        outputs += head_outputs
        backprops.append(backprop_head)
    return outputs, lambda: backprop_fork([backprop_head() for backprop_head in backprops])
