"""A batch's dropout.

Whether a unit is dropped is a hash of a key, its row in the padded matrix and its column. So the mask is never stored,
and is the same on every device, however the batch is sharded.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...jit.arrays import Floats, Ints
from .specs import DropoutSite, NetworkSpec


class RowDropout(NamedTuple):
    # For each row of an op's output, its row in the padded matrix.
    rows: Ints
    # A view that each draw overwrites, so that a recorded call sees the current values.
    key_and_rate: NDArray[np.float64]

    @property
    def key(self) -> int:
        return int(self.key_and_rate[0])

    @property
    def rate(self) -> float:
        return float(self.key_and_rate[1])


def no_dropout(rows: Ints) -> RowDropout:
    return RowDropout(rows, np.zeros(2))


class Dropout:
    """A key for each dropout site, and for each embedding a mask over the width. `draw` overwrites them in place."""

    def __init__(self, spec: NetworkSpec, more_sites: Sequence[DropoutSite] = ()) -> None:
        self._sites = [*spec.dropouts, *more_sites]
        self._embeddings = spec.embed.embeddings
        self._keys_and_rates = np.zeros((len(self._sites), 2))
        self.embedding_masks: Floats = np.ones((len(self._embeddings), spec.embed.width), np.float32)

    def draw(self, seed: int, is_train: bool) -> None:
        if not is_train:
            self._keys_and_rates.fill(0)
            self.embedding_masks.fill(1)
            return
        random = np.random.default_rng(seed)
        self._keys_and_rates[:, 0] = random.integers(2**32, size=len(self._sites))
        self._keys_and_rates[:, 1] = [site.rate for site in self._sites]
        rates = np.array([[node.attrs.get("dropout_rate") or 0.0] for node in self._embeddings])
        self.embedding_masks[:] = (random.random(self.embedding_masks.shape) >= rates) / (1 - rates)

    def for_rows(self, site: DropoutSite, rows: Ints) -> RowDropout:
        return RowDropout(rows, self._keys_and_rates[self._sites.index(site)])
