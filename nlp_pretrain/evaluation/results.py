"""The schema of `evaluation.json`. Keys may be added, but never removed or changed. Scores are out of 100."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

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
# The key in `scores` for the other metrics' sum, weighted by `training.score_weights`.
SCORE = "score"

# By the kind of annotation, such as "ents", and then by the label: "p", "r" and "f".
LabelScores = dict[str, dict[str, dict[str, float]]]
# A text's annotations, in the forms that displaCy takes.
Annotations = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """Of one trained pipeline, on the development set."""

    scores: dict[str, float]
    # The weighted score on each of some disjoint parts of the set.
    fold_scores: list[float] = field(default_factory=list)
    labels: LabelScores = field(default_factory=dict)
    size: int = 0
    words_per_second: float = 0.0
    examples: list[Annotations] = field(default_factory=list)


class MetricStats(TypedDict):
    mean: float
    # The sample standard deviation, or None for one value.
    deviation: float | None
    # By seed.
    values: list[float]


class Result(TypedDict):
    # Of the weights file, if it is one.
    digest: str | None
    scores: dict[str, MetricStats]
    # Of the weighted score, from the development set's size.
    standard_error: float | None
    bytes: int
    words_per_second: float
    labels: LabelScores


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
    warnings: list[str]


def summarise(by_seed: Sequence[Measurement], digest: str | None) -> Result:
    return {
        "digest": digest,
        "scores": {metric: metric_stats([each.scores[metric] for each in by_seed]) for metric in by_seed[0].scores},
        "standard_error": standard_error(mean_fold_scores(by_seed)),
        "bytes": by_seed[0].size,
        "words_per_second": statistics.median(each.words_per_second for each in by_seed),
        "labels": _mean_labels([each.labels for each in by_seed]),
    }


def metric_stats(values: list[float]) -> MetricStats:
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.mean(values), "deviation": deviation, "values": values}


def mean_fold_scores(by_seed: Sequence[Measurement]) -> list[float]:
    return [statistics.mean(fold) for fold in zip(*(each.fold_scores for each in by_seed), strict=True)]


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
