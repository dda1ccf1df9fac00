"""Cutting raw texts into the pieces that are annotated."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from spacy.pipeline import Sentencizer
from spacy.tokens import Doc

from ..data.corpus import Span

CHUNK_WORDS = 8192
# A sentence may be this many times as long as the longest piece that is wanted, before it is cut.
_MAX_OVERSHOOT = 2
_SENTENCIZER = Sentencizer()


def chunks(texts: Iterable[Span], size: int | None = None) -> Iterator[list[Span]]:
    """The texts, in groups of about `size` words, or else `CHUNK_WORDS`."""
    chunk: list[Span] = []
    words = 0
    for text in texts:
        for start in range(text.start, text.stop, CHUNK_WORDS):
            chunk.append(Span(text.part, start, min(text.stop, start + CHUNK_WORDS)))
            words += len(chunk[-1])
            if words >= (size or CHUNK_WORDS):
                yield chunk
                chunk = []
                words = 0
    if chunk:
        yield chunk


def segments(doc: Doc, lengths: Sequence[int], random: np.random.Generator) -> Iterator[tuple[int, int]]:
    """Token ranges of whole sentences, each as near as can be to a length that is drawn from `lengths`."""
    limit = _MAX_OVERSHOOT * max(lengths)
    start = 0
    ends = np.array(_sentence_ends(doc))
    while start < len(doc):
        later = ends[np.searchsorted(ends, start, side="right") :]
        wanted = start + lengths[int(random.integers(len(lengths)))]
        stop = min(int(later[np.abs(later - wanted).argmin()]), start + limit)
        # White space alone has nothing to annotate.
        if not all(token.is_space for token in doc[start:stop]):
            yield start, stop
        start = stop


def _sentence_ends(doc: Doc) -> list[int]:
    """By punctuation and blank lines. White space stays with the sentence before it."""
    (is_start,) = _SENTENCIZER.predict([doc])
    after_stop = (i + doc[i].is_space for i in range(1, len(doc)) if is_start[i])
    after_blank_line = (token.i + 1 for token in doc if token.is_space and token.text.count("\n") > 1)
    return sorted({*chain(after_stop, after_blank_line), len(doc)})
