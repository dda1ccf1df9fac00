"""A batch's dropout.

After a block, it is a hash of a key and the place in the padded matrix. So it is never stored, and is the same on
every device, however the batch is sharded.
"""

from typing import Any, NamedTuple

import numpy as np

from .recognise import Architecture, Block


class Drop(NamedTuple):
    # Where in the padded matrix each output row stands.
    rows: Any
    # The key and the rate, in an array that follows the draws.
    numbers: Any

    def as_scalars(self) -> tuple[Any, int, float]:
        return self.rows, int(self.numbers[0]), float(self.numbers[1])


def no_drop(rows: Any) -> Drop:
    return Drop(rows, np.zeros(2))


class Dropout:
    """A key for each block, and for each embedding a mask over the width. A draw overwrites them."""

    def __init__(self, architecture: Architecture) -> None:
        self._blocks, self._embeddings = architecture.blocks, architecture.embeddings
        self._numbers = np.zeros((len(self._blocks), 2))
        self.masks = np.ones((len(self._embeddings), architecture.width), np.float32)

    def draw(self, seed: int, is_train: bool) -> None:
        random = np.random.default_rng(seed)
        self._numbers[:, 0] = random.integers(2**32, size=len(self._blocks))
        self._numbers[:, 1] = [block.dropout * is_train for block in self._blocks]
        rates = np.array([[node.attrs.get("dropout_rate") or 0.0] for node in self._embeddings]) * is_train
        self.masks[:] = (random.random(self.masks.shape) >= rates) / (1 - rates)

    def of(self, block: Block, rows: Any) -> Drop:
        return Drop(rows, self._numbers[self._blocks.index(block)])
