"""Dependency trees, by a biaffine parser (Dozat and Manning, 2017)."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from spacy.tokens import Doc, Token
from torch import Tensor, nn
from torch.nn import functional

from ....annotation import Kind
from ....data.lexicon import Ids
from ....huggingface.hardware import has_bf16
from ..decoding import eisner
from ..prediction import Prediction
from .base import MISSING, Head, cross_entropy, output_layer
from .sentences import read_starts

_HIDDEN = 256
_DROPOUT = 0.33
# Longer arcs share the bias of this distance.
_MAX_DISTANCE = 20
# Adam moves a bias by about the learning rate in a step, which is too slow for a few hundred steps.
_DISTANCE_GAIN = 10
# The most pairs of words, with padding, that are decoded at once.
_BATCH_PAIRS = 40_000
_ROOT = "ROOT"
_UNSPECIFIED = "dep"


class ParserHead(Head):
    """A softmax over each word's possible heads in its sentence, and one over the labels of its arc.

    arc(i, j) = (U d_i + u) . h_j / sqrt(hidden) + bias[j - i], where d and h are MLPs of the states, and arc(i, i)
    scores word i as the root. The label is linear in [d'_i, h'_j, d'_i * h'_j], from two more MLPs.
    """

    @classmethod
    def inventory(cls, kind: Kind, docs: Sequence[Doc]) -> Any:
        labels = {token.dep_ for doc in docs for token in doc if token.head.i != token.i and not token.text.isspace()}
        return sorted(labels - {"", _ROOT}) or [_UNSPECIFIED]

    def __init__(self, kind: Kind, inventory: Any, width: int) -> None:
        super().__init__(kind, inventory, width)
        self._labels: list[str] = inventory
        self._ids = {label: index for index, label in enumerate(self._labels)}
        self.features = nn.Sequential(nn.Linear(width, 4 * _HIDDEN), nn.GELU(), nn.Dropout(_DROPOUT))
        self.bilinear = output_layer(_HIDDEN, _HIDDEN)
        self.root = output_layer(_HIDDEN, 1)
        self.distance = nn.Parameter(torch.zeros(2 * _MAX_DISTANCE + 1, 1))
        self.label = output_layer(3 * _HIDDEN, len(self._labels))

    def _arc_logits(self, features: Tensor, starts: Ids, lengths: Ids) -> Tensor:
        """[sentence, word, head], (n_sentences, longest, longest), for the sentences at `starts` of `features`."""
        steps = torch.arange(int(lengths.max()), device=features.device)
        is_word = steps < torch.from_numpy(lengths).to(steps.device)[:, None]
        rows = (torch.from_numpy(starts).to(steps.device)[:, None] + steps) * is_word
        # Unlike indexing, an embedding sums its gradients in a fixed order.
        dependents, heads = functional.embedding(rows, features[:, : 2 * _HIDDEN].contiguous()).chunk(2, dim=2)
        offsets = steps - steps[:, None]
        distances = functional.embedding(offsets.clamp(-_MAX_DISTANCE, _MAX_DISTANCE) + _MAX_DISTANCE, self.distance)
        logits = self.bilinear(dependents) @ heads.mT / _HIDDEN**0.5 + _DISTANCE_GAIN * distances[..., 0]
        return torch.where(offsets == 0, self.root(dependents), logits).masked_fill(~is_word[:, None], -torch.inf)

    def _label_logits(self, features: Tensor, heads: Ids) -> Tensor:
        dependent, head = features[:, 2 * _HIDDEN :].chunk(2, dim=1)
        head = functional.embedding(torch.from_numpy(heads).to(head.device), head)
        logits: Tensor = self.label(torch.cat([dependent, head, dependent * head], dim=1))
        return logits

    def targets(self, doc: Doc, words: Sequence[Token]) -> Ids:
        """1 if the head is known, the head's offset in words, the label, and 1 if a sentence starts."""
        places = {word.i: place for place, word in enumerate(words)}
        targets = np.full((len(words), 4), MISSING, np.int64)
        for place, word in enumerate(words):
            if word.has_dep() and word.head.i in places:
                offset = places[word.head.i] - place
                targets[place, :3] = 1, offset, self._ids.get(word.dep_, MISSING) if offset else MISSING
        targets[:, 3] = read_starts(doc, words)
        return targets

    def loss(self, states: Tensor, targets: Tensor, lengths: Sequence[int]) -> Tensor:
        has_head, offsets, labels, starts_sentence = targets.cpu().numpy().T
        is_start = starts_sentence == 1
        is_start[np.cumsum([0, *lengths[:-1]])] = True
        starts, sizes = _sentences(is_start)
        words = np.arange(len(states))
        first = np.repeat(starts, sizes)
        heads = words + offsets - first
        # A sentence that is too long for one example has lost the arcs across the cut.
        is_scored = (has_head == 1) & (heads >= 0) & (heads < np.repeat(sizes, sizes))
        features = self.features(states)
        rows = np.repeat(np.arange(len(starts)), sizes) * sizes.max() + words - first
        arcs = self._arc_logits(features, starts, sizes).flatten(0, 1)[torch.from_numpy(rows).to(states.device)]
        label_logits = self._label_logits(features, np.where(is_scored, first + heads, words))
        gold = torch.from_numpy(np.where(is_scored, [heads, labels], MISSING)).to(states.device)
        return cross_entropy(arcs, gold[0]) + cross_entropy(label_logits, gold[1])

    def predict(self, states: Tensor, prediction: Prediction) -> None:
        # This is most of the head's arithmetic.
        with torch.autocast(states.device.type, torch.bfloat16, enabled=has_bf16(states.device)):
            features = self.features(states).float()
        starts, sizes = _sentences(prediction.is_start)
        heads = np.empty(len(states), np.int64)
        for batch in _batches(sizes):
            scores = self._arc_logits(features, starts[batch], sizes[batch]).log_softmax(dim=2).cpu().numpy()
            for start, tree in zip(starts[batch], eisner(scores, sizes[batch].tolist()), strict=True):
                heads[start : start + len(tree)] = start + tree
        labels = [self._labels[index] for index in self._label_logits(features, heads).argmax(dim=1).tolist()]
        prediction.set_strings("DEP", labels, on_spaces=_UNSPECIFIED)
        token_heads = _neighbours(prediction)
        token_heads[prediction.positions] = prediction.positions[heads]
        offsets = token_heads - np.arange(len(token_heads))
        prediction.columns["HEAD"] = offsets
        prediction.columns["DEP"][offsets == 0] = _ROOT


def _sentences(is_start: NDArray[np.bool_]) -> tuple[Ids, Ids]:
    starts = np.flatnonzero(is_start)
    return starts, np.diff(starts, append=len(is_start))


def _batches(sizes: Ids) -> Iterator[Ids]:
    order = np.argsort(-sizes, kind="stable")
    while len(order):
        count = max(1, _BATCH_PAIRS // sizes[order[0]] ** 2)
        yield order[:count]
        order = order[count:]


def _neighbours(prediction: Prediction) -> Ids:
    """For each token: the last word up to it in its Doc, or else the Doc's first word, or else its first token."""
    neighbours = np.repeat(prediction.offsets[:-1], np.diff(prediction.offsets))
    for start, words in zip(prediction.offsets, prediction.words, strict=False):
        if words:
            neighbours[start : start + words[0].i] += words[0].i
    neighbours[prediction.positions] = prediction.positions
    return np.maximum.accumulate(neighbours)
