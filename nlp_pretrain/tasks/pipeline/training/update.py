"""One batch's gradients, through the components' own `update`.

On fully annotated examples this equals `nlp.update`. It differs where that would go wrong:

- A component sees only the examples that are annotated for it. spaCy takes a Doc with no categories or spans as
  negative, and a token with no head as a root.
- A shared tok2vec always gets its gradient. In spaCy, none if its last listener has nothing to learn from the batch.
- A classifier can learn from probabilities, and one of several categories learns by their cross-entropy.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from spacy.pipeline.tok2vec import Tok2VecListener
from spacy.tokens import Doc
from spacy.training import Example
from thinc.api import Model, set_dropout_rate
from thinc.types import Floats2d

from ....annotation import Kind
from ....data.lexicon import MASK_TEXT
from ....objectives.categories import category_gradient, category_targets
from ..roles import listeners_of, model_of
from ..student import Student


class SharedStates:
    """A shared tok2vec's output for a batch, and the sum of its listeners' gradients."""

    def __init__(
        self, states: list[Any], gradients: list[Any], backprop: Callable[[list[Floats2d]], object] | None = None
    ) -> None:
        self.states = states
        self._gradients = gradients
        self._backprop = backprop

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
    def __init__(self, student: Student, *, dropout: float, mask_rate: float, skipped: Collection[str] = ()) -> None:
        """`mask_rate` of the words are hidden from the shared tok2vecs. The `skipped` components are not trained."""
        self._nlp = nlp = student.nlp
        self._roles = roles = student.roles
        self._dropout = dropout
        self._annotating = roles.components.annotating
        # A masked copy would lack what the annotating components set.
        self._mask_rate = 0.0 if self._annotating else mask_rate
        self._kinds = {
            name: kind and kind.narrowed_to(nlp.get_pipe(name))
            for name, kind in roles.kinds.items()
            if name not in skipped
        }
        self._listeners = {name: listeners_of(nlp, name) for name in self._kinds}
        self._encoders = {encoder for pairs in self._listeners.values() for _, encoder in pairs}

    def backward(
        self,
        examples: Sequence[Example],
        n_labelled: int,
        random: np.random.Generator,
        encoded: Mapping[str, SharedStates] | None = None,
    ) -> float:
        """Add the gradients of the summed losses to the layers' own. The first `n_labelled` are the user's labels.

        `encoded` has the states of the shared tok2vecs that have run already.
        """
        if self._annotating:
            examples = [Example(example.predicted.copy(), example.reference) for example in examples]
        shared = dict(encoded or {})
        loss = 0.0
        for name, pipe in self._nlp.components:
            if name in self._encoders and name not in shared:
                shared[name] = self._encode(name, [example.predicted for example in examples], random)
            elif name in self._kinds:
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
        outputs, backprop = model(inputs, is_train=is_trained)
        gradients = [model.ops.alloc2f(*each.shape) for each in outputs]
        shared = SharedStates(outputs, gradients, backprop if is_trained else None)
        # Listeners that predict take their input from here.
        for doc, states in zip(docs, shared.states, strict=True) if self._annotating else ():
            doc.tensor = cast(Any, states)
        return shared

    def _update(
        self, name: str, examples: Sequence[Example], n_labelled: int, shared: dict[str, SharedStates]
    ) -> float:
        kind = self._kinds[name]
        indices = [i for i, each in enumerate(examples) if (kind.is_in(each.reference) if kind else i < n_labelled)]
        if not indices:
            return 0.0
        own = [examples[index] for index in indices]
        for listener, encoder in self._listeners[name]:
            shared[encoder].feed(listener, [example.predicted for example in own], indices)
        if kind and kind.is_classifier:
            return self._update_classifier(model_of(self._nlp, name), kind, own)
        own = list(map(kind.for_update, own)) if kind else own
        losses = {name: 0.0}
        self._nlp.get_pipe(name).update(own, drop=self._dropout, sgd=None, losses=losses)  # type: ignore[attr-defined]
        return float(losses[name])

    def _update_classifier(self, model: Model, kind: Kind, examples: Sequence[Example]) -> float:
        set_dropout_rate(model, self._dropout)
        scores, backprop = model.begin_update([example.predicted for example in examples])
        given = np.array([[each.reference.cats.get(name, np.nan) for name in kind.categories] for each in examples])
        scores = model.ops.to_numpy(scores)
        targets = category_targets(given, scores, is_exclusive=kind.factory == "textcat")
        backprop(model.ops.asarray2f(category_gradient(model, scores, targets).tolist()))
        return float(((scores - targets) ** 2).sum())


def _masked(doc: Doc, rate: float, random: np.random.Generator) -> Doc:
    is_masked = random.random(len(doc)) < rate
    if not is_masked.any():
        return doc
    words = [MASK_TEXT if hidden else token.text for token, hidden in zip(doc, is_masked.tolist(), strict=True)]
    masked = Doc(doc.vocab, words=words, spaces=doc.to_array("SPACY").astype(bool).tolist())
    norms: Any = np.where(is_masked, masked.to_array("NORM"), doc.to_array("NORM"))
    return masked.from_array(["NORM"], norms[:, None])
