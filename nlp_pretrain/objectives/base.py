"""What every objective has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from spacy.vocab import Vocab
from thinc.api import Linear, Maxout, Model, chain, zero_init

from ..data.batch import Batch
from ..data.corpus import Corpus, Part, Span
from ..data.lexicon import Ids
from ..data.vectors import WordVectors
from ..errors import ConfigError
from ..utils.stats import LossStats


class Targets(ABC):
    """An objective applied to a corpus. Its methods may be called from several threads at once."""

    # Whether it scores no token but masked ones.
    only_masked = True

    @abstractmethod
    def scored(self, batch: Batch) -> Ids:
        """The positions of the tokens to predict, in rising order."""

    @abstractmethod
    def loss(self, outputs: Any, batch: Batch, positions: Ids, scale: float) -> LossStats:
        """Score the head's outputs, and overwrite them with the summed loss's gradient times `scale`."""

    def evaluate(self, outputs: Any, batch: Batch, positions: Ids) -> LossStats:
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

    def score(self, outputs: Any, batch: Batch, positions: Ids, scale: float | None) -> LossStats:
        """`outputs` are the patch's own. With no `scale`, they are only evaluated. It counts no tokens."""
        if not len(outputs):
            return LossStats()
        arguments, targets = (outputs, batch, positions[self.rows]), self.targets
        score = targets.evaluate(*arguments) if scale is None else targets.loss(*arguments, self.weight * scale)
        return replace(score, loss=self.weight * score.loss, tokens=0)


class TokenTargets(Protocol):
    """A target for each of some of a corpus's tokens, which an earlier stage has left in the cache."""

    # (tokens, width)
    targets: NDArray[np.int8]

    def rows(self, span: Span) -> slice:
        """Where a text's targets are. Rows beyond the array's end have none."""

    def first_words(self, count: int) -> Ids:
        """The words that the first rows are the targets of."""


@dataclass(frozen=True)
class TrainingData:
    """What targets are made from."""

    corpus: Corpus
    vectors: WordVectors
    # From the teacher's stage, if there is one.
    target_caches: Mapping[Part, TokenTargets] = field(default_factory=dict)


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
    def targets(self, data: TrainingData) -> Targets: ...

    def head(self, input_width: int, output_width: int) -> Model:
        if not self.hidden_size:
            return Linear(output_width, input_width, init_W=zero_init).initialize()
        dropout = 0.0 if self.head_has_dropout else None
        hidden = Maxout(self.hidden_size, input_width, self.maxout_pieces, normalize=True, dropout=dropout)
        return chain(hidden, Linear(output_width, self.hidden_size, init_W=zero_init)).initialize()

    def __call__(self, vocab: Vocab, tok2vec: Model) -> Model:
        # `spacy train` wants [pretraining.objective] to be callable, though it never calls it.
        raise ConfigError("An nlp_pretrain objective runs only under nlp-pretrain, and can't be wrapped.")
