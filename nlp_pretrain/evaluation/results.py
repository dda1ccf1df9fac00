"""The schema of `evaluation.json`. Keys may be added, but never removed or changed. Scores are out of 100."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, TypedDict

from ..scoring import SCORE, Errors, Findings, LabelChanges, LabelErrors, jackknife_error, label_changes, labels_of

# The keys in `results` that are no weights files.
BASELINE = "none"
BAG_OF_WORDS = "bow"
VECTORS = "vectors"
SOURCE = "source"
TEACHER = "teacher"
PIPELINE = "pipeline"
# The labels alone by spaCy's own loop, where the baseline is trained by ours.
STOCK = "spacy_train"
RESERVED = (BASELINE, STOCK, BAG_OF_WORDS, VECTORS, SOURCE, TEACHER, PIPELINE)

# By the kind of annotation, such as "ents", and then by the label: "p", "r" and "f".
LabelScores = dict[str, dict[str, dict[str, float]]]
# A text's annotations, in the forms that displaCy takes.
Annotations = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """Of one trained pipeline, on the development set."""

    # With SCORE, which is their mean by `training.score_weights`.
    scores: dict[str, float]
    # The jackknife's, for each of those. There are none for what the pipeline doesn't predict at all.
    replicates: dict[str, list[float]]
    # Its predictions of labels that `--dev` doesn't annotate.
    unscored: Findings = field(default_factory=dict)
    labels: LabelScores = field(default_factory=dict)
    label_errors: LabelErrors = field(default_factory=dict)
    size: int = 0
    words_per_second: float = 0.0
    examples: list[Annotations] = field(default_factory=list)
    errors: Errors | None = None


class MetricStats(TypedDict):
    mean: float
    # The sample standard deviation, or None for one value.
    deviation: float | None
    # By seed.
    values: list[float]
    # Of the mean, from the development set's size.
    standard_error: float | None


class Result(TypedDict):
    # Of the weights file, if it is one.
    digest: str | None
    scores: dict[str, MetricStats]
    # Of the weighted score, from the development set's size.
    standard_error: float | None
    bytes: int
    words_per_second: float
    labels: LabelScores
    # Likewise by the kind and the label: the standard error of its F, for the first seed.
    label_errors: LabelErrors
    # By the kind of annotation: what it predicts and `--dev` doesn't annotate.
    unscored_labels: dict[str, list[str]]
    # How those predictions differ from the source pipeline's, if there is one. Both are for the first seed.
    source_changes: LabelChanges


class Verdict(TypedDict):
    # "better", "worse" or "unclear".
    outcome: str
    # Keys in `results`: the run's best, its best alternative, and the one to use.
    ours: str
    against: str
    use: str
    gain: float
    standard_error: float | None
    # By the kind of annotation.
    worse_labels: dict[str, list[str]]
    text: str
    # Why the comparison is unfair, if it is. The outcome is then "unclear".
    unfair: list[str]


class CurvePoint(TypedDict):
    examples: int
    labels_alone: MetricStats
    with_run: MetricStats


class Curve(TypedDict):
    # "weights" for label-free weights, or "runs" where every stage was run again for each size.
    method: str
    points: list[CurvePoint]
    # How many times as many labels the baseline needs for the same score, if the points show that.
    factor: float | None
    is_lower_bound: bool
    text: str


class ShownExample(TypedDict):
    reference: Annotations
    before: Annotations
    after: Annotations


class Evaluation(TypedDict):
    train: str
    dev: str
    steps: int
    seeds: int
    # The weights file with the highest mean score, and that mean minus the baseline's. None if there is no tok2vec.
    best: str | None
    gain: float | None
    # The baseline, each weights file by its name, and then the others.
    results: dict[str, Result]
    # What trained the baseline and from the weights: "spacy" or "nlp-pretrain".
    trainer: str
    verdict: Verdict
    curve: Curve | None
    examples: list[ShownExample]
    # Those of the run's own row, with its first seed.
    errors: Errors | None
    warnings: list[str]


def summarise(by_seed: Sequence[Measurement], digest: str | None, source: Findings | None = None) -> Result:
    scores = {metric: metric_stats(by_seed, metric) for metric in by_seed[0].scores}
    return {
        "digest": digest,
        "scores": scores,
        "standard_error": scores[SCORE]["standard_error"],
        "bytes": by_seed[0].size,
        "words_per_second": statistics.median(each.words_per_second for each in by_seed),
        "labels": _mean_labels([each.labels for each in by_seed]),
        "label_errors": by_seed[0].label_errors,
        "unscored_labels": labels_of(by_seed[0].unscored),
        "source_changes": {} if source is None else label_changes(source, by_seed[0].unscored),
    }


def metric_stats(by_seed: Sequence[Measurement], metric: str = SCORE) -> MetricStats:
    values = [each.scores[metric] for each in by_seed]
    return {
        "mean": statistics.mean(values),
        "deviation": statistics.stdev(values) if len(values) > 1 else None,
        "values": values,
        "standard_error": jackknife_error(mean_replicates(by_seed, metric)),
    }


def mean_replicates(by_seed: Sequence[Measurement], metric: str = SCORE) -> list[float]:
    by_group = zip_longest(*(each.replicates[metric] for each in by_seed), fillvalue=0.0)
    return list(map(statistics.fmean, by_group))


def standard_error(values: Sequence[float]) -> float | None:
    """Of their mean."""
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def _mean_labels(by_seed: Sequence[Mapping[str, Mapping[str, Mapping[str, float]]]]) -> LabelScores:
    means: LabelScores = {}
    pairs = {(kind, label) for each in by_seed for kind in each for label in each[kind]}
    for kind, label in sorted(pairs):
        found = [each.get(kind, {}).get(label, {}) for each in by_seed]
        means.setdefault(kind, {})[label] = {
            key: statistics.mean(each.get(key, 0.0) for each in found) for key in "prf"
        }
    return means
