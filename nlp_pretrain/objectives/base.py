"""What every objective has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from spacy.vocab import Vocab
from thinc.api import Linear, Maxout, Model, chain, zero_init

from ..data.batch import Batch
from ..data.corpus import Ids, Lexicon
from ..data.vectors import WordVectors
from ..errors import ConfigError


@dataclass(frozen=True)
class Score:
    """A loss, summed over so many scored tokens."""

    loss: float = 0.0
    tokens: int = 0

    def __add__(self, other: "Score") -> "Score":
        return Score(self.loss + other.loss, self.tokens + other.tokens)

    @property
    def mean(self) -> float | None:
        return self.loss / self.tokens if self.tokens else None


class Targets(ABC):
    """An objective applied to a corpus. Its methods may be called from several threads at once."""

    @abstractmethod
    def scored(self, batch: Batch) -> Ids:
        """The positions of the tokens to predict, in rising order."""

    @abstractmethod
    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> Score:
        """Score the head's outputs, and overwrite them with the summed loss's gradient times `scale`."""


@dataclass(frozen=True)
class Objective(ABC):
    maxout_pieces: int
    hidden_size: int

    head_has_dropout: ClassVar[bool] = False

    @abstractmethod
    def output_width(self, vocab: Vocab) -> int: ...

    @abstractmethod
    def targets(self, lexicon: Lexicon, vectors: WordVectors) -> Targets: ...

    def head(self, input_width: int, output_width: int) -> Model:
        dropout = 0.0 if self.head_has_dropout else None
        hidden = Maxout(self.hidden_size, input_width, self.maxout_pieces, normalize=True, dropout=dropout)
        return chain(hidden, Linear(output_width, self.hidden_size, init_W=zero_init)).initialize()

    def __call__(self, vocab: Vocab, tok2vec: Model) -> Model:
        # `spacy train` wants [pretraining.objective] to be callable, though it never calls it.
        raise ConfigError("An nlp_pretrain objective runs only under nlp-pretrain, and can't be wrapped.")
