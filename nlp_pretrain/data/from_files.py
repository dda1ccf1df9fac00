"""Tokenising corpus files into the cache."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

from ..config.functions import called_functions
from ..config.tree import Section
from ..errors import ConfigError, InputError, some_names
from ..events import RunWarning, TokenizerProgress
from ..utils import clock
from ..utils.files import digest
from ..utils.process_pool import map_in_workers
from .cache import CacheEntry
from .context import ReadingContext
from .corpus import Provenance
from .metadata import CorpusMetadata
from .read_stats import ReadStats, strict_error
from .readers import TextFiles, check_encoding, read_records
from .readers.formats import detect_format
from .readers.lines import read_plain
from .readers.prose import prose_sources, with_own_text_field
from .readers.records import BadLine, Record, Source
from .readers.sources import find_sources
from .readers.streams import open_raw
from .tokenising.chunks import Chunk, PortableTokenizer, chunks, has_text, tokenise_chunk
from .tokenising.fingerprint import source_digest
from .tokenising.tokenise import Tokens
from .transforms import apply_transforms, join_lines
from .writer import CorpusWriter

CHUNK_CHARACTERS = 400_000
# Raise it when the same file would give other texts or other metadata.
_READERS_VERSION = 4
_HASHED_BYTES_PER_SECOND = 2e8
# A cached truncation is reused for time budgets within a factor of 2 ** 4 = 16. Tokenising is more than that much
# faster than the stage that follows it.
_REUSE_DOUBLINGS = 4


class FileCorpus:
    """The files of the built-in reader. Their cache key is known without tokenising them."""

    def __init__(self, reader: TextFiles, block: Section, context: ReadingContext) -> None:
        """`block` is the section of the config that built `reader`."""
        run = context.run
        self._reader = reader
        self._context = context
        self._limit = reader.limit
        check_encoding(run.encoding)
        for name, transform in reader.transforms.items():
            if not callable(transform):
                raise ConfigError(f"The transform {name} must name a registered function, as in @misc = ...")
        with _read_errors():
            sources = [
                replace(
                    each, encoding=run.encoding, text_field=run.text_field, keeps_blank_lines=bool(reader.transforms)
                )
                for each in find_sources(reader.patterns, context.emit, context.cache.scratch)
            ]
            if run.task == "pipeline":
                sources = list(map(with_own_text_field, sources))
            self.sources = prose_sources(sources, context.emit)
            self._stamps = list(map(_stamp, self.sources))
            self._mtimes = self._current_mtimes()
        if len(splits := _dataset_splits(self.sources)) > 1:
            context.emit(RunWarning(f"Reading every split: {some_names(splits)}. For one alone, name its folder."))
        self._sizes = [source.size for source in self.sources]
        self._bytes_read: Callable[[], int] = lambda: 0
        formats = [detect_format(source) for source in self.sources]
        if join_lines in reader.transforms.values() and set(formats) != {read_plain}:
            context.emit(RunWarning("JoinLines is for plain text. Here it joins whole records, up to each empty one."))
        transforms = block.get("transforms") or {}
        # Everything that the tokens depend on, apart from the files' content.
        self._settings_key = [
            _READERS_VERSION,
            context.tokenizer_fingerprint,
            [[read.__name__, each.sheet, each.text_field] for read, each in zip(formats, self.sources, strict=True)],
            [reader.min_length, reader.max_length, reader.limit],
            list(transforms.items()),
            [source_digest(function) for _, _, function in called_functions(transforms, "transforms")],
            [run.encoding, bool(reader.transforms)],
            run.strict,
        ]

    def entry(self, previous: Provenance | None, seconds: float | None) -> CacheEntry:
        """The tokenised corpus, from the cache if it is there.

        If a `previous` run read these same files, it has the texts that that run had. Otherwise it has as many as can
        be tokenised in `seconds`, or all of them if that is None.
        """
        cache = self._context.cache
        if previous and previous.file_stamps == self._stamps:
            if previous.is_truncated:
                return self._truncated_entry(previous.texts)
            seconds = None
        deadline = math.inf if seconds is None else clock.now() + seconds
        with _read_errors():
            can_hash = seconds is None or sum(self._sizes) < seconds * _HASHED_BYTES_PER_SECOND
            digests = list(map(_content_digest, self.sources)) if can_hash else []
        key = [digests, self._settings_key]
        if seconds is None or (digests and cache.has("corpus", key)):
            return cache.get("corpus", key, lambda folder: self._build(folder, digests))
        log_seconds = round(math.log2(seconds))
        if self._context.reuse_truncation and (n_texts := self._cached_truncation(log_seconds)) is not None:
            return self._truncated_entry(n_texts)

        def key_of(built: CacheEntry) -> list[Any]:
            metadata = CorpusMetadata.from_json(built.metadata)
            return key if digests and not metadata.is_truncated else self._truncated_key(metadata.stats.texts)

        entry = cache.put("corpus", lambda folder: self._build(folder, digests, deadline), key_of)
        metadata = CorpusMetadata.from_json(entry.metadata)
        if metadata.is_truncated and self._context.reuse_truncation:
            cache.get("cut", self._truncated_key(log_seconds), lambda _: {"texts": metadata.stats.texts})
        return entry

    def _cached_truncation(self, log_seconds: int) -> int | None:
        """After how many texts a run with a similar time budget truncated these files, if one did."""
        cache = self._context.cache
        for similar in range(log_seconds - _REUSE_DOUBLINGS, log_seconds + _REUSE_DOUBLINGS + 1):
            key = self._truncated_key(similar)
            # A damaged entry is rebuilt as an empty one.
            if cache.has("cut", key) and (metadata := cache.get("cut", key, lambda _: {}).metadata):
                return metadata["texts"]
        return None

    def _truncated_entry(self, n_texts: int) -> CacheEntry:
        self._limit = n_texts
        return self._context.cache.get("corpus", self._truncated_key(n_texts), lambda folder: self._build(folder, []))

    def _truncated_key(self, extent: int) -> list[Any]:
        """A key from the files' stamps and times, because files too large to read may be too large to hash."""
        return [self._stamps, self._mtimes, self._settings_key, extent]

    def _current_mtimes(self) -> list[int]:
        return [source.path.stat().st_mtime_ns for source in self.sources]

    def _build(self, folder: Path, digests: list[str], deadline: float = math.inf) -> dict[str, Any]:
        """Tokenise the files into `folder`, until their end, the limit or the deadline."""
        reader = self._reader
        nlp = self._context.nlp
        stats = ReadStats()
        dropped: dict[str, int] = {}
        is_truncated = self._limit != reader.limit
        results = map_in_workers(
            partial(tokenise_chunk, nlp, reader.min_length, os.getpid()),
            chunks(self._records(dropped), CHUNK_CHARACTERS),
            workers=self._context.workers,
            portable_task=partial(PortableTokenizer.of, nlp, reader.min_length),
        )
        with CorpusWriter(folder, nlp.vocab) as writer, closing(results):
            for chunk, tokens in results:
                if chunk and stats.texts and clock.now() > deadline:
                    is_truncated = True
                    break
                writer.add(tokens, self._count(chunk, tokens, stats))
                self._context.emit(TokenizerProgress(stats.words, self._bytes_read() / max(1, sum(self._sizes))))
                if 0 < self._limit <= stats.texts:
                    break
        stats.skipped |= {name: count for name, count in dropped.items() if count > 0}
        stats.check([source.name for source in self.sources], ", ".join(reader.patterns), reader.min_length)
        with _read_errors():
            if self._current_mtimes() != self._mtimes:
                raise InputError("The corpus changed while it was being read. Run again once it is complete.")
        metadata = CorpusMetadata(
            stats=stats, is_truncated=is_truncated, file_stamps=self._stamps, file_digests=digests
        )
        return metadata.to_json()

    def _records(self, dropped: dict[str, int]) -> Iterator[Record]:
        """All files' records, after the transforms. `dropped` receives the number that each transform drops."""

        def track_progress(offset: int, size: int, file: IO[bytes]) -> None:
            self._bytes_read = lambda: offset + (size if file.closed else file.tell())

        sources = [
            replace(source, on_open=partial(track_progress, offset, size))
            for source, offset, size in zip(self.sources, accumulate(self._sizes, initial=0), self._sizes, strict=False)
        ]
        records = read_records(sources)
        return apply_transforms(records, self._reader.transforms, dropped) if self._reader.transforms else records

    def _count(self, chunk: Chunk, tokens: Tokens, stats: ReadStats) -> list[int]:
        """Add a chunk's records to `stats`, up to the limit, and return the lengths of the texts to write."""
        lengths = iter(tokens.lengths)
        pieces: list[int] = []
        for record in chunk:
            if 0 < self._limit <= stats.texts:
                break
            if isinstance(record, InputError):
                raise record
            if not isinstance(record, BadLine):
                length = next(lengths) if has_text(record) else 0
                pieces += stats.add_text(length, self._reader.min_length, self._reader.max_length)
            elif self._context.run.strict:
                raise strict_error(record, [source.name for source in self.sources])
            else:
                stats.add_bad_line(record)
        return pieces


def _stamp(source: Source) -> str:
    """A digest of a file's size and first megabyte."""
    with open_raw(source) as file:
        return digest(source.size, file.read(1 << 20))


def _content_digest(source: Source) -> str:
    result = hashlib.sha256()
    with open_raw(source) as file:
        while block := file.read(1 << 20):
            result.update(block)
    return result.hexdigest()


def _dataset_splits(sources: Sequence[Source]) -> list[str]:
    """Of the datasets that Hugging Face's `save_to_disk` wrote."""
    folders = dict.fromkeys(source.path.parent for source in sources if source.path.suffix == ".arrow")
    return [str(folder) for folder in folders if (folder.parent / "dataset_dict.json").is_file()]


@contextmanager
def _read_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from None
