"""From a config's reader to a tokenised corpus in the cache."""

from spacy.language import Language

from ..config.functions import resolve
from ..config.load import Settings
from ..config.tree import lookup
from ..errors import ConfigError
from ..notices import Caution, Emit, Notice
from .cache import Cache
from .corpus import Corpus, Lexicon
from .events import CorpusReady
from .fingerprint import tokenizer_fingerprint
from .from_files import FileCorpus
from .from_reader import store_docs
from .readers import TextFiles
from .tally import Tally


def prepare_corpus(
    settings: Settings, nlp: Language, cache: Cache, workers: int, word_limit: int | None, emit: Emit
) -> Corpus:
    """`word_limit` is where to stop reading a user's own reader, which may be endless."""
    where, name = settings.pretraining.corpus, settings.reader.get("@readers", "")
    is_users = not name.startswith(("nlp_pretrain.", "spacy."))
    if not is_users and not settings.reader.get("path"):
        raise _no_path(settings)
    reader = resolve(settings.reader, where)
    fingerprint = tokenizer_fingerprint(nlp, settings.config)
    if isinstance(reader, TextFiles):
        files = FileCorpus(reader, settings, cache, emit)
        names = [source.name for source in files.sources]
        entry = cache.get("corpus", [files.key, fingerprint], lambda folder: files.build(folder, nlp, workers))
    else:
        if is_users and word_limit is None:
            emit(Notice(f"Reading all that {name} gives. If it is endless, set --run.max_words."))
        # spaCy's own .spacy reader was told to keep long texts, so that we can split them.
        max_length = 0 if is_users else lookup(settings.config, f"{where}.max_length") or 0
        limit = word_limit if is_users else None
        names = []
        entry = cache.keep("corpus", lambda folder: store_docs(reader, name, folder, nlp, max_length, limit, emit))
    tally = Tally(**entry.facts["tally"])
    for complaint in tally.complaints(names):
        emit(Caution(f"Skipped {complaint}"))
    emit(CorpusReady(tally.texts, tally.words, tally.split, tally.skipped))
    return Corpus(entry, Lexicon(entry, nlp.vocab, cache, fingerprint))


def _no_path(settings: Settings) -> ConfigError:
    setting = f"{settings.pretraining.corpus}.path"
    written = str(lookup(settings.written, setting))
    option = written[2:-1].replace(":", ".") if written.startswith("${") else setting
    return ConfigError(f"No corpus is given: {setting} is empty.\nName your text with --{option} FILE.")
