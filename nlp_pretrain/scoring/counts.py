"""Precision, recall and F from counts by group, which give all of the jackknife's replicates in one pass."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from spacy.training import Example

from .estimate import jackknife_error

# Along the first axis: on all the texts, and then without each group.
Values = NDArray[np.float64]
# By the metric's name: `Values`, a `LabelTable`, or something that has no error.
Metrics = dict[str, Any]
# One annotation: its label, and then whatever else must be equal for a prediction to be right.
Item = tuple[Any, ...]
# A text's true items, and its predicted ones.
Items = tuple[Iterable[Item], Iterable[Item]]

_RIGHT, _SPURIOUS, _MISSED = range(3)


@dataclass(frozen=True)
class LabelTable:
    # "p", "r" and "f".
    scores: dict[str, dict[str, float]]
    # The standard error of each F.
    errors: dict[str, float | None]


@dataclass(frozen=True)
class GroupedTexts:
    examples: Sequence[Example]
    # The group of each.
    groups: Sequence[int]
    n_groups: int

    @classmethod
    def deal(cls, examples: Sequence[Example], max_groups: int) -> "GroupedTexts":
        """At random, since a file's order may follow its labels, but alike for any set of this size."""
        n_groups = min(len(examples), max_groups)
        return cls(examples, (np.random.default_rng(0).permutation(len(examples)) % n_groups).tolist(), n_groups)

    def where(self, is_wanted: Callable[[Example], bool]) -> "GroupedTexts":
        wanted = list(map(is_wanted, self.examples))
        return GroupedTexts(list(compress(self.examples, wanted)), list(compress(self.groups, wanted)), self.n_groups)

    def without(self, group: int) -> list[Example]:
        return [example for example, own in zip(self.examples, self.groups, strict=True) if own != group]


class Counts:
    def __init__(self, texts: GroupedTexts, items: Callable[[Example], Items]) -> None:
        by_label: defaultdict[str, list[int]] = defaultdict(list)
        for example, group in zip(texts.examples, texts.groups, strict=True):
            true, predicted = items(example)
            unfound = set(true)
            for item in predicted:
                by_label[item[0]].append(3 * group + (_RIGHT if item in unfound else _SPURIOUS))
                unfound.discard(item)
            for item in unfound:
                by_label[item[0]].append(3 * group + _MISSED)
        # Those that occur or are predicted.
        self.labels = sorted(by_label)
        cells = [np.bincount(by_label[label], minlength=3 * texts.n_groups) for label in self.labels]
        by_group = np.array(cells, float).reshape(len(cells), texts.n_groups, 3).transpose(1, 0, 2)
        # (1 + groups, labels, 3)
        self._counts = with_each_left_out(by_group)

    def occurs(self, label: str | None = None) -> bool:
        """Whether the references have this label, or any. With nothing to find, there is no recall and no F."""
        counts = self._counts[0, [label in (None, each) for each in self.labels]]
        return bool(counts[:, [_RIGHT, _MISSED]].any())

    def micro(self, prefix: str = "") -> dict[str, Values]:
        return {prefix + name: values for name, values in _prf(self._counts.sum(axis=1)).items()}

    def macro(self, prefix: str = "") -> dict[str, Values]:
        """Over the labels that occur or are predicted."""
        n_labels = self._counts.any(axis=2).sum(axis=1)
        return {prefix + name: _ratio(values.sum(axis=1), n_labels) for name, values in _prf(self._counts).items()}

    def f_of(self, label: str) -> Values:
        return _prf(self._counts[:, self.labels.index(label)])["f"]

    def table(self) -> LabelTable:
        prf = _prf(self._counts)
        columns = {label: i for i, label in enumerate(self.labels) if label}
        return LabelTable(
            scores={label: {name: float(prf[name][0, i]) for name in prf} for label, i in columns.items()},
            errors={label: jackknife_error(prf["f"][1:, i].tolist()) for label, i in columns.items()},
        )


def with_each_left_out(by_group: NDArray[Any]) -> Values:
    """The sum over the first axis, and then that sum without each group."""
    total = by_group.sum(axis=0, keepdims=True, dtype=float)
    return np.concatenate([total, total - by_group])


def _prf(counts: Values) -> dict[str, Values]:
    right, spurious, missed = np.moveaxis(counts, -1, 0)
    return {
        "p": _ratio(right, right + spurious),
        "r": _ratio(right, right + missed),
        "f": _ratio(2 * right, 2 * right + spurious + missed),
    }


def _ratio(part: Values, count: NDArray[Any]) -> Values:
    return part / np.maximum(count, 1)
