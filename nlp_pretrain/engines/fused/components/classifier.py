"""A text classifier on the fused encoder's states and on word ids.

After pooling it has a row for each text, which is little work. So its own Thinc layers run, in a copy of its model
that shares their weights, and in which the layers that read Docs read a batch instead. They run on the engine's
device, but for a bag of words, which spaCy keeps on the host.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from spacy.pipeline import TextCategorizer
from thinc.api import Model

from ....annotation.columns import LabelledBatch
from ....annotation.gold import Gold
from ....jit.arrays import Floats
from ....objectives.categories import category_gradient, category_targets
from ...forward import forward_function
from ..matching import UnsupportedModel, layer_kind


class _Inputs(NamedTuple):
    # Gives an attribute's value for each token.
    attribute: Callable[[int], NDArray[np.uint64]]
    # The tokens of each text that is classified.
    texts: list[slice]
    # (n_tokens, width). The backward pass adds to `d_states`.
    states: Floats
    d_states: Floats


class Classifier:
    def __init__(self, pipe: Any) -> None:
        self.pipe = pipe
        self.labels: tuple[str, ...] = tuple(pipe.labels)
        self._is_exclusive = type(pipe) is TextCategorizer
        # Its own encoder or a listener. A bag of words has neither.
        self.tok2vec: Model | None = pipe.model.maybe_get_ref("tok2vec") if pipe.model.has_ref("tok2vec") else None
        self._model = self._on_batches(pipe.model)
        # By attribute: its value for each word id.
        self._attributes: dict[int, NDArray[np.uint64]] = {}

    def targets(self, gold: Gold) -> list[float]:
        return [gold.cats.get(label, np.nan) for label in self.labels]

    def backward(self, batch: LabelledBatch, given: Floats, states: Floats, d_states: Floats) -> float:
        """Add to `d_states` and to the layers' own gradients, and return the loss. `given` has each text's targets."""
        annotated = np.flatnonzero(~np.isnan(given).all(axis=1))
        if not len(annotated):
            return 0.0
        bounds = [0, *np.cumsum(batch.lengths).tolist()]
        texts = [slice(bounds[index], bounds[index + 1]) for index in annotated.tolist()]
        scores, backprop = self._model.begin_update(_Inputs(partial(self._attribute, batch), texts, states, d_states))
        ops: Any = self._model.ops
        scores = ops.to_numpy(scores)
        targets = category_targets(given[annotated], scores, is_exclusive=self._is_exclusive)
        backprop(ops.asarray(category_gradient(self._model, scores, targets)))
        return float(((scores - targets) ** 2).sum())

    def predict(self, texts: list[slice], states: Floats, attribute: Callable[[int], NDArray[np.uint64]]) -> Floats:
        """(texts, labels), on the host."""
        ops: Any = self._model.ops
        return ops.to_numpy(self._model.predict(_Inputs(attribute, texts, states, states)))

    def _attribute(self, batch: LabelledBatch, attribute: int) -> NDArray[np.uint64]:
        if attribute not in self._attributes:
            lexicon = batch.corpus.lexicon
            table = lexicon.table("features", [[attribute], None], np.uint64, lambda doc: doc.to_array([attribute]))
            self._attributes[attribute] = table[:, 0]
        return self._attributes[attribute][batch.words]

    def _on_batches(self, node: Model) -> Model:
        """A copy of a layer whose input is a list of Docs."""
        kind = layer_kind(node)
        if node is self.tok2vec:
            return Model("states", _read_states)
        if kind == "extract_ngrams":
            return Model("ngrams", self._read_ngrams, attrs=node.attrs, ops=node.ops)
        if kind in ("with_cpu", "chain", "concatenate"):
            n_readers = len(node.layers) if kind == "concatenate" else 1
            layers = [*map(self._on_batches, node.layers[:n_readers]), *node.layers[n_readers:]]
            forward = _run_on_host if kind == "with_cpu" else forward_function(node)
            return Model(node.name, forward, layers=layers, ops=node.ops)
        raise UnsupportedModel(f"its {node.name[:60]} layer reads Docs")

    def _read_ngrams(self, model: Model, inputs: _Inputs, is_train: bool) -> tuple[Any, Callable[[Any], list[Any]]]:
        """Keys, counts and lengths, for a sparse linear layer. A key that is repeated counts as often."""
        unigrams = inputs.attribute(model.attrs["attr"])
        sizes = range(2, model.attrs["ngram_size"] + 1)
        ops: Any = model.ops
        texts = [unigrams[text] for text in inputs.texts]
        keys = (
            [np.concatenate([text, *(ops.ngrams(size, text) for size in sizes)]) for text in texts] if sizes else texts
        )
        lengths = np.array([len(each) for each in keys], np.int32)
        return (np.concatenate(keys), np.ones(lengths.sum(), np.float32), lengths), lambda _: []


def _run_on_host(model: Model, inputs: _Inputs, is_train: bool) -> tuple[Floats, Callable[[Floats], list[Any]]]:
    """Thinc's `with_cpu`, without copying the inputs to the host."""
    ops: Any = model.ops
    outputs, backprop = model.layers[0](inputs, is_train)
    return ops.asarray(outputs), lambda d_outputs: backprop(ops.to_numpy(d_outputs))


def _read_states(model: Model, inputs: _Inputs, is_train: bool) -> tuple[list[Floats], Callable[[Any], list[Any]]]:
    def backprop(gradients: list[Floats]) -> list[Any]:
        for text, gradient in zip(inputs.texts, gradients, strict=True):
            inputs.d_states[text] += gradient
        return []

    return [inputs.states[text] for text in inputs.texts], backprop
