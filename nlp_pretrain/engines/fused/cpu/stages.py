"""A network's stages: what all its shards share in a step."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from thinc.api import Model

from ....objectives import Patch
from ...parameters import Parameters
from ..recognise import Architecture, Block
from .maxout import GAIN, IS_UNIT, SHIFT
from .product import Array
from .stage import Scratch, Stage, zeros
from .weights import add_weight_gradients, pack

Task = Callable[[], None]


class Small:
    """Some of the store's vectors as padded rows of one array, with a gradient like it for each shard."""

    def __init__(self, rows: dict[int, tuple[Array, Array]], shape: tuple[int, int], n_shards: int) -> None:
        self._rows = rows
        self.values, self.gradients = zeros(np.float32, *shape), zeros(np.float32, n_shards, *shape)

    def refresh(self) -> None:
        for row, (values, _) in self._rows.items():
            self.values[row, : len(values)] = values

    def add_gradients(self, n_shards: int) -> None:
        sums = self.gradients[:n_shards].sum(axis=0)
        for row, (_, gradients) in self._rows.items():
            gradients += sums[row, : len(gradients)]


class Stages:
    def __init__(self, net: Architecture, patches: Sequence[Patch], store: Parameters, precision: str, n_shards: int):
        self._store, self._precision, self._n_shards = store, precision, n_shards
        self._local = threading.local()
        # By node id and first output column.
        self.all: dict[tuple[int, int | None], tuple[Stage, Small]] = {}
        self._add_block(net.mix, len(net.embeddings), is_winograd=False)
        for block in net.layers:
            # Masked tokens seldom stand together, so the last layer's tiles would be mostly empty.
            has_runs = block is not net.layers[-1] or not all(patch.targets.only_masked for patch in patches)
            self._add_block(block, 2 * net.window + 1, is_winograd=net.window == 1 and has_runs)
        if net.hidden:
            self._add_block(net.hidden, 1, is_winograd=False)
        for patch in patches:
            self._add_linear(net.output, patch.columns)
        if net.static_vectors:
            self._add_linear(net.static_vectors, slice(None))
        self._largest_first = sorted(self.all.values(), key=lambda both: -both[0].packed.forward.size)

    def scratch(self, stage: Stage) -> Scratch:
        """Each thread has its own, which stages of one shape share."""
        own, shape = vars(self._local), (stage.shape, stage.width)
        if shape not in own:
            own[shape] = stage.new_scratch()  # type: ignore[index]
        return own[shape]  # type: ignore[index]

    def packing(self) -> list[Task]:
        return [partial(self._pack, *both) for both in self._largest_first]

    def collecting(self, n_shards: int, n_threads: int) -> Iterator[Task]:
        """Tasks that add the shards' gradients to the store. No two touch the same place."""
        work = {stage: stage.register[:n_shards, 0].sum() * stage.packed.forward.size for stage, _ in self.all.values()}
        left = sum(work.values())
        for stage in sorted(work, key=work.__getitem__, reverse=True):
            group, per_group = 0, max(1, work[stage] // stage.n_groups)
            while group < stage.n_groups:
                # Tasks shrink as the work runs out, so that they are few and yet the threads end together.
                stop = min(stage.n_groups, group + 1 + left // (2 * n_threads * per_group))
                yield partial(self._collect, stage, n_shards, group, stop)
                group, left = stop, max(0, left - (stop - group) * per_group)
        yield from (partial(small.add_gradients, n_shards) for _, small in self.all.values())

    def _pack(self, stage: Stage, small: Small) -> None:
        small.refresh()
        pack(stage.weights, stage.weights.reshape(1, -1), stage.packed, self.scratch(stage))

    def _collect(self, stage: Stage, n_shards: int, group: int, stop: int) -> None:
        add_weight_gradients(
            stage.register[:n_shards], stage.kept(0, 0), group, stop, self.scratch(stage), stage.gradients
        )

    def _add_block(self, block: Block, size: int, is_winograd: bool) -> None:
        weights, biases = self._views(block.maxout, "W"), self._views(block.maxout, "b")
        units, n_pieces = biases[0].shape
        stage = self._stage([each.reshape(units, n_pieces, size, -1) for each in weights], is_winograd)
        rows = {piece: (biases[0][:, piece], biases[1][:, piece]) for piece in range(n_pieces)}
        rows |= {GAIN: self._views(block.norm, "G"), SHIFT: self._views(block.norm, "b")}
        small = Small(rows, (n_pieces - GAIN, stage.width), self._n_shards)
        small.values[IS_UNIT, :units] = 1
        self.all[block.maxout.id, None] = stage, small

    def _add_linear(self, node: Model, columns: slice) -> None:
        stage = self._stage([each[columns, None, None] for each in self._views(node, "W")], is_winograd=False)
        rows = {0: self._views(node, "b", columns)} if "b" in node.param_names else {}
        self.all[node.id, columns.start] = stage, Small(rows, (1, stage.width), self._n_shards)

    def _stage(self, views: list[Array], is_winograd: bool) -> Stage:
        return Stage(views[0], views[1], is_winograd, self._precision, self._n_shards)

    def _views(self, node: Model, key: str, part: slice = slice(None)) -> tuple[Array, Array]:
        tensor = self._store.find(node, key)
        return tensor.of(self._store.values)[part], tensor.of(self._store.gradients)[part]
