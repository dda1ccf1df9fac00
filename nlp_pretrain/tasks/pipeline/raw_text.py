"""Tokenising a pipeline run's raw text, once on each machine."""

from collections.abc import Mapping

from spacy.language import Language

from ...checkpoint.schema import CorpusIdentity
from ...config.load import Settings
from ...data.cache import Cache
from ...data.corpus import Corpus
from ...data.prepare import open_corpus, prepare_corpus
from ...training.task import Runtime
from ..corpora import corpus_identities, provenance_of


def has_raw_text(settings: Settings) -> bool:
    return bool(settings.reader.get("path", True))


def read_raw_text(
    settings: Settings,
    nlp: Language,
    runtime: Runtime,
    cache: Cache,
    previous: Mapping[str, CorpusIdentity],
    threads: int,
) -> Corpus:
    """Collective. Rank 0 decides how much is read, and then the other machines read just as much."""
    comm = runtime.comm

    def tokenize(corpora: Mapping[str, CorpusIdentity]) -> Corpus:
        earlier = {name: provenance_of(corpus) for name, corpus in corpora.items()}
        return prepare_corpus(settings, nlp, cache, threads, earlier, runtime.emit, reuse_truncation=True)

    corpus = tokenize(previous) if comm.is_main else None
    corpora = comm.broadcast_object(corpus_identities(corpus, {}) if corpus else {})
    if comm.is_local_main and not comm.is_main:
        corpus = tokenize(corpora)
    folders = comm.all_gather_object(corpus.folders if corpus else {})
    return corpus or open_corpus(settings, nlp, cache, folders[comm.local_main_rank])
