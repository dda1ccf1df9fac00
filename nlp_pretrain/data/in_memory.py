"""Texts that are given from Python. They are written to the cache, and are then a corpus file like any other."""

import json
import math
from collections.abc import Iterable, Sized
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from spacy.tokens import Doc, Span

from ..config.schema import RunSettings
from ..errors import InputError
from ..events import Emit, RunWarning
from ..utils import clock
from .cache import Cache, CacheEntry
from .prepare import READING_SHARE

_FILE = "texts.jsonl"
# An iterator may be endless. Under a budget it is read for this many words at least, so that most are read whole.
_MIN_WORDS = 5_000_000
_MAX_STEP_WORDS = 10_000


def store_texts(texts: Iterable[object], run: RunSettings, earlier: str | None, emit: Emit) -> Path:
    """The file that has them. If the `earlier` run's file has the start of an iterator, just as much is read."""
    if isinstance(texts, str | bytes | Path | Doc) or not isinstance(texts, Iterable):
        raise InputError(
            f"texts is a {type(texts).__name__}, and must be an iterable of strings or Docs.\n"
            'For a file, give overrides={"paths.raw_text": PATH}.'
        )
    max_texts = max_words = deadline = math.inf
    if not isinstance(texts, Sized) and math.isinf(max_texts := _earlier_count(earlier)):
        budget = min(run.max_words or math.inf, (run.max_steps or math.inf) * run.accumulate * _MAX_STEP_WORDS)
        max_words = max(2 * budget, _MIN_WORDS)
        deadline = clock.now() + 60 * (run.max_minutes or math.inf) * READING_SHARE / 2

    def build(folder: Path) -> dict[str, Any]:
        count = words = 0
        with (folder / _FILE).open("w", encoding="ascii") as file:
            for item in texts:
                if count >= max_texts or words >= max_words or (words >= _MIN_WORDS and clock.now() > deadline):
                    return {"texts": count, "is_truncated": True}
                count += 1
                file.write(f"{json.dumps(_record(item, count))}\n")
                words += max(item.count(" ") + 1, len(item) // 10) if isinstance(item, str) else len(item)  # type: ignore[arg-type]
        return {"texts": count, "is_truncated": False}

    with closing(Cache(run.cache_dir, emit)) as cache:
        entry = cache.put("texts", build)
    if not entry.folder.exists():
        raise InputError("texts needs a cache folder that can be written. Name one with the override run.cache_dir.")
    if entry.metadata["is_truncated"]:
        emit(RunWarning(f"To keep within its budget, this run uses only the first {entry.metadata['texts']:,} texts."))
    return entry.folder / _FILE


def _record(item: object, number: int) -> object:
    """As in a `.spacy` file, the pipeline's own tokenizer reads a Doc's text where that is known."""
    if isinstance(item, str):
        return item
    if not isinstance(item, Doc | Span):
        raise InputError(f"Item {number:,} of texts is a {type(item).__name__}. Each must be a string or a Doc.")
    return {"tokens": [token.text for token in item]} if item[:].doc.has_unknown_spaces else item.text


def _earlier_count(path: str | None) -> float:
    with suppress(OSError, ValueError, KeyError, TypeError):
        if path and (metadata := CacheEntry(Path(path).parent).metadata)["is_truncated"]:
            return int(metadata["texts"])
    return math.inf
