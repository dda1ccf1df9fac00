"""Tokenising the files that we read ourselves."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeGuard

from spacy.language import Language
from spacy.tokenizer import Tokenizer

from ..config.load import Settings
from ..errors import InputError
from ..files import file_digest
from ..notices import Emit
from .cache import Cache
from .corpus import CorpusWriter
from .events import Tokenising
from .readers import TextFiles, check_encoding, read_records
from .readers.formats import detect_format
from .readers.records import BadLine, Record, Source, Text
from .readers.sources import find_files, readable_copy
from .tally import Tally, strict_error
from .tokenise import Tokens, tokenise
from .workers import map_in_workers

CHUNK_CHARACTERS = 400_000
# spaCy's default of 10,000 stops remembering long before a corpus's common words are in.
_TOKENIZER_CACHE_SIZE = 100_000

Chunk = list[Record | InputError]


class FileCorpus:
    """Files that we read ourselves. Their key is known without tokenising them."""

    def __init__(self, reader: TextFiles, settings: Settings, cache: Cache, emit: Emit) -> None:
        run = settings.run
        self._reader, self._strict, self._emit = reader, run.strict, emit
        check_encoding(run.encoding)
        try:
            self.sources = [
                Source(str(path), readable_copy(path, cache.scratch), run.encoding, run.text_field)
                for path in find_files(reader.patterns, emit)
            ]
            self._contents = [file_digest(source.path) for source in self.sources]
        except OSError as error:
            raise InputError(f"Can't read {error.filename}: {error.strerror}.") from None
        formats = [detect_format(source).__name__ for source in self.sources]
        lengths = [reader.min_length, reader.max_length, reader.limit]
        self.key = [self._contents, formats, lengths, run.encoding, run.text_field, run.strict]

    def build(self, folder: Path, nlp: Language, workers: int) -> dict[str, Any]:
        reader, tally = self._reader, Tally()
        if isinstance(nlp.tokenizer, Tokenizer):
            nlp.tokenizer.max_cache_size = _TOKENIZER_CACHE_SIZE

        def tokenise_chunk(chunk: Chunk) -> Tokens:
            return tokenise(nlp, [record for record in chunk if _has_text(record)], reader.min_length)

        results = map_in_workers(tokenise_chunk, _chunks(read_records(self.sources)), workers)
        with CorpusWriter(folder, nlp.vocab) as writer, closing(results):
            for chunk, tokens in results:
                writer.add(tokens, self._count(chunk, tokens, tally))
                self._emit(Tokenising(tally.words))
                if 0 < reader.limit <= tally.texts:
                    break
        tally.check([source.name for source in self.sources], ", ".join(reader.patterns), reader.min_length)
        if [file_digest(source.path) for source in self.sources] != self._contents:
            raise InputError("The corpus changed while it was being read. Run again once it is complete.")
        return {"tally": asdict(tally), "contents": self._contents}

    def _count(self, chunk: Chunk, tokens: Tokens, tally: Tally) -> list[int]:
        """Tally a chunk in order, up to the limit, and return the lengths of the texts to write."""
        lengths = iter(tokens.lengths)
        pieces: list[int] = []
        for record in chunk:
            if 0 < self._reader.limit <= tally.texts:
                break
            if isinstance(record, InputError):
                raise record
            if not isinstance(record, BadLine):
                length = next(lengths) if _has_text(record) else 0
                pieces += tally.use(length, self._reader.min_length, self._reader.max_length)
            elif self._strict:
                raise strict_error(record, [source.name for source in self.sources])
            else:
                tally.skip_line(record)
        return pieces


def _has_text(record: Record | InputError) -> TypeGuard[Text]:
    return bool(record) and (isinstance(record, list) or (isinstance(record, str) and not record.isspace()))


def _chunks(records: Iterable[Record]) -> Iterator[Chunk]:
    """An error travels with the records, so that one beyond `limit` is never raised."""
    chunk: Chunk = []
    size = 0
    try:
        for record in records:
            chunk.append(record)
            size += _cost(record)
            if size >= CHUNK_CHARACTERS:
                yield chunk
                chunk, size = [], 0
    except InputError as error:
        chunk.append(error)
    yield chunk


def _cost(record: Record) -> int:
    """Roughly, in characters."""
    return 20 if isinstance(record, BadLine) else 20 + len(record) * (5 if isinstance(record, list) else 1)
