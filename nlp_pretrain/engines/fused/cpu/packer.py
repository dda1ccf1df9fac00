"""The kernels' copies of the parameters: packed at the start of a step, with their gradients collected at its end."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from thinc.api import Model

from ....jit.arrays import Floats, Ints, aligned_zeros, round_up
from ....jit.calls import Call, recorded
from ...parameters import Parameters
from .gemm.matrix import GROUP, GemmBuffers, PackedMatrix, SavedActivations, Scratch, WeightLayout
from .gemm.microkernel import PANEL
from .gemm.prefetch import new_prefetch_queue
from .gemm.sampling import SAMPLING_THRESHOLD
from .gemm.weights import add_weight_gradients, pack_weights

# Between the shards' dither seeds. Shards of a usual size then share no noise.
_DITHER_SPACING = 499


class PackedVectors:
    """A layer's biases and gains, copied from the store into one padded array, with a gradient for each shard."""

    def __init__(
        self,
        parameters: Parameters,
        shape: tuple[int, int],
        *,
        sources: Ints,
        destinations: Ints,
        n_shards: int,
        trained: slice,
    ) -> None:
        """`values.flat[destinations] = parameters.values[sources]`.

        A destination with n sources is the bias of a folded class. It is raised by log(n), and they share its gradient.
        Only the `trained` sources get a gradient from here. Two copies that both added one would race.
        """
        self._parameters = parameters
        self._sources = sources.astype(np.int64)
        self._destinations = destinations.astype(np.int64)
        self._counts = np.bincount(destinations)[destinations]
        self._trained = trained
        self.values = aligned_zeros(shape)
        self.gradients = aligned_zeros((n_shards, *shape))

    def pack(self) -> Call:
        offsets = np.log(self._counts).astype(np.float32)
        return _pack_vectors(self._parameters.values, self._sources, self._destinations, offsets, self.values.ravel())

    def add_gradients(self, n_shards: int) -> Call:
        sources, destinations = self._sources[self._trained], self._destinations[self._trained]
        shares = (1 / self._counts[self._trained]).astype(np.float32)
        by_shard = self.gradients[:n_shards].reshape(n_shards, -1)
        return _add_vector_gradients(self._parameters.gradients, sources, destinations, shares, by_shard)


@recorded
def _pack_vectors(store: Floats, sources: Ints, destinations: Ints, offsets: Floats, values: Floats) -> None:
    for i in range(len(sources)):
        values[destinations[i]] = store[sources[i]] + offsets[i]


@recorded
def _add_vector_gradients(store: Floats, sources: Ints, destinations: Ints, shares: Floats, by_shard: Floats) -> None:
    for i in range(len(sources)):
        total = np.float32(0)
        for shard in range(len(by_shard)):
            total += by_shard[shard, destinations[i]]
        store[sources[i]] += total * shares[i]


Packed: TypeAlias = PackedMatrix | PackedVectors


class Packer:
    """Makes the ops' packed parameters, their buffers, and the tasks that work on them."""

    def __init__(self, parameters: Parameters, precision: str, n_threads: int) -> None:
        self.parameters = parameters
        self.precision = precision
        self._n_threads = n_threads
        self._dither_seeds = np.zeros(n_threads, np.int64)
        # For the window layers' backward pass. 0 turns sampling off. Recorded calls read it.
        self.sampling_threshold = np.full(1, SAMPLING_THRESHOLD if precision == "int8" else 0, np.float32)
        self.saved: dict[tuple[PackedMatrix, int], SavedActivations] = {}
        # Matrices of one shape share these: scratch space within a shard, and sums of dW within a thread.
        self._scratch: dict[tuple[int, ...], Scratch] = {}
        self._gradient_sums: dict[tuple[int, int], Floats] = {}
        self._prefetches = np.stack([new_prefetch_queue()] * n_threads)

    def matrix(
        self,
        node: Model,
        *,
        row_width: int,
        first_rows: Ints,
        columns: Ints,
        rows_per_output: int = 1,
        n_pieces: int = 1,
        use_winograd: bool = False,
    ) -> PackedMatrix:
        """Some of a layer's `W`, viewed as rows of `row_width`.

        The `rows_per_output` rows from `first_rows[i]` on are the weights of column `columns[i]` of the product.
        """
        span = self.parameters.find(node, "W").span
        order = np.argsort(columns, kind="stable")
        output_step = n_pieces * PANEL
        n_outputs = round_up(int(columns.max()) + 1, output_step)
        layout = WeightLayout(
            values=self.parameters.values[span].reshape(-1, row_width),
            gradients=self.parameters.gradients[span].reshape(-1, row_width),
            rows_per_output=rows_per_output,
            bounds=np.searchsorted(columns[order], np.arange(n_outputs + 1)),
            first_rows=first_rows[order],
        )
        return PackedMatrix(
            layout,
            precision=self.precision,
            n_shards=self._n_threads,
            output_step=output_step,
            use_winograd=use_winograd,
        )

    def vectors(
        self, shape: tuple[int, int], *, sources: Ints, destinations: Ints, trained: slice = slice(None)
    ) -> PackedVectors:
        return PackedVectors(
            self.parameters,
            shape,
            sources=sources,
            destinations=destinations,
            n_shards=self._n_threads,
            trained=trained,
        )

    def store_indices(self, node: Model, key: str) -> Ints:
        span = self.parameters.find(node, key).span
        return np.arange(span.start, span.stop)

    def gemm_buffers(self, matrix: PackedMatrix, shard: int, n_rows: int) -> GemmBuffers:
        """For a shard that multiplies up to `n_rows` rows by the matrix."""
        saved = self.saved.get((matrix, shard))
        if saved is None or len(saved.tile_bounds) <= n_rows:
            saved = self.saved[matrix, shard] = matrix.new_saved(shard, n_rows)
        key = shard, matrix.output_step, *matrix.shape
        if key not in self._scratch:
            self._scratch[key] = matrix.new_scratch(self._dither_seeds[shard:])
        return GemmBuffers(matrix.packed, saved, self._scratch[key])

    def seed_dither(self, seed: int) -> None:
        self._dither_seeds[:] = seed + _DITHER_SPACING * np.arange(self._n_threads)

    def packing_tasks(self, packed: Sequence[Packed]) -> Iterator[list[Call]]:
        """A matrix that is more than a thread's share is divided by its points, though each part reads all of W."""
        matrices = _matrices(packed)
        share = sum(matrix.size for matrix in matrices) / self._n_threads
        for matrix in matrices:
            n_points = matrix.shape[0]
            step = math.ceil(n_points / math.ceil(matrix.size / share))
            for first in range(0, n_points, step):
                points = first, min(first + step, n_points)
                yield [pack_weights(matrix.layout, points, matrix.packed, matrix.new_scratch(self._dither_seeds))]
        yield [each.pack() for each in packed if isinstance(each, PackedVectors)]

    def gradient_tasks(self, packed: Sequence[Packed], n_shards: int) -> Iterator[list[Call]]:
        """Tasks that add the shards' gradients to the store's. No two write to the same place."""
        for matrix in _matrices(packed):
            n_points, n_inputs, _ = matrix.shape
            if (n_points, n_inputs) not in self._gradient_sums:
                self._gradient_sums[n_points, n_inputs] = aligned_zeros((self._n_threads, n_points, GROUP, n_inputs))
            sums = self._gradient_sums[n_points, n_inputs]
            template = matrix.new_saved(0, 0)
            for group in range(matrix.n_groups):
                yield [
                    add_weight_gradients(
                        matrix.headers[:n_shards], template, group, sums, self._prefetches, matrix.layout
                    )
                ]
        yield from ([each.add_gradients(n_shards)] for each in packed if isinstance(each, PackedVectors))


def _matrices(packed: Sequence[Packed]) -> list[PackedMatrix]:
    """The largest first, so that the threads finish together."""
    return sorted((each for each in packed if isinstance(each, PackedMatrix)), key=lambda matrix: -matrix.size)
