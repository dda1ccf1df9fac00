"""What preparing a corpus tells the reporters."""

from dataclasses import dataclass

from ..notices import Event


@dataclass(frozen=True)
class Tokenising(Event):
    words: int


@dataclass(frozen=True)
class CorpusReady(Event):
    texts: int
    words: int
    split: int
    skipped: dict[str, int]
