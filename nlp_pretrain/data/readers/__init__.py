"""The corpus reader, for text files in all supported formats. spaCy's file readers are mapped to it."""

import codecs
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import registry

from ...config.upgrade import OUR_MIX, OUR_READER
from ...errors import ConfigError
from ...events import ignore
from .formats import detect_format
from .records import BadLine, Record, Source
from .sources import find_sources


@dataclass(frozen=True)
class TextFiles:
    """The reader's settings. A run reads the files through `FileCorpus`, and doesn't call this."""

    patterns: list[str]
    min_length: int
    max_length: int
    limit: int
    transforms: dict[str, Any]

    def __call__(self, nlp: Language) -> Iterator[Example]:
        """spaCy's reader interface, for a user's reader that wraps this one. It applies no other setting."""
        for record in read_records(find_sources(self.patterns, ignore)):
            if not isinstance(record, BadLine):
                doc = nlp.make_doc(record) if isinstance(record, str) else Doc(nlp.vocab, words=record)
                yield Example(doc, doc)


@registry.readers(OUR_READER)
def create_text_files(
    path: str | Path | list[str] | None,
    min_length: int = 0,
    max_length: int = 0,
    limit: int = 0,
    transforms: dict[str, Any] | None = None,
) -> TextFiles:
    paths = path if isinstance(path, list) else [path]
    return TextFiles([str(each) for each in paths if each], min_length, max_length, limit, transforms or {})


@registry.readers(OUR_MIX)
def create_mix(corpora: dict[str, Any], weights: dict[str, float] | None = None) -> Callable[[Language], Iterator[Any]]:
    """As a spaCy reader, it concatenates the corpora. A run doesn't call it, and reads each corpus separately."""
    return lambda nlp: (example for reader in corpora.values() for example in reader(nlp))


def read_records(sources: Sequence[Source]) -> Iterator[Record]:
    for index, source in enumerate(sources):
        for record in detect_format(source)(source):
            yield replace(record, file_index=index) if isinstance(record, BadLine) else record
        if source.keeps_blank_lines:
            yield ""


def check_encoding(name: str | None) -> None:
    try:
        if name is not None:
            b" ".decode(codecs.lookup(name).name, errors="ignore")
    except (LookupError, ValueError):
        raise ConfigError(f"run.encoding = {name!r} is not a known encoding. Try cp1252 or utf-16-le.") from None
