"""Several objectives at once. They share the head's hidden layer, and each has columns of its output."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab
from thinc.api import get_array_module

from ..config.schema import check_weights
from ..data.batch import Batch
from ..data.lexicon import Ids
from ..errors import ConfigError
from .base import Material, Objective, Score, Targets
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

    def targets(self, material: Material) -> Targets:
        widths = [each.output_width(material.corpus.lexicon.vocab) for each in self.objectives]
        columns = [slice(end - width, end) for width, end in zip(widths, np.cumsum(widths).tolist(), strict=True)]
        return MixedTargets([each.targets(material) for each in self.objectives], self.weights, columns)


@registry.architectures("nlp_pretrain.Mix.v1")
def create_mix(
    objectives: dict[str, Any], weights: dict[str, Any] | None = None, maxout_pieces: int = 3, hidden_size: int = 300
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
        self._members = list(zip(members, weights, columns, strict=True))

    def scored(self, batch: Batch) -> Ids:
        return reduce(np.union1d, (targets.scored(batch) for targets, _, _ in self._members))

    def evaluate(self, outputs: Any, batch: Batch, positions: Ids) -> Score:
        return self._score(outputs, batch, positions, None)

    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> Score:
        return self._score(outputs, batch, positions, scale)

    def _score(self, outputs: Any, batch: Batch, positions: Ids, scale: float | None) -> Score:
        xp, total = get_array_module(outputs), Score()
        for targets, weight, columns in self._members:
            own = np.flatnonzero(np.isin(positions, targets.scored(batch)))
            rows = xp.asarray(own)
            block = xp.ascontiguousarray(outputs[rows, columns])
            if len(own) < len(positions):
                outputs[:, columns] = 0
            if len(own):
                arguments = block, batch, positions[own]
                score = targets.evaluate(*arguments) if scale is None else targets.loss(*arguments, weight * scale)
                total += replace(score, loss=weight * score.loss)
                outputs[rows, columns] = block
        return replace(total, tokens=len(positions))
