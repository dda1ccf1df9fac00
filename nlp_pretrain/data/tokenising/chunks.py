"""Grouping records into chunks, and tokenising a chunk in this process or a worker."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeGuard

import spacy
from spacy.attrs import NORM
from spacy.language import Language
from spacy.tokenizer import Tokenizer

from ...config.functions import is_stock
from ...errors import InputError
from ..lexicon import keep_attributes
from ..readers.records import BadLine, Record, Text
from .fingerprint import RULES, describe_tokenizer
from .tokenise import Tokens, tokenise

# With spaCy's default of 10,000, the cache is full long before it has a corpus's common words. `spacy.Tokenizer.v1`
# has no setting for it, and the user's config chooses the tokenizer, so its public attribute is set.
_TOKENIZER_CACHE_SIZE = 100_000

Chunk = list[Record | InputError]


def chunks(records: Iterable[Record], characters: int) -> Iterator[Chunk]:
    """Group records by size. An error becomes the last item, so that it is ignored if it lies beyond `limit`."""
    chunk: Chunk = []
    size = 0
    try:
        for record in records:
            chunk.append(record)
            size += _approximate_size(record)
            if size >= characters:
                yield chunk
                chunk = []
                size = 0
    except InputError as error:
        chunk.append(error)
    yield chunk


def _approximate_size(record: Record) -> int:
    """In characters, with an overhead for each record."""
    if isinstance(record, BadLine):
        return 20
    return 20 + (5 * len(record) if isinstance(record, list) else len(record))


def has_text(record: Record | InputError) -> TypeGuard[Text]:
    return bool(record) and (isinstance(record, list) or (isinstance(record, str) and not record.isspace()))


def enlarge_cache(nlp: Language) -> None:
    if isinstance(nlp.tokenizer, Tokenizer):
        nlp.tokenizer.max_cache_size = _TOKENIZER_CACHE_SIZE


def tokenise_chunk(nlp: Language, min_length: int, owner: int | None, chunk: Chunk) -> Tokens:
    """`owner` is the id of the process that has other uses for `nlp`, if there is one."""
    enlarge_cache(nlp)
    # Making a new word's other attributes takes a third of the time. Another tokenizer may need them.
    if os.getpid() != owner and type(nlp.tokenizer) is Tokenizer:
        keep_attributes(nlp.vocab, [NORM])
    return tokenise(nlp, [record for record in chunk if has_text(record)], min_length)


@dataclass
class PortableTokenizer:
    """A picklable `tokenise_chunk`, for a spawned worker, which has neither the pipeline nor the user's code."""

    lang: str
    special_cases: dict[str, Any]
    arguments: dict[str, Any]
    min_length: int

    @classmethod
    def of(cls, nlp: Language, min_length: int) -> "PortableTokenizer | None":
        """A copy of spaCy's rule-based tokenizer, without lookups. None for another, or if the copy differs."""
        tokenizer: Any = nlp.tokenizer
        if type(tokenizer) is not Tokenizer or not is_stock(type(nlp)) or not nlp.lang:
            return None
        rules = {name: getattr(tokenizer, name) for name in RULES}
        if not all(rule is None or isinstance(getattr(rule, "__self__", None), re.Pattern) for rule in rules.values()):
            return None
        arguments = rules | {"faster_heuristics": getattr(tokenizer, "faster_heuristics", True)}
        portable = cls(nlp.lang, tokenizer.rules, arguments, min_length)
        return portable if describe_tokenizer(portable._build()) == describe_tokenizer(nlp) else None

    def __call__(self, chunk: Chunk) -> Tokens:
        return tokenise_chunk(self._nlp, self.min_length, None, chunk)

    @cached_property
    def _nlp(self) -> Language:
        return self._build()

    def _build(self) -> Language:
        nlp = spacy.blank(self.lang)
        tokenizer = Tokenizer(nlp.vocab, **self.arguments)
        for text, tokens in self.special_cases.items():
            tokenizer.add_special_case(text, tokens)
        nlp.tokenizer = tokenizer
        return nlp
