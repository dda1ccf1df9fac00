"""Predicting the labelled texts of a pipeline run, for the scorer."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ...data.annotation import Layer
from ...scoring import Coverage, Estimate, Scorer
from ...utils import clock
from ...utils.stats import format_score
from .roles import layer_of

Annotate = Callable[[Sequence[Doc]], list[Doc]]

_BATCH_TEXTS = 128
_TIMED_WORDS = 10_000


def open_scorer(nlp: Language, train: Iterable[Example], scored: Iterable[Example]) -> Scorer:
    """For the labels that a pipeline learns from, and those that it is scored on."""
    coverage = Coverage(nlp, (each.reference for each in train), [each.reference for each in scored])
    return Scorer(nlp, {name: layer_of(pipe) for name, pipe in nlp.pipeline}, coverage)


def predict(annotate: Annotate, examples: Sequence[Example], heartbeat: Callable[[], None]) -> list[Example]:
    """The examples, each with a new Doc that `annotate` has made."""
    docs = []
    for start in range(0, len(examples), _BATCH_TEXTS):
        docs += annotate([example.predicted for example in examples[start : start + _BATCH_TEXTS]])
        heartbeat()
    return [Example(doc, example.reference) for doc, example in zip(docs, examples, strict=True)]


def annotate_with(nlp: Language) -> Annotate:
    return lambda docs: list(nlp.pipe(doc.copy() for doc in docs))


def describe(nlp: Language, estimate: Estimate) -> str:
    """The end of a sentence, such as ": tag_acc 91.2 ± 0.4, dep_las 80.1 ± 0.9". It is empty if there are no scores."""
    errors = estimate.errors()
    metrics = open_scorer(nlp, [], []).weights(estimate)
    listed = ", ".join(f"{name} {format_score(estimate.scores[name], errors[name])}" for name in metrics)
    return listed and f": {listed}"


def words_per_second(nlp: Language, examples: Sequence[Example]) -> float:
    """From text to annotations, on the first of these."""
    count = 1 + int(np.searchsorted(np.cumsum([len(example) for example in examples]), _TIMED_WORDS))
    texts = [example.text for example in examples[:count]]
    started_at = clock.now()
    words = sum(map(len, nlp.pipe(texts)))
    return round(words / (clock.now() - started_at))


def hardened(example: Example, layers: Sequence[Layer]) -> Example:
    """The example with its probabilities of categories rounded in place, as labels have them."""
    cats = example.reference.cats
    for layer in layers:
        names = [name for name in layer.categories or cats if name in cats] if layer.is_classifier else []
        best = max(names, key=cats.__getitem__, default=None)
        cats |= {name: float(name == best if layer.kind == "textcat" else cats[name] >= 0.5) for name in names}
    return example
