"""Scoring annotations with the components' own scorers, and weighing the metrics by `training.score_weights`."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example

from ...checkpoint.results import Scores
from ...data.annotation import Layer
from ...utils import clock
from .roles import with_categories

Annotate = Callable[[Sequence[Doc]], list[Doc]]

# A key in a reference's `user_data`: the entity types that it is not annotated for, which are then no errors.
UNSCORED_TYPES = "nlp_pretrain.unscored_types"

_BATCH_TEXTS = 128
_TIMED_WORDS = 10_000
_FOLDS = 10


def predict(annotate: Annotate, examples: Sequence[Example], heartbeat: Callable[[], None]) -> list[Example]:
    """The examples, each with a new Doc that `annotate` has made."""
    docs = []
    for start in range(0, len(examples), _BATCH_TEXTS):
        docs += annotate([example.predicted for example in examples[start : start + _BATCH_TEXTS]])
        heartbeat()
    for doc, example in zip(docs, examples, strict=True):
        if unscored := example.reference.user_data.get(UNSCORED_TYPES):
            doc.set_ents([span for span in doc.ents if span.label_ not in unscored])
    return [Example(doc, example.reference) for doc, example in zip(docs, examples, strict=True)]


def annotate_with(nlp: Language) -> Annotate:
    return lambda docs: list(nlp.pipe(doc.copy() for doc in docs))


def score(nlp: Language, layers: Mapping[str, Layer | None], predicted: Sequence[Example]) -> Scores:
    """Each of these components is scored on the examples that are annotated for it."""
    scores: Scores = {}
    for name, layer in layers.items():
        pipe = nlp.get_pipe(name)
        own = [each for each in predicted if not layer or with_categories(layer, pipe).is_in(each.reference)]
        if own and hasattr(pipe, "score"):
            # A classifier that is not initialised, and scores for a teacher, has no labels of its own.
            lacks_labels = layer and layer.is_classifier and not getattr(pipe, "labels", ())
            options = {"labels": sorted({key for each in own for key in each.reference.cats})} if lacks_labels else {}
            scores |= {key: _plain(value) for key, value in pipe.score(own, **options).items() if value is not None}
    return scores


def metric_weights(nlp: Language, *results: Scores) -> dict[str, float]:
    """Of the metrics that all these results have. If the config weighs none of them, they count alike."""
    common = [key for key in results[0] if all(isinstance(each.get(key), float) for each in results)]
    configured = nlp.config["training"]["score_weights"]
    return {key: float(configured[key]) for key in common if configured.get(key)} or dict.fromkeys(common, 1.0)


def overall(scores: Scores, weights: Mapping[str, float]) -> float:
    return sum(scores[key] * weight for key, weight in weights.items()) / (sum(weights.values()) or 1.0)


def describe(nlp: Language, scores: Scores) -> str:
    """The end of a sentence, such as ": tag_acc 91.2, dep_las 80.1". It is empty if there are no scores."""
    listed = ", ".join(f"{key} {100 * scores[key]:.1f}" for key in metric_weights(nlp, scores))
    return listed and f": {listed}"


def lead(nlp: Language, first: Scores, second: Scores) -> float:
    """How far `first` is above `second`, on the metrics that both have."""
    weights = metric_weights(nlp, first, second)
    return overall(first, weights) - overall(second, weights)


def standard_error_of_lead(
    nlp: Language, layers: Mapping[str, Layer | None], first: Sequence[Example], second: Sequence[Example]
) -> float:
    """For two pipelines' predictions of the same examples, by the jackknife over groups of them."""
    n_folds = min(_FOLDS, len(first))

    def without(fold: int, examples: Sequence[Example]) -> Scores:
        return score(nlp, layers, [each for index, each in enumerate(examples) if index % n_folds != fold])

    leads = [lead(nlp, without(fold, first), without(fold, second)) for fold in range(n_folds)]
    return float(np.sqrt((n_folds - 1) * np.var(leads)))


def words_per_second(nlp: Language, examples: Sequence[Example]) -> float:
    """From text to annotations, on the first of these."""
    count = 1 + int(np.searchsorted(np.cumsum([len(example) for example in examples]), _TIMED_WORDS))
    texts = [example.text for example in examples[:count]]
    started_at = clock.now()
    words = sum(map(len, nlp.pipe(texts)))
    return round(words / (clock.now() - started_at))


def hardened(example: Example, layers: Sequence[Layer]) -> Example:
    """The example with its probabilities of categories rounded in place, as spaCy's scorers need."""
    cats = example.reference.cats
    for layer in layers:
        names = [name for name in layer.categories or cats if name in cats] if layer.is_classifier else []
        best = max(names, key=cats.__getitem__, default=None)
        cats |= {name: float(name == best if layer.kind == "textcat" else cats[name] >= 0.5) for name in names}
    return example


def _plain(value: object) -> object:
    """With Python's floats in place of NumPy's, for JSON."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return float(value) if isinstance(value, int | float | np.number) else value
