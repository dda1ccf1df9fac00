"""What reading any corpus needs."""

from collections.abc import Mapping
from dataclasses import dataclass

from spacy.language import Language

from ..config.schema import RunSettings
from ..events import Emit
from .cache import Cache
from .corpus import Provenance


@dataclass(frozen=True)
class ReadingContext:
    run: RunSettings
    nlp: Language
    # The tokenizer's.
    fingerprint: str
    cache: Cache
    workers: int
    # What the run being continued read, by the corpus's place in the config.
    earlier: Mapping[str, Provenance]
    emit: Emit
    # Whether to stop where a time budget last stopped, so that a later stage's cache still fits the corpus.
    reuse_truncation: bool
