"""A layer's biases and gains, copied from the store into padded rows of one array."""

from collections.abc import Sequence

import numpy as np

from ....jit.calls import Call, deferred
from ...parameters import Parameters
from .product import Array
from .stage import zeros


class Small:
    def __init__(self, store: Parameters, shape: Sequence[int], sources: Array, places: Array, n_shards: int) -> None:
        """The store's value at each of `sources` belongs at that of `places`. A folded place stands for several."""
        self._store, self._map = store, (sources.astype(np.int64), places.astype(np.int64))
        self._counts = np.bincount(places)[places]
        self.values, self.gradients = zeros(np.float32, *shape), zeros(np.float32, n_shards, *shape)

    def refresh(self) -> Call:
        return _refresh(self._store.values, *self._map, np.log(self._counts).astype("f"), self.values.ravel())

    def add_gradients(self, n_shards: int) -> Call:
        by_shard = self.gradients[:n_shards].reshape(n_shards, -1)
        return _add_gradients(self._store.gradients, *self._map, (1 / self._counts).astype("f"), by_shard)


@deferred
def _refresh(store: Array, sources: Array, places: Array, offsets: Array, values: Array) -> None:
    for i in range(len(sources)):
        values[places[i]] = store[sources[i]] + offsets[i]


@deferred
def _add_gradients(store: Array, sources: Array, places: Array, shares: Array, by_shard: Array) -> None:
    for i in range(len(sources)):
        summed = np.float32(0)
        for shard in range(len(by_shard)):
            summed += by_shard[shard, places[i]]
        store[sources[i]] += summed * shares[i]
