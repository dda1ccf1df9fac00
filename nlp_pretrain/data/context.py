"""The settings and resources that all corpus readers share."""

from collections.abc import Mapping
from dataclasses import dataclass

from spacy.language import Language

from ..config.schema import RunSettings
from ..events import Emit
from .cache import Cache
from .corpus import Provenance


@dataclass(frozen=True, kw_only=True)
class ReadingContext:
    run: RunSettings
    nlp: Language
    tokenizer_fingerprint: str
    cache: Cache
    workers: int
    # The corpora of the run that is being resumed, by their sections' names.
    previous: Mapping[str, Provenance]
    emit: Emit
    # Whether to truncate a corpus where a time budget last did, so that a later stage's cache still fits the corpus.
    reuse_truncation: bool
