"""Scores with their standard errors, by the delete-a-group jackknife.

The texts are dealt into groups. A metric's replicates are its values with each group left out in turn. Each is on
nearly all the texts, so the method holds for a macro average over many rare classes, where scores of small parts don't.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

# By spaCy's names for its metrics, from 0 to 1.
Scores = dict[str, Any]
# By the metric. One is NaN where the metric has no value without that group.
Replicates = dict[str, list[float]]
# By the name of a table in the scores, such as "ents_per_type", and then by the label: the standard error of its F.
LabelErrors = dict[str, dict[str, float | None]]
# The name of the weighted score, beside the metrics' names.
SCORE = "score"


class Estimate:
    def __init__(self, scores: Scores, replicate: Callable[[], Replicates], label_errors: LabelErrors) -> None:
        """`replicate` is called only if an error is asked for, since a user's own scorer then has to run again."""
        self.scores = scores
        self.label_errors = label_errors
        self._replicate = replicate

    @cached_property
    def replicates(self) -> Replicates:
        return self._replicate()

    @property
    def metrics(self) -> list[str]:
        """The scores that are numbers."""
        return [name for name, value in self.scores.items() if isinstance(value, float)]

    def errors(self) -> dict[str, float | None]:
        return {name: jackknife_error(self.replicates[name]) for name in self.metrics}

    def weighted(self, weights: Mapping[str, float]) -> float:
        """A metric that is missing counts as 0."""
        return math.fsum(weight * self.scores.get(name, 0.0) for name, weight in weights.items())

    def weighted_replicates(self, weights: Mapping[str, float]) -> list[float]:
        terms = [weight * np.array(self.replicates[name]) for name, weight in weights.items() if name in self.metrics]
        return np.sum(terms, axis=0).tolist() if terms else []

    def to_json(self) -> dict[str, Any]:
        stored = {name: [None if math.isnan(x) else x for x in each] for name, each in self.replicates.items()}
        return {"scores": self.scores, "replicates": stored, "label_errors": self.label_errors}

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "Estimate":
        replicates = {name: np.array(each, float).tolist() for name, each in content["replicates"].items()}
        return cls(content["scores"], lambda: replicates, content["label_errors"])


def jackknife_error(replicates: Sequence[float]) -> float | None:
    """None if the score rests on one group alone."""
    if len(replicates) < 2 or not np.isfinite(replicates).all():
        return None
    # Rounded, so that equal replicates give exactly 0.
    return round(math.sqrt((len(replicates) - 1) * np.var(replicates)), 12)
