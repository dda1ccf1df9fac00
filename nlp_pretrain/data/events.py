"""What preparing a corpus tells the reporters."""

from dataclasses import dataclass

from ..notices import Event


@dataclass(frozen=True)
class Tokenising(Event):
    words: int
    # The share of the files that is read, where there are files.
    done: float | None


@dataclass(frozen=True)
class CorpusReady(Event):
    # Its place in the config, or nothing for a run's only training corpus.
    name: str
    texts: int
    words: int
    split: int
    skipped: dict[str, int]


@dataclass(frozen=True)
class Teaching(Event):
    words: int
    done: float


@dataclass(frozen=True)
class Taught(Event):
    words: int
    corpus_words: int
    cached: int
