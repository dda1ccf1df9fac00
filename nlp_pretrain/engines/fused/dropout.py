"""One batch's dropout.

After a block, it is a hash of a key and the place in the padded matrix. So it is never stored, and is the same on
every device, however the batch is sharded.
"""

from typing import Any, NamedTuple

import numpy as np

from .recognise import Architecture, Block


class Drop(NamedTuple):
    # Where in the padded matrix each output row stands.
    rows: Any
    key: int
    rate: float


class Dropout:
    """A key for each block, and for each embedding a mask over the width."""

    def __init__(self, architecture: Architecture, seed: int, is_train: bool) -> None:
        random, blocks = np.random.default_rng(seed), architecture.blocks
        keys = random.integers(2**32, size=len(blocks)).tolist()
        self._keys = {block.maxout.id: key for block, key in zip(blocks, keys, strict=True)}
        self._is_train = is_train
        rates = np.array([[node.attrs.get("dropout_rate") or 0.0] for node in architecture.embeddings]) * is_train
        self.masks = ((random.random((len(rates), architecture.width)) >= rates) / (1 - rates)).astype(np.float32)

    def of(self, block: Block, rows: Any) -> Drop:
        return Drop(rows, self._keys[block.maxout.id], block.dropout * self._is_train)
