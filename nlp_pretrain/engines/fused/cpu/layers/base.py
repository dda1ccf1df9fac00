"""What the CPU engine asks of an op, beyond the `forward` that fused/network.py describes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from .....data.batch import Batch
from .....jit.arrays import Floats, Ints
from .....jit.calls import Call
from .....objectives import Targets, TrainingData
from ... import network
from ...specs import NetworkSpec
from ..folding import Folding
from ..packer import Packed, Packer
from ..shards import Shard


@dataclass(frozen=True, kw_only=True)
class Context:
    """What ops are built from, besides their own spec."""

    network: NetworkSpec
    packer: Packer
    data: TrainingData
    # Whether the heads score masked tokens only.
    only_masked: bool


class TermOutput(NamedTuple):
    """A head's output for one term of the loss."""

    # A length-prefixed list, filled before the forward pass: which of the shard's scored rows the term covers.
    rows: Ints
    # A row for each of those. The loss overwrites it with its gradient.
    values: Floats


class EmbedOp(network.EmbedOp[Shard], Protocol):
    packed: list[Packed]

    def prepare_batch(self, batch: Batch) -> None:
        """Look up the tokens' features. Called once for each batch, while other threads pack the weights."""

    def prepare_shard(self, shard: Shard) -> None:
        """Fill the inputs of the shard's recorded calls. Called on the shard's thread, once its rows are listed."""

    def gradient_tasks(self, shards: list[Shard]) -> Iterator[list[Call]]:
        """Tasks that add the gradients of the parameters that are not in `packed` to the store's."""


class LayerOp(network.LayerOp[Shard], Protocol):
    packed: list[Packed]


class HeadOp(network.HeadOp[Shard, TermOutput], Protocol):
    # Cheaper targets that give the same gradients while they are valid, if the head has any.
    folding: Folding | None

    def packed_for(self, targets: Targets) -> list[Packed]:
        """The parameters that it needs for its own targets, or for its folding's."""

    def folding_checks(self) -> list[Call]:
        """Calls that update `folding.is_valid`."""
