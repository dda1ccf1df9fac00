"""What the CPU engine asks of an op, beyond the `forward` that fused/network.py describes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from .....data.batch import Batch
from .....jit.calls import Call
from .....objectives import Targets, TrainingData
from ... import network
from ...specs import NetworkSpec
from ..folding import Folding
from ..losses import TermOutput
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


class EmbedOp(network.EmbedOp[Shard], Protocol):
    packed: list[Packed]

    def prepare_batch(self, batch: Batch) -> None:
        """Look up the tokens' features. Called once for each batch, while other threads pack the weights."""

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
