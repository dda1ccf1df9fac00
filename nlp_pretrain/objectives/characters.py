"""Predict a word's first and last UTF-8 bytes, with a softmax for each."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from spacy.util import registry
from spacy.vocab import Vocab

from ..data.lexicon import Ids, Lexicon
from .base import Objective, Targets, TrainingData
from .classes import ClassTargets

_CLASSES = 256
_PADDING = 255


@dataclass(frozen=True)
class Characters(Objective):
    n_characters: int

    def output_width(self, vocab: Vocab) -> int:
        return self.n_characters * _CLASSES

    def targets(self, data: TrainingData) -> Targets:
        return ClassTargets(partial(self._bytes_of, data.corpus.lexicon), _CLASSES)

    def _bytes_of(self, lexicon: Lexicon, words: Ids) -> Ids:
        return edge_units(*lexicon.utf8(words[:, None]), self.n_characters, _PADDING)


@registry.architectures("nlp_pretrain.Characters.v1")
def create_characters(maxout_pieces: int = 3, hidden_size: int = 300, n_characters: int = 4) -> Characters:
    return Characters(maxout_pieces, hidden_size, n_characters)


def edge_units(units: Ids, starts: Ids, ends: Ids, count: int, padding: int) -> Ids:
    """Each string's bytes or code points, in the order 0, -1, 1, -2, ..., and `padding` once all are used.

    A string is `units[start:end]`. `starts` and `ends` have shape (strings, 1), and the result (strings, count).
    """
    slots = np.arange(count)
    indices = np.where(slots % 2, ends - 1 - slots // 2, starts + slots // 2)
    return np.where(slots < ends - starts, units.take(indices, mode="clip"), padding)
