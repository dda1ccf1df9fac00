"""Scoring any pipeline on the development set, always with the scorers and weights of the user's config."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from spacy.language import Language
from spacy.pipeline import TextCategorizer
from spacy.scorer import PRFScore
from spacy.tokens import Doc, DocBin
from spacy.training import Example

from ..errors import InputError
from ..teacher.spacy_pipeline import PipelineAnnotator
from ..utils import clock
from .examples import annotations, choose_examples
from .results import SCORE, LabelScores, Measurement

_FOLDS = 20
_MIN_FOLD_TEXTS = 5
_BATCH_TEXTS = 128
_TIMED_WORDS = 5000
# spaCy scores these tags by their accuracy alone.
_TAG_ATTRIBUTES = {"tag_acc": "TAG", "pos_acc": "POS"}


class DevScorer:
    def __init__(self, nlp: Language, examples: Sequence[Example]) -> None:
        """`nlp` is the user's pipeline, initialised. Only its scorers are used."""
        self.examples = examples
        self._pipes = [pipe for _, pipe in nlp.pipeline if hasattr(pipe, "score")]
        # Unpacking user data takes longer than annotating.
        has_user_data = any(example.predicted.user_data for example in examples)
        self._inputs = DocBin(docs=(example.predicted for example in examples), store_user_data=has_user_data)
        weights = nlp.config.interpolate()["training"]["score_weights"]
        # A metric is None where the references lack its annotation.
        available = self._all_scores(self._paired([example.reference for example in examples]))
        self._weights = {name: weight for name, weight in weights.items() if weight and name in available}
        if not self._weights:
            raise InputError("The development set has none of the labels that training.score_weights scores.")
        if tables := [name for name in self._weights if not isinstance(available[name], int | float)]:
            raise InputError(f"training.score_weights weighs {tables[0]}, which is not a number.")
        self._shown = choose_examples(examples)
        self.shown_references = self._show([example.reference for example in examples])

    def score(self, nlp: Language) -> float:
        """The weighted score alone, of a pipeline with the user's tokenizer."""
        return self._weighted(self._all_scores(self._paired(self._annotate(nlp))))

    def measure(self, nlp: Language, *, has_own_tokenizer: bool = False) -> Measurement:
        texts = [example.predicted for example in self.examples]
        docs = PipelineAnnotator(nlp).annotate(texts) if has_own_tokenizer else self._annotate(nlp)
        speed = self.speed(lambda sample: list(nlp.pipe((doc.text for doc in sample), batch_size=_BATCH_TEXTS)))
        return self.measure_docs(docs, size=len(nlp.to_bytes()), words_per_second=speed)

    def measure_docs(self, docs: Sequence[Doc], *, size: int, words_per_second: float) -> Measurement:
        """`docs` are a model's annotations of `examples`."""
        predicted = self._paired(docs)
        scores = self._all_scores(predicted)
        n_folds = min(len(docs), max(2, min(_FOLDS, len(docs) // _MIN_FOLD_TEXTS)))
        metrics = {name: 100 * float(scores.get(name, 0.0)) for name in self._weights}
        return Measurement(
            scores={**metrics, SCORE: self._weighted(scores)},
            fold_scores=[self._weighted(self._all_scores(predicted[fold::n_folds])) for fold in range(n_folds)],
            labels=_label_scores(scores, predicted),
            size=size,
            words_per_second=words_per_second,
            examples=self._show(docs),
        )

    def speed(self, annotate: Callable[[Sequence[Doc]], object]) -> float:
        """Words a second, on the set's first texts."""
        sample: list[Doc] = []
        words = 0
        for example in self.examples:
            sample.append(example.predicted)
            if (words := words + len(example)) >= _TIMED_WORDS:
                break
        started_at = clock.now()
        annotate(sample)
        return round(words / max(clock.now() - started_at, 1e-9))

    def _annotate(self, nlp: Language) -> list[Doc]:
        return list(nlp.pipe(self._inputs.get_docs(nlp.vocab), batch_size=_BATCH_TEXTS))

    def _paired(self, docs: Sequence[Doc]) -> list[Example]:
        return [Example(doc, example.reference) for doc, example in zip(docs, self.examples, strict=True)]

    def _all_scores(self, predicted: Sequence[Example]) -> dict[str, Any]:
        categories = {name for example in predicted for name in example.predicted.cats}
        # spaCy's scorer fails on a text with none of the classifier's categories, as another pipeline may leave it.
        pipes = [each for each in self._pipes if not isinstance(each, TextCategorizer) or categories & set(each.labels)]
        return {key: value for pipe in pipes for key, value in pipe.score(predicted).items() if value is not None}

    def _weighted(self, scores: Mapping[str, Any]) -> float:
        return 100 * float(sum(scores.get(name, 0.0) * weight for name, weight in self._weights.items()))

    def _show(self, docs: Sequence[Doc]) -> list[dict[str, Any]]:
        return [annotations(docs[index], self._weights) for index in self._shown]


def _label_scores(scores: Mapping[str, Any], predicted: Sequence[Example]) -> LabelScores:
    tables = {
        key.split("_per_")[0].removesuffix("_f").removesuffix("_las"): value
        for key, value in scores.items()
        if "_per_" in key and isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())
    }
    tables |= {name.lower(): _tag_scores(predicted, name) for key, name in _TAG_ATTRIBUTES.items() if key in scores}
    return {
        kind: {str(label): {key: 100 * float(prf.get(key, 0.0)) for key in "prf"} for label, prf in table.items()}
        for kind, table in tables.items()
    }


def _tag_scores(predicted: Sequence[Example], attribute: str) -> dict[str, dict[str, float]]:
    """Over the tokens that align with an annotated one."""
    counts: defaultdict[str, PRFScore] = defaultdict(PRFScore)
    for example in predicted:
        for token, truth in zip(example.predicted, example.get_aligned(attribute, as_string=True), strict=True):
            guess = getattr(token, f"{attribute.lower()}_")
            if truth and guess == truth:
                counts[truth].tp += 1
            elif truth:
                counts[truth].fn += 1
                counts[guess].fp += 1
    return {tag: each.to_dict() for tag, each in counts.items() if tag}
