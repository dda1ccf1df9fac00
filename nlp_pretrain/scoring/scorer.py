"""Scoring each of a pipeline's components on the texts that are annotated for it, and weighing the metrics."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.pipeline import Pipe
from spacy.pipeline.attributeruler import attribute_ruler_score
from spacy.pipeline.dep_parser import parser_score
from spacy.pipeline.entityruler import entity_ruler_score
from spacy.pipeline.lemmatizer import lemmatizer_score
from spacy.pipeline.morphologizer import morphologizer_score
from spacy.pipeline.ner import ner_score
from spacy.pipeline.senter import senter_score
from spacy.pipeline.spancat import spancat_score
from spacy.pipeline.tagger import tagger_score
from spacy.training import Example
from spacy.util import registry

from ..annotation import Kind
from .categories import Classifier, classifiers_of, score_categories
from .counts import GroupedTexts, LabelTable, Metrics
from .coverage import Coverage
from .errors import Errors, find_errors
from .estimate import Estimate, Replicates, Scores, jackknife_error
from .spans import score_entities, score_sentences, score_span_group
from .tokens import score_attribute, score_features, score_trees

# For the keys of cached scores. Raise it when the same predictions would get other scores.
VERSION = 3
# The jackknife leaves out groups of texts, so that its cost is bounded. With 200, the error is good to about 5%.
_GROUPS = 200
# A scorer that we don't know has to run again for each group.
_GROUPS_WITH_OTHER_SCORERS = 20

_Counter = Callable[[GroupedTexts], Metrics]
_TAG, _POS, _MORPH, _LEMMA = (partial(score_attribute, name) for name in ("tag", "pos", "morph", "lemma"))
# What takes the place of spaCy's stock scorers, which give no counts.
_COUNTERS: list[tuple[object, list[_Counter]]] = [
    (tagger_score, [_TAG]),
    (morphologizer_score, [_POS, _MORPH, score_features]),
    (lemmatizer_score, [_LEMMA]),
    (attribute_ruler_score, [_TAG, _POS, _MORPH, score_features, _LEMMA]),
    (senter_score, [score_sentences]),
    (parser_score, [score_sentences, score_trees]),
    (ner_score, [score_entities]),
    (entity_ruler_score, [score_entities]),
]


class Scorer:
    def __init__(self, nlp: Language, kinds: Mapping[str, Kind | None], coverage: Coverage) -> None:
        """Of `nlp`, only the scorers and `training.score_weights` are used, so any model's predictions can be scored.

        `kinds` has what its components predict, where that is known.
        """
        self.coverage = coverage
        self.configured_weights: dict[str, float] = {
            name: float(weight) for name, weight in nlp.config["training"]["score_weights"].items() if weight
        }
        self._kinds = kinds
        self._pipes: dict[str, Any] = {name: pipe for name, pipe in nlp.pipeline if hasattr(pipe, "score")}
        self._classifiers = classifiers_of(nlp)
        # spaCy's score for several categories is the AUC, which is high even if no text ever gets a category.
        weights = self.configured_weights
        if (
            "cats_score" in weights
            and "cats_macro_f" not in weights
            and any(not each.is_exclusive for each in self._classifiers.values())
        ):
            weights["cats_score"] = weights["cats_macro_f"] = weights["cats_score"] / 2
        self._counters = {name: _counters(pipe, self._classifiers.get(name)) for name, pipe in self._pipes.items()}
        self._max_groups = _GROUPS_WITH_OTHER_SCORERS if None in self._counters.values() else _GROUPS

    def with_thresholds_of(self, nlp: Language) -> "Scorer":
        """For the predictions of a pipeline whose classifiers have thresholds of their own."""
        own = classifiers_of(nlp)
        scorer = copy(self)
        scorer._classifiers = {
            name: replace(each, threshold=own.get(name, each).threshold) for name, each in self._classifiers.items()
        }
        scorer._counters = {name: _counters(pipe, scorer._classifiers.get(name)) for name, pipe in self._pipes.items()}
        return scorer

    def score(self, predicted: Sequence[Example], components: Collection[str] | None = None) -> Estimate:
        """For these components, or for all. Of two that give the same metric, the later stands, as in spaCy."""
        texts = GroupedTexts.deal(list(map(self.coverage.scorable, predicted)), self._max_groups)
        parts = []
        for name, counters in self._counters.items():
            if (components is None or name in components) and (own := self._annotated(name, texts)).examples:
                parts += [self._call(name, own)] if counters is None else [_split(each(own)) for each in counters]
        return Estimate(
            {metric: value for part in parts for metric, value in part.scores.items()},
            lambda: {metric: values for part in parts for metric, values in part.replicates.items()},
            {table: errors for part in parts for table, errors in part.label_errors.items()},
        )

    def errors(self, predicted: Sequence[Example]) -> Errors:
        examples = list(map(self.coverage.scorable, predicted))
        return find_errors(examples, filter(None, self._kinds.values()), self._classifiers.values())

    def weights(self, *estimates: Estimate) -> dict[str, float]:
        """Of the metrics that all of these have, and summing to 1. If the config weighs none, they count alike."""
        common = [name for name in estimates[0].metrics if all(name in each.metrics for each in estimates)]
        configured = self.configured_weights
        weights = {name: configured[name] for name in common if name in configured} or dict.fromkeys(common, 1.0)
        total = math.fsum(map(abs, weights.values()))
        return {name: weight / total for name, weight in weights.items()}

    def lead(self, first: Estimate, second: Estimate) -> float:
        """How far `first` is above `second`, on the metrics that both have."""
        weights = self.weights(first, second)
        return first.weighted(weights) - second.weighted(weights)

    def error_of_lead(self, first: Estimate, second: Estimate) -> float | None:
        """They must be on the same texts.

        If they agree on every text, the jackknife gives 0 however few those are. The error is then 1 / n, which is
        what a difference on one text would give.
        """
        weights = self.weights(first, second)
        pairs = zip(first.weighted_replicates(weights), second.weighted_replicates(weights), strict=True)
        leads = [one - other for one, other in pairs]
        error = jackknife_error(leads)
        return 1 / len(leads) if error == 0 and not any(leads) else error

    def _annotated(self, name: str, texts: GroupedTexts) -> GroupedTexts:
        if classifier := self._classifiers.get(name):
            return texts.where(lambda example: bool(classifier.truth(example)))
        kind = self._kinds.get(name)
        return texts.where(lambda example: kind.is_in(example.reference)) if kind else texts

    def _call(self, name: str, texts: GroupedTexts) -> Estimate:
        """The component's own scorer, with its results as they are."""
        score = self._pipes[name].score
        if classifier := self._classifiers.get(name):
            # spaCy's functions fail where none of the categories is predicted, as by another pipeline.
            predicted = {category for example in texts.examples for category in example.predicted.cats}
            labels = classifier.labels or {category for each in texts.examples for category in each.reference.cats}
            if predicted.isdisjoint(labels):
                return Estimate({}, dict, {})
            score = score if classifier.labels else partial(score, labels=sorted(labels))

        def scores_of(examples: Sequence[Example]) -> Scores:
            return {key: _plain(value) for key, value in (score(examples) or {}).items() if value is not None}

        def without(group: int) -> Scores:
            # It may need a text that is left out, such as the only positive one. The error is then unknown.
            with suppress(Exception):
                return scores_of(texts.without(group))
            return {}

        def replicate() -> Replicates:
            rest = [without(group) for group in range(texts.n_groups)] if estimate.metrics else []
            return {metric: [each.get(metric, math.nan) for each in rest] for metric in estimate.metrics}

        estimate = Estimate(scores_of(texts.examples), replicate, {})
        return estimate


def _counters(pipe: Any, classifier: Classifier | None) -> list[_Counter] | None:
    """None if the component's own `score` has to be called."""
    if getattr(pipe.score, "__func__", None) is not Pipe.score:
        return None
    scorer = getattr(pipe, "scorer", None)
    if scorer is None:
        return []
    if classifier and scorer in _stock_scorers(classifier):
        return [partial(score_categories, classifier)]
    if scorer is spancat_score:
        return [partial(score_span_group, pipe.cfg["spans_key"], allow_overlap=pipe.cfg.get("allow_overlap", True))]
    return next((counters for stock, counters in _COUNTERS if scorer is stock), None)


def _stock_scorers(classifier: Classifier) -> list[object]:
    """Configs that were written before spaCy 3.5 name the first version."""
    kind = "textcat" if classifier.is_exclusive else "textcat_multilabel"
    return [registry.get("scorers", f"spacy.{kind}_scorer.v{version}")() for version in (1, 2)]


def _split(metrics: Metrics) -> Estimate:
    numbers = {name: values.tolist() for name, values in metrics.items() if isinstance(values, np.ndarray)}
    tables = {name: table for name, table in metrics.items() if isinstance(table, LabelTable)}
    return Estimate(
        metrics
        | {name: values[0] for name, values in numbers.items()}
        | {name: t.scores for name, t in tables.items()},
        lambda: {name: values[1:] for name, values in numbers.items()},
        {name: table.errors for name, table in tables.items()},
    )


def _plain(value: object) -> object:
    """With Python's floats in place of NumPy's, for JSON."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return float(value) if isinstance(value, int | float | np.number) else value
