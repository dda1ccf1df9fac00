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
from .cache import Cache, Entry
from .context import ReadingContext
from .corpus import Corpus, Part, Provenance
from .fingerprint import tokenizer_fingerprint
from .from_files import FileCorpus
from .from_reader import store_docs
from .lexicon import Lexicon
from .mix import MAX_VALID_WORDS
from .readers import TextFiles
from .writer import write_union

# Of a time budget. Tokenising is several times as fast as training, so this reads more than the rest can use.
READING_SHARE = 0.2


def prepare_corpus(
    settings: Settings,
    nlp: Language,
    cache: Cache,
    workers: int,
    earlier: Mapping[str, Provenance],
    emit: Emit,
    reuse_truncation: bool = False,
) -> Corpus:
    run, fingerprint = settings.run, tokenizer_fingerprint(nlp, settings.config)
    context = ReadingContext(run, nlp, fingerprint, cache, workers, earlier, emit, reuse_truncation)
    blocks, weights = _training_blocks(settings)
    n_corpora = len(blocks) + bool(run.valid) + bool(run.test)
    seconds = run.max_minutes and 60 * run.max_minutes * READING_SHARE / n_corpora
    train = [_read(where, block, settings, context, seconds) for where, block in blocks.items()]
    # Read as the training texts are, where those come from one set of files.
    like = settings.reader if settings.reader["@readers"] == OUR_READER else {"@readers": OUR_READER}
    valid, test = (
        _read(f"run.{name}", {**like, "path": path, "limit": 0}, settings, context, seconds) if path else None
        for name, path in (("valid", run.valid), ("test", run.test))
    )
    return _corpus(train, weights, valid, test, context)


def open_corpus(settings: Settings, nlp: Language, cache: Cache, entries: Mapping[str, Path]) -> Corpus:
    """The corpus that another process has prepared, given its parts' folders by name."""
    context = ReadingContext(
        settings.run, nlp, tokenizer_fingerprint(nlp, settings.config), cache, 1, {}, ignore, False
    )
    blocks, weights = _training_blocks(settings)
    parts = {name: Part(name, Entry(folder)) for name, folder in entries.items()}
    return _corpus([parts[where] for where in blocks], weights, parts.get("run.valid"), parts.get("run.test"), context)


def _corpus(
    train: list[Part], weights: list[float] | None, valid: Part | None, test: Part | None, context: ReadingContext
) -> Corpus:
    parts = [*train, *(part for part in (valid, test) if part is not None)]
    return Corpus(_shared_lexicon(parts, context), train, weights, valid, test)


def _training_blocks(settings: Settings) -> tuple[dict[str, Section], list[float] | None]:
    where, block = settings.pretraining.corpus, settings.reader
    if block.get("@readers") != OUR_MIX:
        return {where: block}, None
    corpora, weights = block["corpora"], block["weights"] or {}
    if not corpora or not all(function_of(each) and each.get("@readers") != OUR_MIX for each in corpora.values()):
        raise ConfigError(f"[{where}.corpora] needs a section for each corpus, with a reader that is not a mix.")
    check_weights(weights, corpora, where, "corpus")
    blocks = {f"{where}.corpora.{name}": each for name, each in corpora.items()}
    return blocks, [weights[name] for name in corpora] if weights else None


def _read(where: str, block: Section, settings: Settings, context: ReadingContext, seconds: float | None) -> Part:
    is_users = not block.get("@readers", "").startswith(("nlp_pretrain.", "spacy."))
    if not is_users and not block.get("path"):
        written = str(lookup(settings.written, f"{where}.path"))
        option = written[2:-1].replace(":", ".") if written.startswith("${") else f"{where}.path"
        raise ConfigError(f"No corpus is given: {where}.path is empty.\nName your text with --{option} FILE.")
    reader, names = resolve(block, where), []
    if isinstance(reader, TextFiles):
        files = FileCorpus(reader, block, context)
        names = [source.name for source in files.sources]
        entry = files.entry(context.earlier.get(where), seconds)
    else:
        # spaCy's own .spacy reader was told to keep long texts, so that we can split them.
        max_length = 0 if is_users else lookup(settings.config, f"{where}.max_length") or 0
        name, limits = block.get("@readers", where), _limits(where, is_users, context, seconds)
        entry = context.cache.keep(
            "corpus", lambda folder: store_docs(reader, name, folder, context, max_length, *limits)
        )
    part = Part(where, entry)
    tally, label = part.tally, "" if where == settings.pretraining.corpus else where
    for complaint in tally.complaints(names):
        context.emit(RunWarning(f"Skipped {complaint}"))
    context.emit(CorpusReady(label, tally.texts, tally.words, tally.split, tally.skipped))
    if part.provenance.was_cut:
        remedy = " For them all, run `nlp-pretrain prepare` first, and use a new folder." if names else ""
        cut = f"To keep within its budget, this run uses only the first {tally.texts:,} texts of {where}."
        context.emit(RunWarning(cut + remedy))
    return part


def _limits(where: str, may_be_endless: bool, context: ReadingContext, seconds: float | None) -> tuple[float, float]:
    """How many words to take from a reader, and for how long."""
    earlier, run = context.earlier.get(where), context.run
    if earlier and not earlier.stamps:
        # As far as before, so that a run with another budget has the same corpus.
        return earlier.words if earlier.was_cut else math.inf, math.inf
    if may_be_endless and run.max_words:
        held_out = min(MAX_VALID_WORDS, 2 * run.max_words * run.valid_share / (1 - run.valid_share))
        return run.max_words + held_out, seconds or math.inf
    if may_be_endless and not seconds:
        context.emit(Notice(f"Reading all of {where}. If it is endless, set --run.max_words."))
    return math.inf, seconds or math.inf


def _shared_lexicon(parts: list[Part], context: ReadingContext) -> Lexicon:
    def lexicon(entry: Entry) -> Lexicon:
        return Lexicon(entry, context.nlp.vocab, context.cache, context.fingerprint)

    if len(parts) == 1:
        return lexicon(parts[0].entry)
    members = [(part.entry, lexicon(part.entry)) for part in parts]
    key = [part.entry.digests["keys"] for part in parts], context.fingerprint
    union = context.cache.get("lexicon", key, lambda folder: write_union(folder, context.nlp.vocab, members))
    for index, part in enumerate(parts):
        part.word_map = union.array(f"map-{index}", np.int64)
    return lexicon(union)
