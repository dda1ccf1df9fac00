"""A run's tokenised texts, read through memory maps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, repeat
from operator import attrgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..utils.files import digest
from .cache import CacheEntry
from .lexicon import Ids, Lexicon
from .metadata import CorpusMetadata

_TOKEN_BLOCK = 1 << 22
_SPAN_BLOCK = 1024


@dataclass(frozen=True)
class Provenance:
    """What a checkpoint records of a corpus, to recognise it and to truncate it at the same place."""

    token_digest: str
    texts: int
    words: int
    # Whether a budget truncated it.
    is_truncated: bool
    # For each file, a digest of its size and first megabyte, and a digest of its whole content.
    file_stamps: list[str]
    file_digests: list[str]


class Part:
    """One reader's tokenised texts, each of at most `max_length` tokens. `name` is its section in the config."""

    def __init__(self, name: str, entry: CacheEntry) -> None:
        metadata = CorpusMetadata.from_json(entry.metadata)
        self.name = name
        self.entry = entry
        self.read_stats = metadata.stats
        self.tokens = entry.array("tokens", np.uint32)
        self.starts = entry.array("starts", np.int64)
        # From this part's own word ids to the run's, where there are several parts.
        self.word_map: Ids | None = None
        self._selected: Ids | None = None
        self.provenance = Provenance(
            token_digest=digest([entry.digests[file] for file in ("tokens", "starts", "strings", "string_ends")]),
            texts=self.read_stats.texts,
            words=self.read_stats.words,
            is_truncated=metadata.is_truncated,
            file_stamps=metadata.file_stamps or [],
            file_digests=metadata.file_digests or [],
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def texts(self) -> Ids:
        """The indices of the texts that the run uses."""
        return np.arange(len(self), dtype=np.uint32) if self._selected is None else self._selected

    @property
    def n_words(self) -> int:
        """The number of tokens in the texts that the run uses."""
        return len(self.tokens) if self._selected is None else int(np.diff(self.starts)[self._selected].sum())

    def restrict_to(self, texts: Ids) -> None:
        """Use only the texts with these indices, which must be sorted."""
        self._selected = texts

    def span(self, text: int) -> "Span":
        return Span(self, int(self.starts[text]), int(self.starts[text + 1]))

    def spans(self, texts: Ids) -> Iterator["Span"]:
        """`span` for many texts, vectorised, because every rank iterates over every text."""
        for first in range(0, len(texts), _SPAN_BLOCK):
            block = texts[first : first + _SPAN_BLOCK]
            yield from map(Span, repeat(self), self.starts[block].tolist(), self.starts[block + 1].tolist())

    def read(self, where: slice | Ids) -> NDArray[np.int64]:
        """The tokens at these positions, as `2 * word_id + has_space`, with the run's word ids."""
        return self._with_run_ids(self.tokens[where])

    def read_all(self, spans: Iterable["Span"]) -> NDArray[np.int64]:
        """`read` for several spans, concatenated."""
        return self._with_run_ids(np.concatenate([self.tokens[span.start : span.stop] for span in spans]))

    def _with_run_ids(self, stored: Ids) -> NDArray[np.int64]:
        tokens = stored.astype(np.int64)
        return tokens if self.word_map is None else 2 * self.word_map[tokens >> 1] + (tokens & 1)


# Not frozen, which would make it three times as slow to build.
@dataclass(slots=True)
class Span:
    """A range of a part's tokens."""

    part: Part
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


def read_spans(spans: Sequence[Span]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The word ids in these spans, and whether a space follows each."""
    tokens = np.concatenate([part.read_all(own) for part, own in groupby(spans, attrgetter("part"))])
    return tokens >> 1, (tokens & 1).astype(bool)


@dataclass(frozen=True)
class Corpus:
    """All of a run's texts, with one lexicon."""

    lexicon: Lexicon
    train: list[Part]
    # Each training part's sampling weight, in words. None weights them by size.
    weights: list[float] | None
    valid: Part | None
    test: Part | None

    @property
    def parts(self) -> list[Part]:
        return [*self.train, *(part for part in (self.valid, self.test) if part is not None)]

    @property
    def folders(self) -> dict[str, Path]:
        """Where the cache has each part, by its name."""
        return {part.name: part.entry.folder for part in self.parts}

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """How often each word occurs in the training corpora."""
        counts = np.zeros(len(self.lexicon), np.int64)
        for part in self.train:
            for start in range(0, len(part.tokens), _TOKEN_BLOCK):
                counts += np.bincount(part.read(slice(start, start + _TOKEN_BLOCK)) >> 1, minlength=len(counts))
        return counts

    def random_words(self, draws: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Map uniform random integers to word ids, with the training texts' unigram distribution."""
        positions = (draws % np.uint64(sum(len(part.tokens) for part in self.train))).astype(np.int64)
        words = np.empty(len(draws), np.int64)
        for part in self.train:
            inside = (positions >= 0) & (positions < len(part.tokens))
            words[inside] = part.read(positions[inside]) >> 1
            positions -= len(part.tokens)
        return words
