"""A run's raw text as it is annotated: in order, in chunks, and cut into texts that resemble the labelled ones."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from spacy.tokens import Doc
from spacy.training import Example

from ..data.corpus import Corpus, Span, read_spans
from ..utils.files import digest
from . import segments
from .kind import Kind
from .selection import annotation_order
from .store import AnnotatedText

# In tokens, for raw texts that need not resemble the labelled ones.
_PARAGRAPH = 200
_DOCUMENT = 1000
# A language model may take minutes for even so many.
_LIMITED_CHUNK_WORDS = 2048


class Ranking(NamedTuple):
    """Passages that take the place of the first `n_texts` texts."""

    # (part, start, stop), in their order.
    passages: NDArray[np.int64]
    n_texts: int


class RawText:
    def __init__(
        self,
        corpus: Corpus,
        labelled: Sequence[Example],
        kinds: Sequence[Kind],
        *,
        is_scarce: bool = False,
        limit: int | None = None,
        ranking: Ranking | None = None,
    ) -> None:
        """Where annotation `is_scarce`, long texts are cut into paragraphs. No more than `limit` words are given."""
        self.corpus = corpus
        self.limit = limit
        self._ranking = ranking
        self._counts = Counter(token.text for example in labelled for token in example.predicted)
        self._lengths = _text_lengths([example.reference for example in labelled], kinds, is_scarce)
        # A part of a text may lack what gives the whole its category.
        self._longest_whole = max(self._lengths) if any(kind.is_classifier for kind in kinds) else 0
        texts = [part.provenance.token_digest for part in corpus.train]
        # What a text's pieces depend on, and what the whole series of chunks does.
        self.cut_key = digest(self._lengths, self._longest_whole)
        self.key = digest(texts, corpus.weights, segments.CHUNK_WORDS, self.cut_key, self._counts, limit)
        if ranking:
            self.key = digest(self.key, ranking.passages.tobytes(), ranking.n_texts)

    def texts(self) -> Iterator[Span]:
        passages, n_replaced = self._ranking or ((), 0)
        for part, start, stop in passages:
            yield Span(self.corpus.train[part], int(start), int(stop))
        yield from islice(annotation_order(self.corpus, self._counts), n_replaced, None)

    def passages(self, texts: Sequence[Span]) -> list[Span]:
        """Long texts in parts, each of which may be worth annotating without the rest."""
        return [
            Span(span.part, span.start + start, span.start + stop)
            for chunk in segments.chunks(texts)
            for span in chunk
            for start, stop in self._ranges(span, [_PARAGRAPH])
        ]

    def chunks(self, max_words: float = math.inf) -> Iterator[list[Span]]:
        """At least one."""
        if self.limit:
            return segments.chunks(_first_words(self.texts(), self.limit), _LIMITED_CHUNK_WORDS)
        count = None if math.isinf(max_words) else max(1, math.ceil(max_words / segments.CHUNK_WORDS))
        return islice(segments.chunks(self.texts()), count)

    def digest(self, span: Span) -> str:
        """Of a text's tokens, in whichever corpus they are."""
        words, spaces = read_spans([span])
        return digest(self.corpus.lexicon.hashes[words].tobytes(), spaces.tobytes())

    def random(self, span: Span) -> np.random.Generator:
        return np.random.default_rng(int(self.digest(span), 16))

    def cut(self, spans: Sequence[Span]) -> list[list[AnnotatedText]]:
        """Each one's pieces."""
        return [
            [
                AnnotatedText(self.corpus.train.index(span.part), span.start + start, span.start + stop)
                for start, stop in self._ranges(span, self._lengths)
            ]
            for span in spans
        ]

    def docs(self, max_words: float) -> Iterator[list[Doc]]:
        for spans in self.chunks(max_words):
            if docs := [text.doc(self.corpus) for pieces in self.cut(spans) for text in pieces]:
                yield docs

    def _ranges(self, span: Span, lengths: Sequence[int]) -> Iterable[tuple[int, int]]:
        # A single token may be white space.
        if 1 < len(span) <= max(self._longest_whole, min(lengths)):
            return [(0, len(span))]
        return segments.segments(self.corpus.lexicon.doc(*read_spans([span])), lengths, self.random(span))


def _first_words(spans: Iterable[Span], count: int) -> Iterator[Span]:
    for span in spans:
        yield Span(span.part, span.start, min(span.stop, span.start + count))
        if (count := count - len(span)) <= 0:
            return


def _text_lengths(labelled: Sequence[Doc], kinds: Sequence[Kind], is_scarce: bool) -> list[int]:
    """Raw texts are cut to resemble the labelled ones, unless they are to show where sentences end."""
    classifiers = [kind for kind in kinds if kind.is_classifier]
    if not classifiers and any(kind.splits_sentences for kind in kinds):
        return [_PARAGRAPH]
    if not (lengths := [len(doc) for doc in labelled if any(kind.is_in(doc) for kind in classifiers or kinds)]):
        return [_DOCUMENT if classifiers and not is_scarce else _PARAGRAPH]
    quantiles = np.quantile(lengths, np.linspace(0.01, 0.99, 50)).round().astype(int)
    return quantiles.clip(1, None if classifiers else _PARAGRAPH).tolist()
