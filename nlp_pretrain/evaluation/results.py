"""The schema of `evaluation.json`, and its statistics. Keys may be added, but never removed or changed."""

import math
import statistics
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import TypedDict

# The key in `results` for training from no pretrained weights.
BASELINE = "none"
# The key in `scores` for the other metrics' sum, weighted by `training.score_weights`.
SCORE = "score"
# A gain is significant if it exceeds this many standard errors.
_MIN_STANDARD_ERRORS = 2


class MetricStats(TypedDict):
    mean: float
    # The sample standard deviation, or None for one seed.
    deviation: float | None
    # By seed, out of 100.
    values: list[float]


class WeightsResult(TypedDict):
    # Of the weights file, or None for the baseline.
    digest: str | None
    scores: dict[str, MetricStats]


class Evaluation(TypedDict):
    train: str
    dev: str
    steps: int
    seeds: int
    # The weights with the highest mean score, and that mean minus the baseline's.
    best: str
    gain: float
    # The baseline first, and then each weights file by its name.
    results: dict[str, WeightsResult]


class Verdict(Enum):
    HELPED = auto()
    DID_NOT_HELP = auto()
    WITHIN_NOISE = auto()
    # With one seed, the noise is unknown.
    TOO_FEW_SEEDS = auto()


def summarise(
    scores: Mapping[str, Sequence[Mapping[str, float]]], digests: Mapping[str, str], *, train: str, dev: str, steps: int
) -> Evaluation:
    """`scores[name][seed][metric]` covers the baseline and each weights file. `digests` covers the files."""
    results: dict[str, WeightsResult] = {
        name: {
            "digest": digests.get(name),
            "scores": {metric: _metric_stats([each.get(metric, 0.0) for each in by_seed]) for metric in by_seed[0]},
        }
        for name, by_seed in scores.items()
    }
    means = {name: result["scores"][SCORE]["mean"] for name, result in results.items()}
    best = max(digests, key=lambda name: means[name])
    return {
        "train": train,
        "dev": dev,
        "steps": steps,
        "seeds": len(scores[BASELINE]),
        "best": best,
        "gain": means[best] - means[BASELINE],
        "results": results,
    }


def verdict(evaluation: Evaluation) -> Verdict:
    """Compare the gain with its standard error, `sqrt((baseline's deviation² + best's deviation²) / seeds)`."""
    baseline = evaluation["results"][BASELINE]["scores"][SCORE]["deviation"]
    best = evaluation["results"][evaluation["best"]]["scores"][SCORE]["deviation"]
    if baseline is None or best is None:
        return Verdict.TOO_FEW_SEEDS
    standard_error = math.sqrt((baseline**2 + best**2) / evaluation["seeds"])
    if abs(evaluation["gain"]) <= _MIN_STANDARD_ERRORS * standard_error:
        return Verdict.WITHIN_NOISE
    return Verdict.HELPED if evaluation["gain"] > 0 else Verdict.DID_NOT_HELP


def _metric_stats(values: list[float]) -> MetricStats:
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.mean(values), "deviation": deviation, "values": values}
