"""Each raw text's annotation by itself, for a later run whose corpus has some of the same texts."""

import struct
from collections.abc import Sequence

from ..config.cache_kinds import TEXT_RESULTS_KIND
from ..data.corpus import Span
from ..data.text_cache import TextCache
from ..utils.files import digest
from .raw_text import RawText
from .store import AnnotatedText, decode_texts, encode_texts

# Before a text's pieces: the start of the key of the corpus that it was annotated in, and the seconds that it took.
_HEADER = struct.Struct("<8sd")


class AnnotationCache:
    def __init__(self, raw: RawText, models: object, cache_dir: str | None) -> None:
        """`models` is all that the annotations depend on, but for the texts."""
        self._raw = raw
        self._origin = bytes.fromhex(raw.key)[:8]
        self._cache = TextCache(cache_dir, TEXT_RESULTS_KIND, digest(raw.cut_key, models))

    def find(self, spans: Sequence[Span]) -> dict[int, tuple[list[AnnotatedText], float]]:
        """By the index of each span that is known: its pieces, and the seconds that they took.

        Those of this same corpus are not given. Its ranks would race for repeated texts, and rounding differs by batch.
        """
        digests = list(map(self._raw.digest, spans))
        stored = self._cache.find(digests)
        found = {}
        for index, (span, key) in enumerate(zip(spans, digests, strict=True)):
            if key in stored and (header := _HEADER.unpack_from(stored[key]))[0] != self._origin:
                part = self._raw.corpus.train.index(span.part)
                found[index] = (
                    [text.moved(part, span.start) for text in decode_texts(stored[key][_HEADER.size :])],
                    header[1],
                )
        return found

    def add(self, spans: Sequence[Span], annotated: Sequence[Sequence[AnnotatedText]], seconds: float) -> None:
        rate = seconds / max(1, sum(map(len, spans)))
        self._cache.add(
            {
                self._raw.digest(span): _HEADER.pack(self._origin, rate * len(span))
                + encode_texts([text.moved(0, -span.start) for text in texts])
                for span, texts in zip(spans, annotated, strict=True)
                if texts
            }
        )

    def close(self) -> None:
        self._cache.close()
