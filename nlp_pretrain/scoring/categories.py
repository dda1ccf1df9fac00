"""A text classifier's metrics, under spaCy's names.

spaCy averages over all the classifier's labels, and counts 0 for one that the texts lack. Here a macro P, R or F is
over the classes that occur or are predicted, and a macro AUC over those with both outcomes.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from spacy.language import Language
from spacy.pipeline import MultiLabel_TextCategorizer, TextCategorizer
from spacy.tokens import Doc
from spacy.training import Example

from .counts import Counts, GroupedTexts, Items, Metrics, Values, with_each_left_out


@dataclass(frozen=True, kw_only=True)
class Classifier:
    # Empty until it is initialised. The pipeline that is scored may have others, such as a teacher's.
    labels: frozenset[str]
    # Those of the pipeline's other classifiers, which share `doc.cats` with it.
    foreign: frozenset[str]
    is_exclusive: bool
    threshold: float
    positive_label: str | None

    def own(self, doc: Doc) -> dict[str, float]:
        return {name: value for name, value in doc.cats.items() if name not in self.foreign and value is not None}

    def predicted(self, doc: Doc) -> list[str]:
        cats = self.own(doc)
        if self.is_exclusive:
            return [max(cats, key=cats.__getitem__)] if cats else []
        return [name for name, value in cats.items() if value >= self.threshold]

    def truth(self, example: Example) -> dict[str, bool]:
        """Whether the text is in each category, for those that its labels settle."""
        known = self.labels | self.own(example.predicted).keys()
        given = self.own(example.reference)
        # A lone category may be a class that the pipeline lacks. Several, all unknown, are another task's.
        if known.isdisjoint(given) and (len(given) != 1 or not any(given.values())):
            return {}
        if not self.is_exclusive:
            return {name: value >= 0.5 for name, value in given.items()}
        positive = [name for name, value in given.items() if value > 0]
        left_out = known - given.keys()
        candidates = [name for name in positive if name in known] or positive
        if not candidates and len(left_out) != 1:
            return dict.fromkeys(given, False)
        answer = max(candidates, key=given.__getitem__) if candidates else min(left_out)
        return dict.fromkeys(known | (given.keys() - positive), False) | {answer: True}


def classifiers_of(nlp: Language) -> dict[str, Classifier]:
    pipes = {name: pipe for name, pipe in nlp.pipeline if isinstance(pipe, TextCategorizer)}
    everyones = frozenset(label for pipe in pipes.values() for label in pipe.labels)
    # A component has its positive label only once it is initialised.
    initial = nlp.config["initialize"]["components"] if pipes else {}
    return {
        name: Classifier(
            labels=frozenset(pipe.labels),
            foreign=everyones - set(pipe.labels),
            is_exclusive=not isinstance(pipe, MultiLabel_TextCategorizer),
            threshold=0.5 if pipe.cfg.get("threshold") is None else pipe.cfg["threshold"],
            positive_label=pipe.cfg.get("positive_label") or initial.get(name, {}).get("positive_label"),
        )
        for name, pipe in pipes.items()
    }


def score_categories(classifier: Classifier, texts: GroupedTexts) -> Metrics:
    truths = {example: classifier.truth(example) for example in texts.examples}

    def items(example: Example) -> Items:
        truth = truths[example]
        predicted = [(name,) for name in classifier.predicted(example.predicted) if name in truth]
        return [(name,) for name, is_in in truth.items() if is_in], predicted

    counts = Counts(texts, items)
    if not counts.occurs():
        return {}
    aucs = _aucs(texts, truths)
    metrics: Metrics = {**counts.micro("cats_micro_"), **counts.macro("cats_macro_")}
    if defined := [values for values in aucs.values() if not np.isnan(values[0])]:
        metrics["cats_macro_auc"] = np.ma.masked_invalid(defined).mean(axis=0).filled(np.nan)
    # Which metric it is depends on the labels alone, so any two pipelines can be compared by it.
    positive = classifier.positive_label
    if classifier.is_exclusive and positive and len(classifier.labels) in (0, 2) and counts.occurs(positive):
        score, description = counts.f_of(positive), f"F ({positive})"
    elif classifier.is_exclusive or not defined:
        score, description = metrics["cats_macro_f"], "macro F"
    else:
        score, description = metrics["cats_macro_auc"], "macro AUC"
    return {
        "cats_score": score,
        "cats_score_desc": description,
        **metrics,
        "cats_f_per_type": counts.table(),
        "cats_auc_per_type": {name: None if np.isnan(values[0]) else float(values[0]) for name, values in aucs.items()},
    }


def _aucs(texts: GroupedTexts, truths: Mapping[Example, Mapping[str, bool]]) -> dict[str, Values]:
    names = sorted({name for truth in truths.values() for name in truth})
    outcomes = np.empty((len(texts.examples), len(names)), np.int8)
    scores = np.empty(outcomes.shape)
    for row, example in enumerate(texts.examples):
        truth, cats = truths[example], example.predicted.cats
        outcomes[row] = [truth.get(name, -1) for name in names]
        scores[row] = [cats.get(name, 0.0) for name in names]
    groups = np.array(texts.groups)
    return {name: _auc(scores[:, i], outcomes[:, i], groups, texts.n_groups) for i, name in enumerate(names)}


def _auc(scores: Values, outcomes: NDArray[np.int8], groups: NDArray[np.int64], n_groups: int) -> Values:
    """The share of the pairs of a positive and a negative text that are in the right order. NaN if there are none."""
    ranks = np.unique(scores, return_inverse=True)[1]
    positive, negative = outcomes == 1, outcomes == 0

    def by_group(texts: NDArray[np.bool_], values: Values | None = None) -> NDArray[np.intp]:
        return np.bincount(groups[texts], values, n_groups)

    n_positive, n_negative = by_group(positive), by_group(negative)
    as_positive = by_group(positive, _count_below(ranks[positive], ranks[negative]))
    as_negative = by_group(negative, _count_below(-ranks[negative], -ranks[positive]))
    # The pairs within a group are in both of those. In this order, all of an earlier group's texts are below.
    keys = groups * len(ranks) + ranks
    earlier = np.cumsum(n_negative) - n_negative
    within = by_group(positive, _count_below(keys[positive], keys[negative])) - n_positive * earlier
    ordered = with_each_left_out(as_positive) - np.append(0, as_negative - within)
    pairs = with_each_left_out(n_positive) * with_each_left_out(n_negative)
    return ordered / np.where(pairs, pairs, np.nan)


def _count_below(values: NDArray[np.int64], others: NDArray[np.int64]) -> Values:
    """For each value, how many of the others are lower. A tie counts a half."""
    others = np.sort(others)
    return (np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")) / 2
