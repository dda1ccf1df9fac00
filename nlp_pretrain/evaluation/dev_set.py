"""Measuring any pipeline on the development set, always with the scorers and weights of the user's config."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc, DocBin
from spacy.training import Example

from ..errors import InputError
from ..inference.annotator import PipelineAnnotator
from ..inference.pipeline import InferenceOptions
from ..scoring import SCORE, Scores
from ..tasks.pipeline.scoring import open_scorer
from ..utils import clock
from .examples import annotations, choose_examples
from .results import LabelScores, Measurement

_BATCH_TEXTS = 128
_TIMED_WORDS = 5000


class DevSet:
    def __init__(self, nlp: Language, examples: Sequence[Example], train: Iterable[Example]) -> None:
        """`nlp` is the user's pipeline, initialised. Only its scorers are used, and `train` is only counted."""
        self.examples = examples
        self._scorer = scorer = open_scorer(nlp, train, examples)
        # Unpacking user data takes longer than annotating.
        has_user_data = any(example.predicted.user_data for example in examples)
        self._inputs = DocBin(docs=(example.predicted for example in examples), store_user_data=has_user_data)
        # A metric is missing where the references lack its annotation.
        available = scorer.score(self._paired([example.reference for example in examples]))
        weighed = [name for name in scorer.configured_weights if name in available.scores]
        if not weighed:
            raise InputError("The development set has none of the labels that training.score_weights scores.")
        if tables := [name for name in weighed if name not in available.metrics]:
            raise InputError(f"training.score_weights weighs {tables[0]}, which is not a number.")
        self._weights = scorer.weights(available)
        self._shown = choose_examples(examples)
        self.shown_references = self._show([example.reference for example in examples])

    def score(self, nlp: Language) -> Measurement:
        """With no size or speed, for a pipeline with the user's tokenizer."""
        return self.measure_docs(self._annotate(nlp), size=0, words_per_second=0.0, nlp=nlp)

    def measure(self, nlp: Language, *, has_own_tokenizer: bool = False) -> Measurement:
        texts = [example.predicted for example in self.examples]
        docs = (
            PipelineAnnotator(nlp, InferenceOptions(engine="generic")).annotate(texts)
            if has_own_tokenizer
            else self._annotate(nlp)
        )
        speed = self.speed(lambda sample: list(nlp.pipe((doc.text for doc in sample), batch_size=_BATCH_TEXTS)))
        return self.measure_docs(docs, size=len(nlp.to_bytes()), words_per_second=speed, nlp=nlp)

    def measure_docs(self, docs: Sequence[Doc], *, size: int, words_per_second: float, nlp: Language) -> Measurement:
        """`docs` are a model's annotations of `examples`, and `nlp` has its thresholds."""
        predicted = self._paired(docs)
        scorer = self._scorer.with_thresholds_of(nlp)
        estimate = scorer.score(predicted)
        # Each metric is a weighted score too, of itself alone.
        weightings = {name: {name: 1.0} for name in self._weights} | {SCORE: self._weights}
        return Measurement(
            scores={name: 100 * estimate.weighted(weights) for name, weights in weightings.items()},
            replicates={
                name: [100 * each for each in estimate.weighted_replicates(weights)]
                for name, weights in weightings.items()
            },
            labels=_label_scores(estimate.scores),
            label_errors={
                _kind(table): {label: error and 100 * error for label, error in errors.items()}
                for table, errors in estimate.label_errors.items()
            },
            unscored=self._scorer.coverage.unscored(predicted),
            size=size,
            words_per_second=words_per_second,
            examples=self._show(docs),
            errors=scorer.errors(predicted) if size else None,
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

    def _show(self, docs: Sequence[Doc]) -> list[dict[str, Any]]:
        return [annotations(docs[index], self._weights) for index in self._shown]


def _kind(table: str) -> str:
    """Of annotation, such as "dep" for "dep_las_per_type"."""
    return table.split("_per_")[0].removesuffix("_f").removesuffix("_las")


def _label_scores(scores: Scores) -> LabelScores:
    tables = {
        _kind(key): value
        for key, value in scores.items()
        if "_per_" in key and isinstance(value, dict) and all(isinstance(each, dict) for each in value.values())
    }
    return {
        kind: {str(label): {key: 100 * float(prf.get(key, 0.0)) for key in "prf"} for label, prf in table.items()}
        for kind, table in tables.items()
    }
