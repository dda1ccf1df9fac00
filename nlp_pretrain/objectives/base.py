"""What every objective has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from spacy.vocab import Vocab
from thinc.api import Linear, Maxout, Model, chain, zero_init

from ..data.batch import Batch
from ..data.corpus import Corpus, Part
from ..data.lexicon import Ids
from ..data.vectors import WordVectors
from ..errors import ConfigError
from ..teacher.lesson import Lesson


@dataclass(frozen=True)
class Score:
    """A loss, summed over so many scored tokens."""

    loss: float = 0.0
    tokens: int = 0
    # How many were predicted right, and out of how many, where that is counted.
    correct: float = 0.0
    guesses: int = 0

    def __add__(self, other: "Score") -> "Score":
        counts = self.correct + other.correct, self.guesses + other.guesses
        return Score(self.loss + other.loss, self.tokens + other.tokens, *counts)

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.guesses if self.guesses else None

    @property
    def mean(self) -> float | None:
        return self.loss / self.tokens if self.tokens else None


class Targets(ABC):
    """An objective applied to a corpus. Its methods may be called from several threads at once."""

    # Whether it scores no token but masked ones.
    only_masked = True

    @abstractmethod
    def scored(self, batch: Batch) -> Ids:
        """The positions of the tokens to predict, in rising order."""

    @abstractmethod
    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> Score:
        """Score the head's outputs, and overwrite them with the summed loss's gradient times `scale`."""

    def evaluate(self, outputs: Any, batch: Batch, positions: Ids) -> Score:
        """The loss and, where the objective has one, the accuracy. The outputs are overwritten."""
        return self.loss(outputs, batch, positions, 1.0)

    def patches(self, batch: Batch, positions: Ids) -> list["Patch"]:
        """The parts of the head's output that are scored. An engine need not compute the rest."""
        return self.whole_patches()

    def whole_patches(self) -> list["Patch"]:
        """The patches, each with all the rows."""
        return [Patch(self, 1.0, slice(None), slice(None))]


@dataclass(frozen=True)
class Patch:
    """The rows and columns of the head's output that one objective scores."""

    targets: Targets
    weight: float
    rows: Ids | slice
    columns: slice

    def score(self, outputs: Any, batch: Batch, positions: Ids, scale: float | None) -> Score:
        """`outputs` are the patch's own. With no `scale`, they are only evaluated. It counts no tokens."""
        if not len(outputs):
            return Score()
        arguments, targets = (outputs, batch, positions[self.rows]), self.targets
        score = targets.evaluate(*arguments) if scale is None else targets.loss(*arguments, self.weight * scale)
        return replace(score, loss=self.weight * score.loss, tokens=0)


@dataclass(frozen=True)
class Material:
    """What targets are made from."""

    corpus: Corpus
    vectors: WordVectors
    # What the teacher has read, if there is one.
    lessons: Mapping[Part, Lesson] = field(default_factory=dict)


@dataclass(frozen=True)
class Objective(ABC):
    maxout_pieces: int
    hidden_size: int

    head_has_dropout: ClassVar[bool] = False

    @property
    def members(self) -> list["Objective"]:
        """Itself, or the objectives that it mixes."""
        return [self]

    @abstractmethod
    def output_width(self, vocab: Vocab) -> int: ...

    @abstractmethod
    def targets(self, material: Material) -> Targets: ...

    def head(self, input_width: int, output_width: int) -> Model:
        if not self.hidden_size:
            return Linear(output_width, input_width, init_W=zero_init).initialize()
        dropout = 0.0 if self.head_has_dropout else None
        hidden = Maxout(self.hidden_size, input_width, self.maxout_pieces, normalize=True, dropout=dropout)
        return chain(hidden, Linear(output_width, self.hidden_size, init_W=zero_init)).initialize()

    def __call__(self, vocab: Vocab, tok2vec: Model) -> Model:
        # `spacy train` wants [pretraining.objective] to be callable, though it never calls it.
        raise ConfigError("An nlp_pretrain objective runs only under nlp-pretrain, and can't be wrapped.")
