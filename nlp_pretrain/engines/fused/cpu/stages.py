"""A network's stages: what all its shards share in a step."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from thinc.api import Model

from ....jit.target import LANES
from ....objectives import Patch, Targets
from ...parameters import Parameters
from ..recognise import Architecture, Block
from .folding import Folding
from .maxout import GAIN, IS_UNIT, SHIFT
from .product import PANEL, Array
from .stage import Scratch, Source, Stage, padded, zeros
from .weights import add_weight_gradients, pack

Task = Callable[[], None]


class Small:
    """Some of the store's vectors as padded rows of one array, with a gradient like it for each shard."""

    def __init__(self, store: Parameters, shape: tuple[int, int], sources: Array, places: Array, n_shards: int) -> None:
        """The store's value at each of `sources` belongs at that of `places`. A place may stand for several."""
        self._store, self._sources, self._places = store, sources, places
        counts = np.bincount(places)[places]
        self._shares, self._offsets = (1 / counts).astype(np.float32), np.log(counts).astype(np.float32)
        self.values, self.gradients = zeros(np.float32, *shape), zeros(np.float32, n_shards, *shape)

    def refresh(self) -> None:
        self.values.put(self._places, self._store.values[self._sources] + self._offsets)

    # The loop deals with values that are not finite.
    @np.errstate(all="ignore")
    def add_gradients(self, n_shards: int) -> None:
        self._store.gradients[self._sources] += self.gradients[:n_shards].sum(axis=0).take(self._places) * self._shares


class Stages:
    """`matrices` and `vectors` are by node id. The mixing block has a matrix for each slot, the head for each patch."""

    def __init__(self, store: Parameters, precision: str, n_shards: int) -> None:
        self._store, self._precision, self._n_shards = store, precision, n_shards
        self._local = threading.local()
        self.matrices: dict[Any, Stage] = {}
        self.vectors: dict[Any, Small] = {}

    def add_body(self, net: Architecture, targets: Targets) -> None:
        """All but the head's last layer."""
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

    def add_patch(self, output: Model, patch: Patch, *, folding: Folding | None = None) -> None:
        rows = np.arange(output.get_dim("nO"))[patch.columns]
        self._add_linear(patch.targets, output, rows, folding.folded_of if folding else np.arange(len(rows)))

    def scratch(self, stage: Stage) -> Scratch:
        """Each thread has its own, which stages of one shape share."""
        own = vars(self._local).setdefault("by_shape", {})
        if (key := (stage.shape, stage.slab)) not in own:
            own[key] = stage.new_scratch()
        return own[key]

    def pack(self, key: Any) -> None:
        if stage := self.matrices.get(key):
            pack(stage.source, stage.packed, self.scratch(stage))
        if small := self.vectors.get(key):
            small.refresh()

    def collecting(self, keys: list[Any], n_shards: int, n_threads: int) -> Iterator[Task]:
        """Tasks that add the shards' gradients to the store. No two touch the same place."""
        stages = [self.matrices[key] for key in keys if key in self.matrices]
        work = {stage: sum(stage.register[:n_shards, 0].tolist()) * stage.packed.forward.size for stage in stages}
        left = sum(work.values())
        for stage in sorted(stages, key=work.__getitem__, reverse=True):
            group, per_group = 0, max(1, work[stage] // stage.n_groups)
            while group < stage.n_groups:
                # Tasks shrink as the work runs out, so that they are few and yet the threads end together.
                stop = min(stage.n_groups, group + 1 + left // (2 * n_threads * per_group))
                yield partial(self._collect, stage, n_shards, group, stop)
                group, left = stop, max(0, left - (stop - group) * per_group)
        yield from (partial(self.vectors[key].add_gradients, n_shards) for key in keys if key in self.vectors)

    def _collect(self, stage: Stage, n_shards: int, group: int, stop: int) -> None:
        add_weight_gradients(
            stage.register[:n_shards], stage.kept(0, 0), group, stop, self.scratch(stage), stage.source
        )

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
        small = Small(self._store, shape, np.concatenate(sources), np.concatenate(places), self._n_shards)
        small.values[IS_UNIT, :n_units] = 1
        self.vectors[block.maxout.id] = small

    def _add_linear(self, key: Any, node: Model, rows: Array, outputs: Array) -> None:
        self._add_matrix(key, node, node.get_param("W").shape[-1], 1, rows, outputs, False, 1)
        if "b" in node.param_names:
            shape = 1, self.matrices[key].shape[2]
            self.vectors[key] = Small(self._store, shape, self._indices(node, "b")[rows], outputs, self._n_shards)

    def _add_matrix(
        self, key: Any, node: Model, width: int, size: int, rows: Array, outputs: Array, is_winograd: bool, pieces: int
    ) -> None:
        store, span, order = self._store, self._store.find(node, "W").span, np.argsort(outputs, kind="stable")
        bounds = np.searchsorted(outputs[order], np.arange(padded(outputs.max() + 1, pieces * PANEL) + 1))
        views = (flat[span].reshape(-1, width) for flat in (store.values, store.gradients))
        source = Source(next(views), next(views), size, bounds, rows[order])
        self.matrices[key] = Stage(source, is_winograd, PANEL * pieces, self._precision, self._n_shards)

    def _indices(self, node: Model, key: str) -> Array:
        span = self._store.find(node, key).span
        return np.arange(span.start, span.stop)
