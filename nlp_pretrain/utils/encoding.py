"""Choosing the codec for a corpus file or a config. Only Unicode is recognised: a legacy encoding is never guessed."""

import codecs
import json

SAMPLE_BYTES = 4096
_CODECS_WITH_BOM = ("utf-8-sig", "utf-16", "utf-32")


def detect_encoding(content: bytes, declared: str | None = None) -> str:
    """The codec for a file that starts with `content`. A byte-order mark (BOM) overrides the `declared` encoding."""
    # Unlike chardet and charset-normalizer, it trusts a BOM even if damaged bytes follow.
    encoding = json.detect_encoding(content)
    if encoding in _CODECS_WITH_BOM:
        return encoding
    if declared and codecs.lookup(declared).name != "utf-16":
        return declared
    # Released versions read UTF-16 with no BOM, in any script and with damaged lines, which no library's detector
    # does. Every other byte of its spaces and Latin letters is zero.
    sample = content[:SAMPLE_BYTES]
    even_zeros = sample[0::2].count(0)
    odd_zeros = sample[1::2].count(0)
    if declared or max(even_zeros, odd_zeros) > 8 * min(even_zeros, odd_zeros) + len(sample) // 40 + 1:
        return "utf-16-be" if even_zeros > odd_zeros else "utf-16-le"
    return "utf-8"
