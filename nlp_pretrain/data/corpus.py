"""A run's tokenised texts, read through memory maps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..utils.files import digest
from .cache import Entry
from .lexicon import Ids, Lexicon
from .tally import Tally

_BLOCK = 1 << 22
_SPAN_BLOCK = 1024


@dataclass(frozen=True)
class Provenance:
    """What a saved state keeps of a corpus: enough to know it again, and to read as far again."""

    tokens: str
    texts: int
    words: int
    # Whether reading stopped before the end, for a budget's sake.
    was_cut: bool
    # For each file, a hash of its size and start, and one of all of it.
    stamps: list[str]
    contents: list[str]


class Part:
    """One reader's texts, none longer than its `max_length`. `name` is its place in the config."""

    def __init__(self, name: str, entry: Entry) -> None:
        self.name, self.entry = name, entry
        self.tally = Tally(**entry.facts["tally"])
        self.tokens = entry.array("tokens", np.uint32)
        self.starts = entry.array("starts", np.int64)
        # From this part's own word ids to the run's, where there are several parts.
        self.word_map: Ids | None = None
        self._chosen: Ids | None = None
        self.provenance = Provenance(
            tokens=digest([entry.digests[file] for file in ("tokens", "starts", "strings", "string_ends")]),
            texts=self.tally.texts,
            words=self.tally.words,
            was_cut=entry.facts["was_cut"],
            stamps=entry.facts.get("stamps", []),
            contents=entry.facts.get("contents", []),
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def texts(self) -> Ids:
        """The texts that the run uses."""
        return np.arange(len(self), dtype=np.uint32) if self._chosen is None else self._chosen

    @property
    def n_words(self) -> int:
        """In the texts that the run uses."""
        return len(self.tokens) if self._chosen is None else int(np.diff(self.starts)[self._chosen].sum())

    def restrict_to(self, texts: Ids) -> None:
        """From now on, the run uses only these texts, which are in rising order."""
        self._chosen = texts

    def span(self, text: int) -> "Span":
        return Span(self, int(self.starts[text]), int(self.starts[text + 1]))

    def spans(self, texts: Ids) -> Iterator["Span"]:
        """The same for many, a block at a time. Every worker goes through every text, so this has to be quick."""
        for first in range(0, len(texts), _SPAN_BLOCK):
            block = texts[first : first + _SPAN_BLOCK]
            yield from map(Span, repeat(self), self.starts[block].tolist(), self.starts[block + 1].tolist())

    def read(self, where: Any) -> NDArray[np.int64]:
        """Tokens: twice the run's word id, plus one if a space follows."""
        tokens = self.tokens[where].astype(np.int64)
        return tokens if self.word_map is None else 2 * self.word_map[tokens >> 1] + (tokens & 1)


# Not frozen, which would make it three times as slow to build.
@dataclass(slots=True)
class Span:
    part: Part
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


def read_spans(spans: Sequence[Span]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The words in these spans, and whether a space follows each."""
    tokens = np.concatenate([span.part.read(slice(span.start, span.stop)) for span in spans])
    return tokens >> 1, (tokens & 1).astype(bool)


@dataclass(frozen=True)
class Corpus:
    lexicon: Lexicon
    train: list[Part]
    # Each training part's share of the words, or None for its own size.
    weights: list[float] | None
    valid: Part | None
    test: Part | None

    @property
    def parts(self) -> list[Part]:
        return [*self.train, *(part for part in (self.valid, self.test) if part is not None)]

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """How often each word occurs in the training corpora."""
        counts = np.zeros(len(self.lexicon), np.int64)
        for part in self.train:
            for start in range(0, len(part.tokens), _BLOCK):
                counts += np.bincount(part.read(slice(start, start + _BLOCK)) >> 1, minlength=len(counts))
        return counts

    def random_words(self, draws: NDArray[np.uint64]) -> NDArray[np.int64]:
        """For each random number a word, drawn as often as it occurs in the training texts."""
        places = (draws % np.uint64(sum(len(part.tokens) for part in self.train))).astype(np.int64)
        words = np.empty(len(draws), np.int64)
        for part in self.train:
            inside = (places >= 0) & (places < len(part.tokens))
            words[inside] = part.read(places[inside]) >> 1
            places -= len(part.tokens)
        return words
