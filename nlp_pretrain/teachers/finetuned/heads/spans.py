"""Spans that may overlap, and have several labels."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from spacy.tokens import Doc, Token
from torch import Tensor, nn
from torch.nn import functional

from ....annotation import Kind
from ....data.lexicon import Ids
from ....errors import InputError
from ..prediction import Prediction
from ..subwords import words_of
from .base import MISSING, Head, output_layer
from .sentences import LONGEST_SENTENCE

_HIDDEN = 256
# Nearly all candidates are not spans. Starting there keeps them from swamping the first steps.
_PRIOR_LOGIT = -4.0


class SpanHead(Head):
    """A sigmoid for each label, on every run of words up to the length of the longest labelled span.

    logits(i, j) = W gelu(A x_i + B x_j + mean(C x_i..j) + length[j - i])
    """

    label_sets: Tensor

    @classmethod
    def inventory(cls, kind: Kind, docs: Sequence[Doc]) -> Any:
        key = kind.spans_key
        spans = [span for doc in docs for span in _read(doc, key, words_of(doc)).items()]
        if not spans:
            raise InputError(f'The teacher can\'t learn the spancat: no text has a labelled span in spans["{key}"].')
        if (longest := max(size for (_, size), _ in spans)) > LONGEST_SENTENCE:
            raise InputError(
                f'The teacher learns spans of up to {LONGEST_SENTENCE} words, and spans["{key}"] has one of '
                f"{longest}. Split or remove such spans, or train without a teacher."
            )
        return {"longest": longest, "label_sets": sorted({(), *(labels for _, labels in spans)})}

    def __init__(self, kind: Kind, inventory: Any, width: int) -> None:
        super().__init__(kind, inventory, width)
        self._key = kind.spans_key
        self._longest: int = inventory["longest"]
        # A target is the id of a set of labels. The first is the empty set.
        sets = list(map(tuple, inventory["label_sets"]))
        self._labels = sorted({label for labels in sets for label in labels})
        self._set_ids = {labels: index for index, labels in enumerate(sets)}
        table = torch.tensor([[label in labels for label in self._labels] for labels in sets], dtype=torch.float32)
        self.register_buffer("label_sets", table, persistent=False)
        self.features = nn.Linear(width, 3 * _HIDDEN)
        self.length = nn.Parameter(torch.zeros(self._longest, _HIDDEN))
        self.output = output_layer(_HIDDEN, len(self._labels))
        nn.init.constant_(self.output.bias, _PRIOR_LOGIT)

    def _logits(self, states: Tensor, lengths: Sequence[int]) -> tuple[Tensor, Tensor]:
        """[first word, size - 1, label], and whether each span lies within one text, (n_words, longest)."""
        first, last, inside = self.features(states).chunk(3, dim=1)
        total = torch.zeros_like(inside)
        logits = []
        for extra, length in enumerate(self.length):
            total = total + inside.roll(-extra, dims=0)
            hidden = first + last.roll(-extra, dims=0) + total / (extra + 1) + length
            logits.append(self.output(functional.gelu(hidden)))
        remaining = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(states))
        fits = np.arange(self._longest) < remaining[:, None]
        return torch.stack(logits, dim=1), torch.from_numpy(fits).to(states.device)

    def targets(self, doc: Doc, words: Sequence[Token]) -> Ids:
        targets = np.zeros((len(words), self._longest), np.int64)
        for (start, size), labels in _read(doc, self._key, words).items():
            targets[start, size - 1] = self._set_ids[labels]
        return targets

    def loss(self, states: Tensor, targets: Tensor, lengths: Sequence[int]) -> Tensor:
        logits, fits = self._logits(states, lengths)
        losses = functional.binary_cross_entropy_with_logits(logits, self.label_sets[targets], reduction="none")
        return (losses.sum(dim=2) * (fits & (targets != MISSING))).sum() / len(states)

    def predict(self, states: Tensor, prediction: Prediction) -> None:
        logits, fits = self._logits(states, prediction.lengths)
        found = ((logits > 0) & fits[..., None]).nonzero().tolist()
        prediction.spans[self._key] = [(first, first + extra, self._labels[label]) for first, extra, label in found]


def _read(doc: Doc, key: str, words: Sequence[Token]) -> dict[tuple[int, int], tuple[str, ...]]:
    """The labels of each span, by its first word and its number of words."""
    positions = [word.i for word in words]
    spans = defaultdict(set)
    for span in doc.spans[key]:
        start, stop = bisect_left(positions, span.start), bisect_left(positions, span.end)
        if stop > start and span.label_:
            spans[start, stop - start].add(span.label_)
    return {place: tuple(sorted(labels)) for place, labels in spans.items()}
