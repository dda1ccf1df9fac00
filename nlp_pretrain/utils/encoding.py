"""Decoding a corpus file or a config. Only Unicode is recognised: a legacy encoding is never guessed."""

import codecs
import json

_CODECS_WITH_BOM = ("utf-8-sig", "utf-16", "utf-32")


def detect_encoding(start: bytes, declared: str | None = None) -> str:
    """The codec for a file, from its first four bytes. A byte-order mark overrides the `declared` encoding."""
    found = json.detect_encoding(start)
    if declared is None or found in _CODECS_WITH_BOM:
        return found
    # "utf-16" leaves the byte order open.
    return found if found.startswith(codecs.lookup(declared).name) else declared


def error_handler(encoding: str) -> str:
    """The one that turns damage into lone surrogates, which no valid input gives. A U+FFFD may be the file's own."""
    return "surrogatepass" if codecs.lookup(encoding).name.startswith(("utf-16", "utf-32")) else "surrogateescape"


def is_undecodable(text: str) -> bool:
    """Whether `error_handler` has marked any of it."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return True
    return False
