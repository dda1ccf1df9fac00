"""Several objectives at once. They share the head's hidden layer, and each has columns of its output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab
from thinc.api import get_array_module

from ..config.schema import check_weights
from ..data.batch import Batch
from ..data.lexicon import Ids
from ..errors import ConfigError
from ..utils.stats import LossStats
from .base import Objective, Patch, Targets, TrainingData
from .teacher import Teacher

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
        widths = [each.output_width(data.corpus.lexicon.vocab) for each in self.objectives]
        columns = [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths).tolist(), strict=True)]
        return MixedTargets([each.targets(data) for each in self.objectives], self.weights, columns)


@registry.architectures("nlp_pretrain.Mix.v1")
def create_mix(
    objectives: dict[str, Any], weights: dict[str, Any] | None = None, maxout_pieces: int = 3, hidden_size: int = 0
) -> Mix:
    if not objectives or not all(
        isinstance(each, Objective) and each.members == [each] for each in objectives.values()
    ):
        raise ConfigError(f"[{_WHERE}.objectives] needs a section for each objective: one of ours that is not a mix.")
    if sum(isinstance(each, Teacher) for each in objectives.values()) > 1:
        raise ConfigError(f"[{_WHERE}.objectives] may have only one teacher.")
    check_weights(weights or {}, objectives, _WHERE, "objective")
    # By name, so that the order of the sections has no bearing on a saved head.
    names = sorted(objectives)
    shares = tuple(weights[name] if weights else 1.0 for name in names)
    return Mix(maxout_pieces, hidden_size, tuple(objectives[name] for name in names), shares)


class MixedTargets(Targets):
    """A token's loss is the weighted sum over the members that score it. The accuracy is over all their guesses."""

    def __init__(self, members: Sequence[Targets], weights: Sequence[float], columns: Sequence[slice]) -> None:
        shares = zip(members, weights, columns, strict=True)
        self._patches = [Patch(targets, weight, slice(None), own) for targets, weight, own in shares]
        self.only_masked = all(targets.only_masked for targets in members)

    def scored(self, batch: Batch) -> Ids:
        is_scored = np.zeros(len(batch), bool)
        for patch in self._patches:
            is_scored[patch.targets.scored(batch)] = True
        return np.flatnonzero(is_scored)

    def evaluate(self, outputs: Any, batch: Batch, positions: Ids) -> LossStats:
        return self._score(outputs, batch, positions, None)

    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> LossStats:
        return self._score(outputs, batch, positions, scale)

    def patches(self, batch: Batch, positions: Ids) -> list[Patch]:
        patches = []
        for patch in self._patches:
            is_scored = np.zeros(len(batch), bool)
            is_scored[patch.targets.scored(batch)] = True
            rows = np.flatnonzero(is_scored[positions])
            patches.append(patch if len(rows) == len(positions) else replace(patch, rows=rows))
        return patches

    def whole_patches(self) -> list[Patch]:
        return self._patches

    def _score(self, outputs: Any, batch: Batch, positions: Ids, scale: float | None) -> LossStats:
        xp, total = get_array_module(outputs), LossStats(tokens=len(positions))
        for patch in self.patches(batch, positions):
            place = patch.rows if isinstance(patch.rows, slice) else xp.asarray(patch.rows), patch.columns
            own = outputs[place].copy()
            total += patch.score(own, batch, positions, scale)
            outputs[:, patch.columns] = 0
            outputs[place] = own
        return total
