"""What every objective has in common.

Outputs are arrays of shape (scored tokens, width), on the CPU or a GPU. Targets are looked up on the host.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray
from spacy.vocab import Vocab
from thinc.api import Linear, Maxout, Model, chain, get_array_module, zero_init

from ..data.batch import Batch
from ..data.corpus import Corpus, Part, Span
from ..data.lexicon import Ids
from ..data.vectors import WordVectors
from ..errors import ConfigError
from ..jit.arrays import Floats
from ..utils.stats import LossStats


class Targets(ABC):
    """An objective applied to a corpus. The fused engine has a kernel for each subclass's loss."""

    # Whether it scores masked tokens only.
    only_masked = True

    @abstractmethod
    def scored(self, batch: Batch) -> Ids:
        """The positions of the tokens to predict, in rising order."""

    @abstractmethod
    def loss(self, outputs: Floats, batch: Batch, positions: Ids, scale: float) -> LossStats:
        """Score these positions' outputs, and overwrite them with the summed loss's gradient times `scale`."""

    def evaluate(self, outputs: Floats, batch: Batch, positions: Ids) -> LossStats:
        """The loss and, where the objective has one, the accuracy. The outputs are overwritten."""
        return self.loss(outputs, batch, positions, 1.0)

    def terms(self) -> list["LossTerm"]:
        """The terms whose weighted sum is the loss, each with all the rows."""
        return [LossTerm(self, weight=1.0, rows=slice(None), columns=slice(None))]


@dataclass(frozen=True)
class LossTerm:
    """One objective's weighted loss, on some rows and columns of a head's output."""

    targets: Targets
    weight: float
    rows: Ids | slice
    columns: slice

    def score(self, outputs: Floats, batch: Batch, positions: Ids, scale: float | None) -> LossStats:
        """`Targets.loss` on the term's own outputs, or `evaluate` if there is no `scale`.

        It counts no tokens, since other terms may score the same ones.
        """
        if not len(outputs):
            return LossStats()
        if scale is None:
            stats = self.targets.evaluate(outputs, batch, positions[self.rows])
        else:
            stats = self.targets.loss(outputs, batch, positions[self.rows], self.weight * scale)
        return replace(stats, loss=self.weight * stats.loss, tokens=0)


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
    """An objective's settings, as the config gives them."""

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
        """A maxout layer, unless `hidden_size` is 0, and a linear layer that starts at zero."""
        return self.uninitialized_head(input_width, output_width).initialize()

    def uninitialized_head(self, input_width: int, output_width: int) -> Model:
        if not self.hidden_size:
            return Linear(output_width, input_width, init_W=zero_init)
        dropout = 0.0 if self.head_has_dropout else None
        hidden = Maxout(self.hidden_size, input_width, self.maxout_pieces, normalize=True, dropout=dropout)
        return chain(hidden, Linear(output_width, self.hidden_size, init_W=zero_init))

    def __call__(self, vocab: Vocab, tok2vec: Model) -> Model:
        # `spacy train` wants [pretraining.objective] to be callable, though it never calls it.
        raise ConfigError("An nlp_pretrain objective runs only under nlp-pretrain, and can't be wrapped.")


def to_device_of(outputs: Floats, array: NDArray[Any]) -> NDArray[Any]:
    """An array from the host, on the same device as the outputs."""
    return get_array_module(outputs).asarray(array)
