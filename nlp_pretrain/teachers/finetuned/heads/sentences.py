"""Sentence boundaries."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from spacy.tokens import Doc, Token
from torch import Tensor, nn
from torch.nn import functional

from ....annotation import Kind
from ....data.lexicon import Ids
from ..decoding import sentence_starts
from ..prediction import Prediction
from .base import MISSING, Head, output_layer

# In words. Decoding a tree takes cubic time.
LONGEST_SENTENCE = 160
_HIDDEN = 128


def read_starts(doc: Doc, words: Sequence[Token]) -> Ids:
    """For each word: 1 if it starts a sentence, 0 if it doesn't, or MISSING."""
    flags = np.array([{True: 1, False: 0, None: MISSING}[token.is_sent_start] for token in doc], np.int64)
    positions = np.array([word.i for word in words])
    # White space that starts a sentence passes that on to the next word.
    starts = np.where(np.diff(np.cumsum(flags == 1)[positions], prepend=0) > 0, 1, flags[positions])
    if doc.has_annotation("DEP"):
        # spaCy derives the boundaries from the arcs, so they mean nothing beside a word that reaches no root.
        ancestors = np.array([token.head.i for token in doc])
        for _ in range(len(doc).bit_length()):
            ancestors = ancestors[ancestors]
        is_attached = np.array([token.has_dep() for token in doc])[ancestors[positions]]
        starts[1:][~(is_attached[1:] & is_attached[:-1])] = MISSING
    starts[0] = 1
    return starts


class SentenceHead(Head):
    """Whether a word starts a sentence, from its state and that of the word before."""

    def __init__(self, kind: Kind, inventory: Any, width: int) -> None:
        super().__init__(kind, inventory, width)
        self.layers = nn.Sequential(nn.Linear(2 * width, _HIDDEN), nn.GELU(), output_layer(_HIDDEN, 1))

    def _logits(self, states: Tensor) -> Tensor:
        logits: Tensor = self.layers(torch.cat([states.roll(1, dims=0), states], dim=1))
        return logits[:, 0]

    def targets(self, doc: Doc, words: Sequence[Token]) -> Ids:
        return read_starts(doc, words)[:, None]

    def loss(self, states: Tensor, targets: Tensor, lengths: Sequence[int]) -> Tensor:
        is_scored = targets[:, 0] != MISSING
        # The word before a text's first is from another text.
        is_scored[np.cumsum([0, *lengths[:-1]]).tolist()] = False
        return functional.binary_cross_entropy_with_logits(
            self._logits(states), (targets[:, 0] == 1).float(), weight=is_scored.float()
        )

    def predict(self, states: Tensor, prediction: Prediction) -> None:
        logits = self._logits(states).cpu().numpy()
        prediction.is_start = sentence_starts(logits, prediction.is_start, LONGEST_SENTENCE)
        # White space belongs to the sentence before it, or at a Doc's start to the first.
        column = np.full(prediction.offsets[-1], -1, np.int64)
        is_later = np.diff(prediction.doc_ids, prepend=-1) == 0
        column[prediction.positions[prediction.is_start & is_later]] = 1
        column[prediction.offsets[prediction.offsets < len(column)]] = 1
        prediction.columns["SENT_START"] = column
