"""Tokenising long runs of punctuation in linear time, into the tokens that spaCy gives.

spaCy splits off one suffix at a time, and its pattern scans the whole rest of the run for each.
"""

import re
from functools import lru_cache
from typing import Any

from spacy.tokenizer import Tokenizer

from .fingerprint import RULES

_LONG_RUN = re.compile(r"[\W_]{24}")
_TAIL = 8
_PUNCTUATION = re.compile(r"[\W_]+")
# What a suffix's lookbehind may need to see.
_CONTEXT = 3


def tokenizer_for(text: str, tokenizer: Any) -> Any:
    """The tokenizer itself, unless a copy of it is faster for this text."""
    if type(tokenizer) is not Tokenizer or not _LONG_RUN.search(text):
        return tokenizer
    return _with_tail_search(tokenizer)


@lru_cache(maxsize=1)
def _with_tail_search(tokenizer: Any) -> Any:
    search = tokenizer.suffix_search
    if not isinstance(getattr(search, "__self__", None), re.Pattern):
        return tokenizer

    @lru_cache(maxsize=1 << 14)
    def search_tail(tail: str) -> re.Match[str] | None:
        """None where the tail alone doesn't settle it."""
        match = search(tail) if _PUNCTUATION.fullmatch(tail) else None
        return match if match and match.start() >= _CONTEXT else None

    def suffix_search(text: str) -> re.Match[str] | None:
        # spaCy uses only the length of the match.
        return (len(text) > _TAIL and search_tail(text[-_TAIL:])) or search(text)

    rules = {name: getattr(tokenizer, name) for name in RULES} | {"suffix_search": suffix_search}
    return Tokenizer(tokenizer.vocab, tokenizer.rules, faster_heuristics=tokenizer.faster_heuristics, **rules)
