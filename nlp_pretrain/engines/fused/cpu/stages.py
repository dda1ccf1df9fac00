"""A network's stages: what all its shards share in a step."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from thinc.api import Model

from ....jit.calls import Call
from ....jit.target import LANES
from ....objectives import Patch, Targets
from ...parameters import Parameters
from ..recognise import Architecture, Block
from .folding import Folding
from .maxout import GAIN, IS_UNIT, SHIFT
from .product import PANEL, Array
from .small import Small
from .stage import GROUP, Kept, Packed, Scratch, Source, Stage, padded, zeros
from .weights import add_weight_gradients, pack


class Stages:
    """`matrices` and `vectors` are by node id. The mixing block has a matrix for each slot, the head for each patch."""

    def __init__(self, net: Architecture, targets: Targets, store: Parameters, precision: str, n_threads: int) -> None:
        self._store, self._precision, self._n_threads = store, precision, n_threads
        self.matrices: dict[Any, Stage] = {}
        self.vectors: dict[Any, Small] = {}
        self._kept: dict[Any, Kept] = {}
        self._scratches: dict[Any, Scratch] = {}
        self._sums: dict[Any, Array] = {}
        self._seeds = np.zeros(n_threads, np.int64)
        for slot in range(len(net.embeddings)):
            self._add_maxout((net.mix.maxout.id, slot), net.mix, range(slot, slot + 1), net.width, False)
        for block in net.layers:
            # Masked tokens seldom stand together, so the last layer's tiles would be mostly empty.
            is_winograd = net.window == 1 and not (block is net.layers[-1] and targets.only_masked)
            self._add_maxout(block.maxout.id, block, range(2 * net.window + 1), net.width, is_winograd)
        if net.hidden:
            self._add_maxout(net.hidden.maxout.id, net.hidden, range(1), net.width, False)
        for block in net.blocks:
            self._add_norm(block)
        if static := net.static_vectors:
            self._add_linear(static.id, static, *[np.arange(net.width)] * 2)
        self._body = list(self.matrices | self.vectors)
        for patch in targets.whole_patches():
            self.add_patch(net.output, patch)
        self.n_weights = sum(stage.size for stage in self.matrices.values())

    def add_patch(self, output: Model, patch: Patch, *, folding: Folding | None = None) -> None:
        rows = np.arange(output.get_dim("nO"))[patch.columns]
        self._add_linear(patch.targets, output, rows, folding.folded_of if folding else np.arange(len(rows)))

    def seed_dither(self, seed: int) -> None:
        # Far enough apart that shards of a usual size share no noise.
        self._seeds[:] = seed + 499 * np.arange(self._n_threads)

    def product(self, key: Any, shard: int, n_rows: int) -> tuple[Packed, Kept, Scratch]:
        """What a shard multiplies with. Its stages of one shape share their scratch."""
        stage = self.matrices[key]
        if (key, shard) not in self._kept or len(self._kept[key, shard].bounds) <= n_rows:
            self._kept[key, shard] = stage.new_kept(shard, n_rows)
        if (shape := (shard, stage.shape, stage.slab)) not in self._scratches:
            self._scratches[shape] = stage.new_scratch(self._seeds[shard:])
        return stage.packed, self._kept[key, shard], self._scratches[shape]

    def packing(self, targets: Targets, with_body: bool = True) -> Iterator[list[Call]]:
        stages, smalls = self._chosen(targets, with_body)
        yield from ([pack(stage.source, stage.packed, stage.new_scratch(self._seeds))] for stage in stages)
        yield [small.refresh() for small in smalls]

    def collecting(self, targets: Targets, n_shards: int) -> Iterator[list[Call]]:
        """Tasks that add the shards' gradients to the store. No two touch the same place."""
        stages, smalls = self._chosen(targets, with_body=True)
        for stage in stages:
            shards = stage.register[:n_shards], stage.new_kept(0, 0)
            if (shape := stage.shape[:2]) not in self._sums:
                self._sums[shape] = zeros(np.float32, self._n_threads, shape[0], GROUP, shape[1])
            for group in range(stage.n_groups):
                yield [add_weight_gradients(*shards, group, self._sums[shape], stage.source)]
        yield from ([small.add_gradients(n_shards)] for small in smalls)

    def _chosen(self, targets: Targets, with_body: bool) -> tuple[list[Stage], list[Small]]:
        """The largest come first, so that the threads end together."""
        keys = [*(self._body if with_body else []), *(patch.targets for patch in targets.whole_patches())]
        stages = sorted((self.matrices[key] for key in keys if key in self.matrices), key=lambda stage: -stage.size)
        return stages, [self.vectors[key] for key in keys if key in self.vectors]

    def _add_maxout(self, key: Any, block: Block, places: range, width: int, is_winograd: bool) -> None:
        """Its inputs are side by side, each `width` long, and this stage takes those at `places`."""
        n_inputs = block.maxout.get_dim("nI") // width
        n_units, n_pieces = block.maxout.get_dim("nO"), block.maxout.get_dim("nP")
        # Thinc has the outputs by unit and then piece. Here each piece of a vector of units stands together.
        vectors, lanes = np.divmod(np.arange(n_units)[:, None], LANES)
        outputs = ((vectors * n_pieces + np.arange(n_pieces)) * LANES + lanes).ravel()
        rows = np.arange(len(outputs)) * n_inputs + places.start
        self._add_matrix(key, block.maxout, width, len(places), rows, outputs, is_winograd, n_pieces)

    def _add_norm(self, block: Block) -> None:
        n_units, n_pieces = block.maxout.get_dim("nO"), block.maxout.get_dim("nP")
        shape = n_rows, width = n_pieces - GAIN, padded(n_units)
        sources = [self._indices(*each) for each in [(block.maxout, "b"), (block.norm, "G"), (block.norm, "b")]]
        biases = (np.arange(n_units)[:, None] + width * np.arange(n_pieces)).ravel()
        places = [biases, *((n_rows + row) * width + np.arange(n_units) for row in (GAIN, SHIFT))]
        small = Small(self._store, shape, np.concatenate(sources), np.concatenate(places), self._n_threads)
        small.values[IS_UNIT, :n_units] = 1
        self.vectors[block.maxout.id] = small

    def _add_linear(self, key: Any, node: Model, rows: Array, outputs: Array) -> None:
        self._add_matrix(key, node, node.get_param("W").shape[-1], 1, rows, outputs, False, 1)
        if "b" in node.param_names:
            shape = 1, self.matrices[key].shape[2]
            self.vectors[key] = Small(self._store, shape, self._indices(node, "b")[rows], outputs, self._n_threads)

    def _add_matrix(
        self, key: Any, node: Model, width: int, size: int, rows: Array, outputs: Array, is_winograd: bool, pieces: int
    ) -> None:
        store, span, order = self._store, self._store.find(node, "W").span, np.argsort(outputs, kind="stable")
        bounds = np.searchsorted(outputs[order], np.arange(padded(outputs.max() + 1, pieces * PANEL) + 1))
        views = (flat[span].reshape(-1, width) for flat in (store.values, store.gradients))
        source = Source(next(views), next(views), size, bounds, rows[order])
        self.matrices[key] = Stage(source, is_winograd, PANEL * pieces, self._precision, self._n_threads)

    def _indices(self, node: Model, key: str) -> Array:
        span = self._store.find(node, key).span
        return np.arange(span.start, span.stop)
