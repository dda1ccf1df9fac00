"""From a config's reader to a tokenised corpus in the cache."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from spacy.language import Language
from spacy.tokenizer import Tokenizer
from spacy.tokens import Doc, Span
from spacy.training import Example

from ..config.functions import resolve
from ..config.load import Settings
from ..config.tree import lookup
from ..errors import ConfigError, InputError, brief
from ..files import file_digest
from ..notices import Caution, Emit, Event, Notice
from .cache import Cache
from .corpus import Corpus, CorpusWriter, Lexicon
from .fingerprint import tokenizer_fingerprint
from .readers import TextFiles, check_encoding, read_records
from .readers.formats import detect_format
from .readers.records import BadLine, Record, Source
from .readers.sources import find_files, readable_copy
from .tally import Tally, strict_error
from .tokenise import Tokens, encode, token_attributes, tokenise
from .workers import map_in_workers

# Where the reader sets no max_length. A text is never divided between batches, so this bounds memory.
DEFAULT_MAX_LENGTH = 2000
CHUNK_CHARACTERS = 400_000
_CHUNK_TOKENS = 50_000
# spaCy's default of 10,000 stops remembering long before a corpus's common words are in.
_TOKENIZER_CACHE_SIZE = 100_000
_KNOWN_READERS = ("nlp_pretrain.", "spacy.")

Chunk = list[Record | InputError]


@dataclass(frozen=True)
class Tokenising(Event):
    words: int


@dataclass(frozen=True)
class CorpusReady(Event):
    texts: int
    words: int
    split: int
    skipped: dict[str, int]


def prepare_corpus(
    settings: Settings, nlp: Language, cache: Cache, workers: int, word_limit: int | None, emit: Emit
) -> Corpus:
    """`word_limit` is where to stop reading a user's own reader, which may be endless."""
    where = settings.pretraining.corpus
    if (
        "path" in settings.reader
        and not settings.reader["path"]
        and settings.reader["@readers"].startswith(_KNOWN_READERS)
    ):
        variable = str(lookup(settings.written, f"{where}.path"))
        option = variable[2:-1] if variable.startswith("${") else f"{where}.path"
        raise ConfigError(f"No corpus is given: {where}.path is empty.\nName your text with --{option} FILE.")
    reader = resolve(settings.reader, where)
    fingerprint = tokenizer_fingerprint(nlp, settings.config)
    if isinstance(reader, TextFiles):
        files = _FileCorpus(reader, settings, cache, emit)
        names = [source.name for source in files.sources]
        entry = cache.get("corpus", [files.key, fingerprint], lambda folder: files.build(folder, nlp, workers))
    else:
        names = []
        entry = cache.keep("corpus", lambda folder: _read_docs(reader, folder, settings, nlp, word_limit, emit))
    tally = Tally(**entry.facts["tally"])
    for complaint in tally.complaints(names):
        emit(Caution(f"Skipped {complaint}"))
    emit(CorpusReady(tally.texts, tally.words, tally.split, tally.skipped))
    return Corpus(entry, Lexicon(entry, nlp.vocab, cache, fingerprint))


class _FileCorpus:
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
            return tokenise(nlp, [record for record in chunk if _has_text(record)], reader.min_length)  # type: ignore[misc]

        results = map_in_workers(tokenise_chunk, _chunks(read_records(self.sources)), workers)
        with CorpusWriter(folder, nlp.vocab) as writer, closing(results):  # type: ignore[type-var]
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
        lengths, pieces = iter(tokens.lengths), []
        for record in chunk:
            if 0 < self._reader.limit <= tally.texts:
                break
            if isinstance(record, InputError):
                raise record
            if not isinstance(record, BadLine):
                length = next(lengths) if _has_text(record) else 0
                pieces += _use_text(length, self._reader.min_length, self._reader.max_length, tally)
            elif self._strict:
                raise strict_error(record, [source.name for source in self.sources])
            else:
                tally.skip_line(record)
        return pieces


def _has_text(record: Record | InputError) -> bool:
    return bool(record) and (isinstance(record, list) or (isinstance(record, str) and not record.isspace()))


def _chunks(records: Iterable[Record]) -> Iterator[Chunk]:
    """An error travels with the records, so that one beyond `limit` is never raised."""
    chunk: Chunk = []
    size = 0
    try:
        for record in records:
            chunk.append(record)
            size += 20 + (
                len(record) if isinstance(record, str) else 5 * len(record) if isinstance(record, list) else 0
            )
            if size >= CHUNK_CHARACTERS:
                yield chunk
                chunk, size = [], 0
    except InputError as error:
        chunk.append(error)
    yield chunk


def _use_text(length: int, min_length: int, max_length: int, tally: Tally) -> Sequence[int]:
    """Count a text, and return the lengths of the near-equal pieces that it is stored as."""
    if length < max(min_length, 1):
        tally.skip("too_short" if length else "empty")
        return []
    count = math.ceil(length / (max_length or DEFAULT_MAX_LENGTH))
    tally.texts += 1
    tally.words += length
    tally.split += count > 1
    return [(length + index) // count for index in range(count)]


def _read_docs(
    reader: Any, folder: Path, settings: Settings, nlp: Language, word_limit: int | None, emit: Emit
) -> dict[str, Any]:
    """A user's reader, read to its end or to the limit."""
    name = settings.reader["@readers"]
    if name.startswith(_KNOWN_READERS):
        word_limit = None
    elif word_limit is None:
        emit(Notice(f"Reading all that {name} gives. If it is endless, set --run.max_words."))
    # spaCy's own .spacy reader was told not to drop long texts, so that we can split them.
    max_length = (
        lookup(settings.config, f"{settings.pretraining.corpus}.max_length") if name.startswith(_KNOWN_READERS) else 0
    )
    tally = Tally()
    arrays, pieces, pending = [], [], 0
    was_cut = False
    with CorpusWriter(folder, nlp.vocab) as writer:
        for doc in _docs(reader, name, nlp):
            if was_cut := word_limit is not None and tally.words >= word_limit:
                break
            if doc.vocab is not nlp.vocab:
                for token in doc:
                    nlp.vocab.strings.add(token.text), nlp.vocab.strings.add(token.norm_)
            arrays.append(token_attributes(doc))
            pieces += _use_text(len(doc), 0, max_length or 0, tally)
            if (pending := pending + len(doc) + 1) >= _CHUNK_TOKENS:
                writer.add(encode(nlp.vocab, arrays, 0), pieces)
                emit(Tokenising(tally.words))
                arrays, pieces, pending = [], [], 0
        writer.add(encode(nlp.vocab, arrays, 0), pieces)
    tally.check([], f"The corpus from {name}", 0)
    return {"tally": asdict(tally), "was_cut": was_cut}


def _docs(reader: Any, name: str, nlp: Language) -> Iterator[Doc]:
    try:
        for item in reader(nlp):
            if isinstance(item, Example):
                # The tokens are the reference's, as in spaCy. The tokenizer's Doc has the norms that training sees.
                same_words = [token.orth for token in item.x] == [token.orth for token in item.y]
                item = item.predicted if same_words else item.reference
            if not isinstance(item, Doc | Span):
                raise InputError(f"The reader {name} gave a {type(item).__name__}. It must give Docs or Examples.")
            yield item if isinstance(item, Doc) else item.as_doc()
    except OSError as error:
        raise InputError(f"The reader {name} can't read its corpus: {brief(error)}") from error
