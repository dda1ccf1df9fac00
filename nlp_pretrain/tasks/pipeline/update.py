"""One batch's gradients, through the components' own `update`.

On fully annotated examples this equals `nlp.update`. It differs where that would go wrong:

- A component sees only the examples that are annotated for it. spaCy takes a Doc with no categories or spans as
  negative, and a token with no head as a root.
- A shared tok2vec always gets its gradient. In spaCy, none if its last listener has nothing to learn from the batch.
- A classifier can learn from probabilities.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from spacy.pipeline.tok2vec import Tok2VecListener
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Model, set_dropout_rate
from thinc.types import Floats2d

from ...data.annotation import Layer
from ...data.lexicon import MASK_TEXT
from .roles import listeners_of, model_of, with_categories
from .student import Student


class PartialParse(Example):
    """An example in which the tokens with no dependency label have no known head."""

    def get_aligned_parse(self, projectivize: bool = True) -> tuple[list[Any], list[Any]]:
        """A partial tree can't be made projective, so the arcs that cross another count as unknown too."""
        heads, deps = super().get_aligned_parse(projectivize=False)
        known = [i for i, dep in enumerate(self.get_aligned("DEP")) if dep and heads[i] is not None]
        # A root's arc comes from before the first token.
        arcs = np.array([sorted((i, heads[i])) if heads[i] != i else (-1, i) for i in known]).reshape(-1, 2)
        left, right = arcs.T
        crosses = (left[:, None] < left) & (left < right[:, None]) & (right[:, None] < right)
        kept = {
            i for i, is_crossed in zip(known, crosses.any(axis=0) | crosses.any(axis=1), strict=True) if not is_crossed
        }
        return (
            [head if i in kept else None for i, head in enumerate(heads)],
            [dep if i in kept else None for i, dep in enumerate(deps)],
        )


class SharedStates:
    """A shared tok2vec's output for a batch, and the sum of its listeners' gradients."""

    def __init__(self, model: Model, docs: list[Doc], *, is_trained: bool) -> None:
        self.states: list[Floats2d]
        self.states, backprop = model(docs, is_train=is_trained)
        self._backprop: Callable[[list[Floats2d]], object] | None = backprop if is_trained else None
        self._gradients = [model.ops.alloc2f(*states.shape) for states in self.states]

    def feed(self, listener: Tok2VecListener, docs: list[Doc], indices: list[int]) -> None:
        states = [self.states[index] for index in indices]
        listener.receive(Tok2VecListener.get_batch_id(docs), states, partial(self._accumulate, indices))

    def backprop(self) -> None:
        if self._backprop:
            self._backprop(self._gradients)

    def _accumulate(self, indices: list[int], gradients: list[Floats2d]) -> list[Floats2d]:
        for index, gradient in zip(indices, gradients, strict=True):
            self._gradients[index] += gradient
        return []


class Updater:
    def __init__(self, student: Student, *, dropout: float, mask_rate: float) -> None:
        """`mask_rate` of the words are hidden from the shared tok2vecs."""
        self._nlp = nlp = student.nlp
        self._roles = roles = student.roles
        self._dropout = dropout
        self._annotating = roles.components.annotating
        # A masked copy would lack what the annotating components set.
        self._mask_rate = 0.0 if self._annotating else mask_rate
        self._layers = {name: each and with_categories(each, nlp.get_pipe(name)) for name, each in roles.layers.items()}
        self._listeners = {name: listeners_of(nlp, name) for name in self._layers}
        self._encoders = {encoder for pairs in self._listeners.values() for _, encoder in pairs}

    def backward(self, examples: Sequence[Example], n_labelled: int, random: np.random.Generator) -> float:
        """Add the gradients of the summed losses to the layers' own. The first `n_labelled` are the user's labels."""
        if self._annotating:
            examples = [Example(example.predicted.copy(), example.reference) for example in examples]
        shared: dict[str, SharedStates] = {}
        loss = 0.0
        for name, pipe in self._nlp.components:
            if name in self._encoders:
                shared[name] = self._encode(name, [example.predicted for example in examples], random)
            elif name in self._layers:
                loss += self._update(name, examples, n_labelled, shared)
            if name in self._annotating and name not in self._encoders:
                docs = [example.predicted for example in examples]
                annotated = pipe.pipe(docs) if hasattr(pipe, "pipe") else map(pipe, docs)
                for example, doc in zip(examples, annotated, strict=True):
                    example.predicted = doc
        for states in shared.values():
            states.backprop()
        return loss

    def _encode(self, name: str, docs: list[Doc], random: np.random.Generator) -> SharedStates:
        model = model_of(self._nlp, name)
        is_trained = name in self._roles.trained
        set_dropout_rate(model, self._dropout)
        inputs = [_masked(doc, self._mask_rate, random) for doc in docs] if is_trained and self._mask_rate else docs
        shared = SharedStates(model, inputs, is_trained=is_trained)
        # Listeners that predict take their input from here.
        for doc, states in zip(docs, shared.states, strict=True) if self._annotating else ():
            doc.tensor = cast(Any, states)
        return shared

    def _update(
        self, name: str, examples: Sequence[Example], n_labelled: int, shared: dict[str, SharedStates]
    ) -> float:
        layer = self._layers[name]
        indices = [i for i, each in enumerate(examples) if (layer.is_in(each.reference) if layer else i < n_labelled)]
        if not indices:
            return 0.0
        own = [examples[index] for index in indices]
        for listener, encoder in self._listeners[name]:
            shared[encoder].feed(listener, [example.predicted for example in own], indices)
        if layer and layer.is_classifier:
            return self._update_classifier(model_of(self._nlp, name), layer, own)
        if layer and layer.kind == "parser":
            own = [each if _is_fully_parsed(each) else PartialParse(each.predicted, each.reference) for each in own]
        losses = {name: 0.0}
        self._nlp.get_pipe(name).update(own, drop=self._dropout, sgd=None, losses=losses)  # type: ignore[attr-defined]
        return float(losses[name])

    def _update_classifier(self, model: Model, layer: Layer, examples: Sequence[Example]) -> float:
        """As in spaCy, the gradient is `scores - targets`."""
        set_dropout_rate(model, self._dropout)
        scores, backprop = model.begin_update([example.predicted for example in examples])
        given = np.array([[each.reference.cats.get(name, np.nan) for name in layer.categories] for each in examples])
        targets = category_targets(given, model.ops.to_numpy(scores), is_exclusive=layer.kind == "textcat")
        gradient = scores - model.ops.asarray2f(targets.tolist())
        backprop(gradient)
        return float((gradient**2).sum())


def category_targets(given: NDArray[Any], scores: NDArray[Any], *, is_exclusive: bool) -> NDArray[Any]:
    """All are (n_docs, n_labels). Where `given` is NaN the label is unknown, and the model's own score stands in.

    Exclusive targets sum to 1. A positive label rules out the unknown ones. With only negative labels, the unknown
    ones share all the probability.
    """
    is_unknown = np.isnan(given)
    if not is_exclusive:
        return np.where(is_unknown, scores, given)
    known = np.nan_to_num(given)
    targets = np.where(known.any(axis=1, keepdims=True), known, scores * is_unknown)
    totals = targets.sum(axis=1, keepdims=True)
    return np.where(totals > 0, targets / np.maximum(totals, 1e-30), scores)


def _is_fully_parsed(example: Example) -> bool:
    return example.reference.has_annotation("DEP", require_complete=True)


def _masked(doc: Doc, rate: float, random: np.random.Generator) -> Doc:
    is_masked = random.random(len(doc)) < rate
    if not is_masked.any():
        return doc
    words = [MASK_TEXT if hidden else token.text for token, hidden in zip(doc, is_masked.tolist(), strict=True)]
    masked = Doc(doc.vocab, words=words, spaces=doc.to_array("SPACY").astype(bool).tolist())
    norms: Any = np.where(is_masked, masked.to_array("NORM"), doc.to_array("NORM"))
    return masked.from_array(["NORM"], norms[:, None])
