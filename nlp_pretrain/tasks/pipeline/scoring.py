"""Predicting the labelled texts of a pipeline run, for the scorer."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ...annotation import Kind, kind_of
from ...inference.pipeline import FusedPipeline, InferenceOptions
from ...scoring import Coverage, Estimate, Scorer
from ...utils import clock
from ...utils.stats import format_score

Annotate = Callable[[Sequence[Doc]], list[Doc]]

_BATCH_TEXTS = 128
_TIMED_WORDS = 10_000


def open_scorer(nlp: Language, train: Iterable[Example], scored: Iterable[Example]) -> Scorer:
    """For the labels that a pipeline learns from, and those that it is scored on."""
    coverage = Coverage(nlp, (each.reference for each in train), [each.reference for each in scored])
    return Scorer(nlp, {name: kind_of(pipe) for name, pipe in nlp.pipeline}, coverage)


def predict(
    annotate: Annotate, examples: Sequence[Example], heartbeat: Callable[[], None] = lambda: None
) -> list[Example]:
    """The examples, each with a new Doc that `annotate` has made."""
    docs = []
    for start in range(0, len(examples), _BATCH_TEXTS):
        docs += annotate([example.predicted for example in examples[start : start + _BATCH_TEXTS]])
        heartbeat()
    return [Example(doc, example.reference) for doc, example in zip(docs, examples, strict=True)]


def annotate_with(nlp: Language, options: InferenceOptions) -> Annotate:
    """With the weights that it has when this is first called."""
    pipeline = FusedPipeline(nlp, options)
    return lambda docs: list(pipeline.pipe(doc.copy() for doc in docs))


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


def hardened(example: Example, kinds: Sequence[Kind]) -> Example:
    """The example with its probabilities of categories rounded in place, as labels have them."""
    doc = example.reference
    for kind in (each for each in kinds if each.is_classifier):
        chosen = {label for _, label in kind.labelled(doc)}
        doc.cats |= {name: float(name in chosen) for name in kind.categories or doc.cats if name in doc.cats}
    return example
