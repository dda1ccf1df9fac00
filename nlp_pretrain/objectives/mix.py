"""Several objectives at once. They share the head's hidden layer, and each has columns of its output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab

from ..config.schema import check_weights
from ..data.batch import Batch
from ..data.lexicon import Ids
from ..errors import ConfigError
from ..jit.arrays import Floats
from ..utils.stats import LossStats
from .base import LossTerm, Objective, Targets, TrainingData, to_device_of
from .teacher import TeacherStates

_WHERE = "pretraining.objective"


@dataclass(frozen=True)
class Mix(Objective):
    objectives: tuple[Objective, ...]
    weights: tuple[float, ...]

    @property
    def members(self) -> list[Objective]:
        return list(self.objectives)

    def output_width(self, vocab: Vocab) -> int:
        return sum(each.output_width(vocab) for each in self.objectives)

    def targets(self, data: TrainingData) -> Targets:
        terms = []
        start = 0
        for objective, weight in zip(self.objectives, self.weights, strict=True):
            stop = start + objective.output_width(data.corpus.lexicon.vocab)
            terms.append(LossTerm(objective.targets(data), weight=weight, rows=slice(None), columns=slice(start, stop)))
            start = stop
        return MixedTargets(terms)


@registry.architectures("nlp_pretrain.Mix.v1")
def create_mix(
    objectives: dict[str, Any], weights: dict[str, Any] | None = None, maxout_pieces: int = 3, hidden_size: int = 0
) -> Mix:
    if not objectives or not all(
        isinstance(each, Objective) and each.members == [each] for each in objectives.values()
    ):
        raise ConfigError(f"[{_WHERE}.objectives] needs a section for each objective: one of ours that is not a mix.")
    if sum(isinstance(each, TeacherStates) for each in objectives.values()) > 1:
        raise ConfigError(f"[{_WHERE}.objectives] may have only one teacher.")
    check_weights(weights or {}, objectives, _WHERE, "objective")
    # By name, so that the order of the sections has no bearing on a saved head.
    names = sorted(objectives)
    member_weights = tuple(weights[name] if weights else 1.0 for name in names)
    return Mix(maxout_pieces, hidden_size, tuple(objectives[name] for name in names), member_weights)


def joint_targets(heads: Sequence[Targets]) -> Targets:
    """The terms of several heads' losses in order, and the tokens that any scores. Columns stay within each head."""
    return heads[0] if len(heads) == 1 else MixedTargets([term for targets in heads for term in targets.terms()])


class MixedTargets(Targets):
    """A token's loss is the weighted sum over the terms that score it. The accuracy is over all their guesses."""

    def __init__(self, terms: list[LossTerm]) -> None:
        self._terms = terms
        self.only_masked = all(term.targets.only_masked for term in terms)

    def scored(self, batch: Batch) -> Ids:
        is_scored = np.zeros(len(batch), bool)
        for term in self._terms:
            is_scored[term.targets.scored(batch)] = True
        return np.flatnonzero(is_scored)

    def evaluate(self, outputs: Floats, batch: Batch, positions: Ids) -> LossStats:
        return self._score(outputs, batch, positions, None)

    def loss(self, outputs: Floats, batch: Batch, positions: Ids, scale: float) -> LossStats:
        return self._score(outputs, batch, positions, scale)

    def terms(self) -> list[LossTerm]:
        return self._terms

    def _batch_terms(self, batch: Batch, positions: Ids) -> list[LossTerm]:
        """The terms, each with only the rows that it scores."""
        terms = []
        for term in self._terms:
            is_scored = np.zeros(len(batch), bool)
            is_scored[term.targets.scored(batch)] = True
            rows = np.flatnonzero(is_scored[positions])
            terms.append(term if len(rows) == len(positions) else replace(term, rows=rows))
        return terms

    def _score(self, outputs: Floats, batch: Batch, positions: Ids, scale: float | None) -> LossStats:
        total = LossStats(tokens=len(positions))
        for term in self._batch_terms(batch, positions):
            rows = term.rows if isinstance(term.rows, slice) else to_device_of(outputs, term.rows)
            term_outputs = outputs[rows, term.columns].copy()
            total += term.score(term_outputs, batch, positions, scale)
            outputs[:, term.columns] = 0
            outputs[rows, term.columns] = term_outputs
        return total
