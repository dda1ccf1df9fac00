"""From a config's readers to tokenised corpora in the cache."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from spacy.language import Language

from ..config.functions import resolve
from ..config.load import Settings
from ..config.schema import check_weights
from ..config.tree import Section, function_of, lookup
from ..config.upgrade import OUR_MIX, OUR_READER
from ..errors import ConfigError
from ..events import CorpusReady, Emit, Notice, RunWarning, ignore
from .cache import Cache, CacheEntry
from .context import ReadingContext
from .corpus import Corpus, Part, Provenance
from .from_files import FileCorpus
from .from_reader import write_docs
from .lexicon import Lexicon
from .mix import MAX_VALID_WORDS
from .readers import TextFiles
from .tokenising.fingerprint import tokenizer_fingerprint
from .writer import write_union

# The share of a time budget that tokenising may take. It is several times as fast as training, so this yields more
# text than the remaining time can train on.
READING_SHARE = 0.2


def prepare_corpus(
    settings: Settings,
    nlp: Language,
    cache: Cache,
    workers: int,
    previous: Mapping[str, Provenance],
    emit: Emit,
    reuse_truncation: bool = False,
) -> Corpus:
    """Tokenise the training, validation and test corpora, or find them in the cache."""
    run = settings.run
    context = ReadingContext(
        run=run,
        nlp=nlp,
        tokenizer_fingerprint=tokenizer_fingerprint(nlp, settings.config),
        cache=cache,
        workers=workers,
        previous=previous,
        emit=emit,
        reuse_truncation=reuse_truncation,
    )
    blocks, weights = _training_blocks(settings)
    n_corpora = len(blocks) + bool(run.valid) + bool(run.test)
    seconds = run.max_minutes and 60 * run.max_minutes * READING_SHARE / n_corpora
    train = [_read_part(where, block, settings, context, seconds) for where, block in blocks.items()]
    # Use the training reader's settings, if it is the built-in file reader.
    base = settings.reader if settings.reader["@readers"] == OUR_READER else {"@readers": OUR_READER}
    valid, test = (
        _read_part(f"run.{name}", {**base, "path": path, "limit": 0}, settings, context, seconds) if path else None
        for name, path in (("valid", run.valid), ("test", run.test))
    )
    return _combine(train, context, weights=weights, valid=valid, test=test)


def open_corpus(settings: Settings, nlp: Language, cache: Cache, entries: Mapping[str, Path]) -> Corpus:
    """The corpus that another process has prepared, given its parts' folders by name."""
    context = ReadingContext(
        run=settings.run,
        nlp=nlp,
        tokenizer_fingerprint=tokenizer_fingerprint(nlp, settings.config),
        cache=cache,
        workers=1,
        previous={},
        emit=ignore,
        reuse_truncation=False,
    )
    blocks, weights = _training_blocks(settings)
    parts = {name: Part(name, CacheEntry(folder)) for name, folder in entries.items()}
    train = [parts[where] for where in blocks]
    return _combine(train, context, weights=weights, valid=parts.get("run.valid"), test=parts.get("run.test"))


def _combine(
    train: list[Part], context: ReadingContext, *, weights: list[float] | None, valid: Part | None, test: Part | None
) -> Corpus:
    parts = [*train, *(part for part in (valid, test) if part is not None)]
    return Corpus(_shared_lexicon(parts, context), train, weights, valid, test)


def _training_blocks(settings: Settings) -> tuple[dict[str, Section], list[float] | None]:
    """The training readers' sections by dotted name, and their weights."""
    where = settings.pretraining.corpus
    block = settings.reader
    if block.get("@readers") != OUR_MIX:
        return {where: block}, None
    corpora = block["corpora"]
    weights = block["weights"] or {}
    if not corpora or not all(function_of(each) and each.get("@readers") != OUR_MIX for each in corpora.values()):
        raise ConfigError(f"[{where}.corpora] needs a section for each corpus, with a reader that is not a mix.")
    check_weights(weights, corpora, where, "corpus")
    blocks = {f"{where}.corpora.{name}": each for name, each in corpora.items()}
    return blocks, [weights[name] for name in corpora] if weights else None


def _read_part(where: str, block: Section, settings: Settings, context: ReadingContext, seconds: float | None) -> Part:
    is_custom = not block.get("@readers", "").startswith(("nlp_pretrain.", "spacy."))
    if not is_custom and not block.get("path"):
        written = str(lookup(settings.written, f"{where}.path"))
        option = written[2:-1].replace(":", ".") if written.startswith("${") else f"{where}.path"
        raise ConfigError(f"No corpus is given: {where}.path is empty.\nName your text with --{option} FILE.")
    reader = resolve(block, where)
    file_names = []
    if isinstance(reader, TextFiles):
        files = FileCorpus(reader, block, context)
        file_names = [source.name for source in files.sources]
        entry = files.entry(context.previous.get(where), seconds)
    else:
        # `translate_reader` removed the max_length of spacy.Corpus.v1, so that long texts are split and not dropped.
        max_length = 0 if is_custom else lookup(settings.config, f"{where}.max_length") or 0
        name = block.get("@readers", where)
        max_words, max_seconds = _reader_limits(where, is_custom, context, seconds)
        entry = context.cache.put(
            "corpus",
            lambda folder: write_docs(
                reader, name, folder, context, max_length=max_length, max_words=max_words, max_seconds=max_seconds
            ),
        )
    part = Part(where, entry)
    stats = part.read_stats
    label = "" if where == settings.pretraining.corpus else where
    for description in stats.describe_bad_lines(file_names):
        context.emit(RunWarning(f"Skipped {description}"))
    batcher = settings.batcher
    may_discard = bool(batcher.get("discard_oversize")) or not batcher.get("@batchers", "").startswith("spacy.")
    context.emit(CorpusReady(label, stats.texts, stats.words, stats.split, stats.skipped, may_discard))
    if part.provenance.is_truncated:
        remedy = " For them all, run `nlp-pretrain prepare` first, and use a new folder." if file_names else ""
        warning = f"To keep within its budget, this run uses only the first {stats.texts:,} texts of {where}."
        context.emit(RunWarning(warning + remedy))
    return part


def _reader_limits(
    where: str, may_be_endless: bool, context: ReadingContext, seconds: float | None
) -> tuple[float, float]:
    """The most words to take from a custom reader, and the most seconds to spend on it."""
    previous = context.previous.get(where)
    run = context.run
    if previous and not previous.file_stamps:
        # Read as far as before, so that a run that is resumed with another budget has the same corpus.
        return previous.words if previous.is_truncated else math.inf, math.inf
    if may_be_endless and run.max_words:
        held_out = min(MAX_VALID_WORDS, 2 * run.max_words * run.valid_share / (1 - run.valid_share))
        return run.max_words + held_out, seconds or math.inf
    if may_be_endless and not seconds:
        context.emit(Notice(f"Reading all of {where}. If it is endless, set --run.max_words."))
    return math.inf, seconds or math.inf


def _shared_lexicon(parts: list[Part], context: ReadingContext) -> Lexicon:
    """The union of the parts' lexicons. If there are several, this sets each part's `word_map`."""

    def lexicon(entry: CacheEntry) -> Lexicon:
        return Lexicon(entry, context.nlp.vocab, context.cache, context.tokenizer_fingerprint)

    if len(parts) == 1:
        return lexicon(parts[0].entry)
    members = [(part.entry, lexicon(part.entry)) for part in parts]
    key = [part.entry.digests["keys"] for part in parts], context.tokenizer_fingerprint
    union = context.cache.get("lexicon", key, lambda folder: write_union(folder, context.nlp.vocab, members))
    for index, part in enumerate(parts):
        part.word_map = union.array(f"map-{index}", np.int64)
    return lexicon(union)
