"""A small synthetic problem, on which the kernels are checked. It is the same in every run, and uses no files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from spacy.tokens import Doc
from spacy.vectors import Vectors
from spacy.vocab import Vocab
from thinc.api import Model, chain

from ....data.batch import Batch, mask_batch
from ....data.corpus import Corpus, Part, Span
from ....data.lexicon import MASK_TEXT, Ids, Lexicon
from ....data.vectors import WordVectors
from ....objectives import Targets, TrainingData
from ...corrections import correct_gradients
from ...network import Network
from ...parameters import Parameters
from ..specs import EmbedSpec, HeadSpec, LayerSpec

_SEED = 0
# Over a panel wide on any processor, and no multiple of a vector.
_WIDTH = 44
_N_WORDS = 60
_VECTOR_WIDTH = 10
# Enough for two shards, each with several chunks and more than one block.
_TEXT_LENGTHS = (1, 300, 2, 500, 17, 480)
_MASK_RATE = 0.4
_WEIGHT_STD = 0.2


@dataclass(frozen=True)
class Example:
    network: Network
    targets: dict[str, Targets]
    data: TrainingData
    batch: Batch


def build_example(embed: type[EmbedSpec], layer: type[LayerSpec], heads: Sequence[type[HeadSpec]]) -> Example:
    """A network of these kinds of layer, with random weights and no dropout, and a batch of random words."""
    random = np.random.default_rng(_SEED)
    lexicon = _MemoryLexicon(random)
    part = _MemoryPart(random.integers(2, 2 * _N_WORDS, sum(_TEXT_LENGTHS)))
    corpus = Corpus(lexicon=lexicon, train=[part], weights=None, valid=None, test=None)
    stops = np.cumsum(_TEXT_LENGTHS).tolist()
    spans = [Span(part, stop - length, stop) for stop, length in zip(stops, _TEXT_LENGTHS, strict=True)]
    batch = mask_batch(corpus, spans, _MASK_RATE, random)

    with _restoring_numpy_random_state():
        encoder: Model = chain(embed.example(_WIDTH), layer.example(_WIDTH))
        encoder.initialize(X=[lexicon.doc(np.arange(3))])
        examples = {head.__name__: head.example(_WIDTH) for head in heads}
    correct_gradients(encoder)
    models = {name: model for name, (model, _) in examples.items()}
    parameters = Parameters(encoder, models)
    for tensor in parameters.tensors:
        # A layer norm's gain is about 1.
        tensor.view(parameters.values)[...] = random.normal(1 if tensor.key == "G" else 0, _WEIGHT_STD, tensor.shape)
    return Example(
        network=Network(encoder=encoder, heads=models, parameters=parameters),
        targets={name: targets for name, (_, targets) in examples.items()},
        data=TrainingData(corpus, WordVectors(lexicon)),
        batch=batch,
    )


@contextmanager
def _restoring_numpy_random_state() -> Iterator[None]:
    """Thinc's initializers draw from NumPy's global generator."""
    state = np.random.get_state()
    try:
        yield
    finally:
        np.random.set_state(state)


class _MemoryLexicon(Lexicon):
    """Words of several lengths, half of which have a vector."""

    def __init__(self, random: np.random.Generator) -> None:
        self._texts = [MASK_TEXT, *("w" * (index % 7) + str(index) for index in range(1, _N_WORDS))]
        self.vocab = Vocab()
        keys = [self.vocab.strings.add(text) for text in self._texts[1::2]]
        table = random.standard_normal((len(keys), _VECTOR_WIDTH), np.float32)
        self.vocab.vectors = Vectors(strings=self.vocab.strings, data=table, keys=keys)

    def __len__(self) -> int:
        return len(self._texts)

    def doc(self, words: Ids, spaces: NDArray[np.bool_] | None = None) -> Doc:
        texts = [self._texts[word] for word in words]
        return Doc(self.vocab, words=texts, spaces=None if spaces is None else spaces.tolist())

    def table(
        self, kind: str, key: Any, dtype: DTypeLike, rows_of: Callable[[Doc], Any], attributes: Any = None
    ) -> NDArray[Any]:
        return np.asarray(rows_of(self.doc(np.arange(len(self)))), dtype).reshape(len(self), -1)


class _MemoryPart(Part):
    def __init__(self, tokens: NDArray[np.int64]) -> None:
        self.tokens = tokens
        self.word_map = None
