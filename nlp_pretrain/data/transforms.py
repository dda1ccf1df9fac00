"""Registered transforms. A transform maps the stream of a corpus's texts to another, before the tokenizer.

An empty string in the stream marks a blank line or the end of a file.
"""

import hashlib
import unicodedata
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

from preshed.maps import PreshMap
from spacy.util import registry

from ..errors import InputError
from .readers.records import BadLine, Record

Transform = Callable[[Iterable[str]], Iterable[str]]

# A file with no blank line must not become one text in memory.
_MAX_PARAGRAPH = 1_000_000


@registry.misc("nlp_pretrain.Normalize.v1")
def create_normalize(form: Literal["NFC", "NFD", "NFKC", "NFKD"] = "NFC") -> Transform:
    return lambda texts: (unicodedata.normalize(form, text) for text in texts)


@registry.misc("nlp_pretrain.FilterLength.v1")
def create_filter_length(min_characters: int = 0, max_characters: int | None = None) -> Transform:
    def fits(text: str) -> bool:
        return not text or min_characters <= len(text) <= (max_characters or len(text))

    return lambda texts: filter(fits, texts)


@registry.misc("nlp_pretrain.Deduplicate.v1")
def create_deduplicate() -> Transform:
    return _deduplicate


@registry.misc("nlp_pretrain.JoinLines.v1")
def create_join_lines() -> Transform:
    return join_lines


def _deduplicate(texts: Iterable[str]) -> Iterator[str]:
    seen = PreshMap()
    for text in texts:
        key = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")
        if not text or not seen[key]:
            seen[key] = 1
            yield text


def join_lines(texts: Iterable[str]) -> Iterator[str]:
    paragraph: list[str] = []
    size = 0
    for text in texts:
        if line := text.strip():
            # Scripts that put no space between words get none between lines.
            is_wide = paragraph and all(unicodedata.east_asian_width(c) in "WF" for c in (paragraph[-1][-1], line[0]))
            paragraph.append(line if not paragraph or (is_wide and " " not in line) else f" {line}")
            size += len(line)
        if paragraph and (not line or size > _MAX_PARAGRAPH):
            yield from ("".join(paragraph), "")
            paragraph = []
            size = 0
    if paragraph:
        yield "".join(paragraph)


def apply_transforms(
    records: Iterable[Record], transforms: Mapping[str, Transform], dropped: dict[str, int]
) -> Iterator[Record]:
    """Run the transforms in order, counting in `dropped` the texts that each leaves out. Bad lines pass them by."""
    bad_lines: deque[BadLine] = deque()

    def texts() -> Iterator[str]:
        for record in records:
            if isinstance(record, list):
                raise InputError("Transforms work on text, but this corpus gives tokens. Remove the transforms.")
            if isinstance(record, BadLine):
                bad_lines.append(record)
            else:
                yield record

    def counted(stream: Iterable[str], name: str, change: int) -> Iterator[str]:
        for text in stream:
            if not isinstance(text, str):
                raise InputError(f"The transform {name} gave a {type(text).__name__}. It must give strings.")
            dropped[name] = dropped.get(name, 0) + (change if text.strip() else 0)
            yield text

    stream: Iterable[str] = texts()
    for name, transform in transforms.items():
        # Joining makes fewer texts, but leaves nothing out.
        change = int(transform is not join_lines)
        stream = counted(transform(counted(stream, name, change)), name, -change)
    for text in stream:
        while bad_lines:
            yield bad_lines.popleft()
        if text:
            yield text
    yield from bad_lines
