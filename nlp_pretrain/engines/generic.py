"""The engine for any Thinc model, on the CPU or a GPU. It uses none of our kernels, and is their reference."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import cast

import numpy as np
from spacy.tokens import Doc
from thinc.api import fix_random_seed

from ..data.batch import Batch
from ..data.lexicon import Lexicon
from ..jit.arrays import Floats
from ..objectives import Targets
from ..objectives.mix import joint_targets
from ..utils.stats import LossStats
from .network import Network
from .parameters import Parameters

# Up to this size, spaCy's vocab may keep the words that it has seen, which saves making their lexemes again.
_MAX_VOCAB_SIZE = 100_000


class GenericEngine:
    name = "generic"
    precision = "fp32"

    def __init__(
        self, network: Network, targets: Mapping[str, Targets], lexicon: Lexicon, fallback_reason: str | None = None
    ) -> None:
        """`targets` are by the name of the head."""
        self.fallback_reason = fallback_reason
        self._encoder = network.encoder
        self._heads = [(head, targets[name]) for name, head in network.heads.items()]
        self._parameters = network.parameters
        self._all_targets = joint_targets([targets[name] for name in network.heads])
        self._lexicon = lexicon

    def count(self, batch: Batch) -> int:
        return len(self._all_targets.scored(batch))

    def train(self, batch: Batch, scale: float) -> LossStats:
        # Thinc's dropout draws from the global generators.
        fix_random_seed(batch.seed)
        return self.run(batch, scale)

    def evaluate(self, batch: Batch) -> LossStats:
        fix_random_seed(batch.seed)
        return self.run(batch, None)

    def run(self, batch: Batch, scale: float | None) -> LossStats:
        """`train`, or `evaluate` if there is no `scale`, without seeding the global generators."""
        if not (n_scored := self.count(batch)):
            return LossStats()
        ops = self._parameters.ops
        is_train = scale is not None
        stats = LossStats()
        with _docs(batch, self._lexicon, masked=True) as docs:
            encoded, backprop_encoder = self._encoder(docs, is_train)
            states = ops.flatten(encoded)
            d_states = ops.xp.zeros_like(states)
            for head, targets in self._heads:
                if not len(positions := targets.scored(batch)):
                    continue
                rows = ops.xp.asarray(positions)
                outputs, backprop_head = head(states[rows], is_train)
                if scale is None:
                    stats += targets.evaluate(outputs, batch, positions)
                else:
                    stats += targets.loss(outputs, batch, positions, scale)
                    d_states[rows] += backprop_head(outputs)
            if is_train:
                backprop_encoder(ops.xp.split(d_states, np.cumsum(batch.lengths)[:-1].tolist()))
                collect_gradients(self._parameters)
        return replace(stats, tokens=n_scored)


class CustomObjectiveEngine:
    """For an objective in spaCy's convention: one model, with a `loss` attribute, that does its own masking."""

    name = "generic"
    precision = "fp32"

    def __init__(self, network: Network, lexicon: Lexicon, fallback_reason: str | None) -> None:
        self.fallback_reason = fallback_reason
        (self._model,) = network.heads.values()
        self._parameters = network.parameters
        self._lexicon = lexicon

    def count(self, batch: Batch) -> int:
        return len(batch)

    def train(self, batch: Batch, scale: float) -> LossStats:
        fix_random_seed(batch.seed)
        with _docs(batch, self._lexicon, masked=False) as docs:
            outputs, backprop = self._model.begin_update(docs)
            loss, gradient = self._model.attrs["loss"](self._model.ops, docs, outputs)
            backprop(gradient)
        # By that convention, the gradient is already a mean over the batch.
        collect_gradients(self._parameters, scale * len(batch))
        return LossStats(float(loss), len(batch))

    def evaluate(self, batch: Batch) -> LossStats:
        fix_random_seed(batch.seed)
        with _docs(batch, self._lexicon, masked=False) as docs:
            loss, _ = self._model.attrs["loss"](self._model.ops, docs, self._model.predict(docs))
        return LossStats(float(loss), len(batch))


@contextmanager
def _docs(batch: Batch, lexicon: Lexicon, *, masked: bool) -> Iterator[list[Doc]]:
    """The batch's Docs. Once the vocab is full, their new lexemes are freed on leaving the block."""
    is_full = min(len(lexicon), len(lexicon.vocab)) > _MAX_VOCAB_SIZE
    with lexicon.vocab.memory_zone() if is_full else nullcontext():
        yield batch.docs(lexicon, masked)


def collect_gradients(parameters: Parameters, factor: float = 1.0) -> None:
    """Move the gradients that Thinc's layers hold into the store's, times `factor`."""
    for tensor in parameters.tensors:
        if tensor.node.has_grad(tensor.key):
            gradient = cast(Floats, tensor.node.get_grad(tensor.key))
            if factor != 1:
                gradient *= factor
            tensor.view(parameters.gradients)[...] += parameters.ops.asarray(gradient)
            gradient.fill(0)
            parameters.reached[tensor.index] = True
