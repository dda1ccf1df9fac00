"""Tokenising the files that we read ourselves."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, Any

from ..config.functions import called_functions
from ..config.tree import Section
from ..errors import ConfigError, InputError
from ..events import RunWarning, TokenizerProgress
from ..utils.files import digest, file_digest
from ..utils.process_pool import map_in_workers
from .cache import Entry
from .chunks import Chunk, PortableTokenizer, chunks, has_text, tokenise_chunk
from .context import ReadingContext
from .corpus import Provenance
from .fingerprint import source_digest
from .readers import TextFiles, check_encoding, read_records
from .readers.formats import detect_format
from .readers.lines import read_plain
from .readers.records import BadLine, Record, Source
from .readers.sources import find_files, readable_copy
from .tally import Tally, strict_error
from .tokenise import Tokens
from .transforms import apply_transforms, join_lines
from .writer import CorpusWriter

CHUNK_CHARACTERS = 400_000
_HASHED_BYTES_PER_SECOND = 2e8
# A kept cut serves budgets up to 16 times as long. Tokenising is far more than that ahead of a later stage.
_CUT_DOUBLINGS = 4


class FileCorpus:
    """Files that we read ourselves. Their key is known without tokenising them."""

    def __init__(self, reader: TextFiles, block: Section, context: ReadingContext) -> None:
        run, self._reader, self._context = context.run, reader, context
        self._limit = reader.limit
        check_encoding(run.encoding)
        for name, transform in reader.transforms.items():
            if not callable(transform):
                raise ConfigError(f"The transform {name} must name a registered function, as in @misc = ...")
        options = run.encoding, run.text_field, bool(reader.transforms)
        with _reading():
            paths = find_files(reader.patterns, context.emit)
            self.sources = [Source(str(path), readable_copy(path, context.cache.scratch), *options) for path in paths]
            self._stamps = [_stamp(source.path) for source in self.sources]
            self._times = self._modified()
        self._sizes = [source.path.stat().st_size for source in self.sources]
        self._bytes_read: Callable[[], int] = int
        transforms = block.get("transforms") or {}
        code = [source_digest(function) for _, _, function in called_functions(transforms, "transforms")]
        formats = [detect_format(source).__name__ for source in self.sources]
        if join_lines in reader.transforms.values() and set(formats) != {read_plain.__name__}:
            context.emit(RunWarning("JoinLines is for plain text. Here it joins whole records, up to each empty one."))
        lengths = reader.min_length, reader.max_length, reader.limit
        self._settings = [context.fingerprint, formats, lengths, list(transforms.items()), code, options, run.strict]

    def entry(self, earlier: Provenance | None, seconds: float | None) -> Entry:
        """All the texts; or as many as `earlier` had of these same files; or those that `seconds` allow."""
        cache = self._context.cache
        if earlier and earlier.stamps == self._stamps:
            if earlier.was_cut:
                return self._first(earlier.texts)
            seconds = None
        deadline = math.inf if seconds is None else time.perf_counter() + seconds
        with _reading():
            can_hash = seconds is None or sum(self._sizes) < seconds * _HASHED_BYTES_PER_SECOND
            contents = [file_digest(source.path) for source in self.sources if can_hash]
        key = [contents, self._settings]
        if seconds is None or (contents and cache.has("corpus", key)):
            return cache.get("corpus", key, lambda folder: self._build(folder, contents))
        scale = round(math.log2(seconds))
        for near in range(scale - _CUT_DOUBLINGS, scale + _CUT_DOUBLINGS + 1) if self._context.reuse_truncation else []:
            if cache.has("cut", cut := self._cut_key(near)) and (facts := cache.get("cut", cut, lambda _: {}).facts):
                return self._first(facts["texts"])

        def key_of(built: Entry) -> Any:
            is_whole = contents and not built.facts["was_cut"]
            return key if is_whole else self._cut_key(built.facts["tally"]["texts"])

        entry = cache.keep("corpus", lambda folder: self._build(folder, contents, deadline), key_of)
        if entry.facts["was_cut"] and self._context.reuse_truncation:
            cache.get("cut", self._cut_key(scale), lambda _: {"texts": entry.facts["tally"]["texts"]})
        return entry

    def _first(self, texts: int) -> Entry:
        self._limit = texts
        return self._context.cache.get("corpus", self._cut_key(texts), lambda folder: self._build(folder, []))

    def _cut_key(self, extent: int) -> Any:
        """Files too large to read may be too large to hash, so this trusts their sizes and times."""
        return [self._stamps, self._times, self._settings, extent]

    def _modified(self) -> list[int]:
        return [source.path.stat().st_mtime_ns for source in self.sources]

    def _build(self, folder: Path, contents: list[str], deadline: float = math.inf) -> dict[str, Any]:
        reader, nlp, tally = self._reader, self._context.nlp, Tally()
        dropped: dict[str, int] = {}
        was_cut = self._limit != reader.limit
        task = partial(tokenise_chunk, nlp, reader.min_length)
        portable = partial(PortableTokenizer.of, nlp, reader.min_length)
        results = map_in_workers(
            task, chunks(self._records(dropped), CHUNK_CHARACTERS), self._context.workers, portable
        )
        with CorpusWriter(folder, nlp.vocab) as writer, closing(results):
            for chunk, tokens in results:
                if chunk and tally.texts and time.perf_counter() > deadline:
                    was_cut = True
                    break
                writer.add(tokens, self._count(chunk, tokens, tally))
                self._context.emit(TokenizerProgress(tally.words, self._bytes_read() / max(1, sum(self._sizes))))
                if 0 < self._limit <= tally.texts:
                    break
        tally.skipped |= {name: count for name, count in dropped.items() if count > 0}
        tally.check([source.name for source in self.sources], ", ".join(reader.patterns), reader.min_length)
        with _reading():
            if self._modified() != self._times:
                raise InputError("The corpus changed while it was being read. Run again once it is complete.")
        return {"tally": asdict(tally), "was_cut": was_cut, "stamps": self._stamps, "contents": contents}

    def _records(self, dropped: dict[str, int]) -> Iterator[Record]:
        def watch(before: int, size: int, file: IO[bytes]) -> None:
            self._bytes_read = lambda: before + (size if file.closed else file.tell())

        places = zip(self.sources, accumulate(self._sizes, initial=0), self._sizes, strict=False)
        records = read_records([replace(source, on_open=partial(watch, at, size)) for source, at, size in places])
        return apply_transforms(records, self._reader.transforms, dropped) if self._reader.transforms else records

    def _count(self, chunk: Chunk, tokens: Tokens, tally: Tally) -> list[int]:
        """Tally a chunk in order, up to the limit, and return the lengths of the texts to write."""
        lengths = iter(tokens.lengths)
        pieces: list[int] = []
        for record in chunk:
            if 0 < self._limit <= tally.texts:
                break
            if isinstance(record, InputError):
                raise record
            if not isinstance(record, BadLine):
                length = next(lengths) if has_text(record) else 0
                pieces += tally.use(length, self._reader.min_length, self._reader.max_length)
            elif self._context.run.strict:
                raise strict_error(record, [source.name for source in self.sources])
            else:
                tally.skip_line(record)
        return pieces


def _stamp(path: Path) -> str:
    with path.open("rb") as file:
        return digest(path.stat().st_size, file.read(1 << 20))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't read {error.filename}: {error.strerror}.") from None
