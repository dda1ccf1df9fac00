"""Reading a run's corpora, and what checkpoints and summaries record of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from spacy.language import Language

from ..checkpoint.results import CorpusSummary
from ..checkpoint.schema import CorpusIdentity
from ..config.load import Settings
from ..data.cache import Cache
from ..data.corpus import Corpus, Part, Provenance
from ..data.prepare import open_corpus, prepare_corpus
from ..stages.machines import once_per_machine
from ..training.task import Runtime

_Manifest = tuple[dict[str, CorpusIdentity], dict[str, Path]]


def read_on_each_machine(
    settings: Settings,
    nlp: Language,
    runtime: Runtime,
    cache: Cache,
    previous: Mapping[str, CorpusIdentity],
    threads: int,
) -> Corpus:
    """Collective. A text that a budget cuts short ends where it did before, since later stages are keyed by it."""

    def tokenize(first: _Manifest | None) -> Corpus:
        earlier = {name: provenance_of(corpus) for name, corpus in (first[0] if first else previous).items()}
        return prepare_corpus(settings, nlp, cache, threads, earlier, runtime.emit, reuse_truncation=True)

    return once_per_machine(
        runtime.comm,
        tokenize,
        lambda corpus: (corpus_identities(corpus, {}), corpus.folders),
        lambda manifest: open_corpus(settings, nlp, cache, manifest[1]),
    )


def corpus_identities(corpus: Corpus, teacher_words: Mapping[str, int]) -> dict[str, CorpusIdentity]:
    return {
        part.name: CorpusIdentity(
            token_digest=part.provenance.token_digest,
            texts=part.provenance.texts,
            words=part.provenance.words,
            is_truncated=part.provenance.is_truncated,
            file_stamps=part.provenance.file_stamps,
            file_digests=part.provenance.file_digests,
            teacher_words=teacher_words.get(part.name, 0),
        )
        for part in corpus.parts
    }


def provenance_of(corpus: CorpusIdentity) -> Provenance:
    return Provenance(
        token_digest=corpus.token_digest,
        texts=corpus.texts,
        words=corpus.words,
        is_truncated=corpus.is_truncated,
        file_stamps=corpus.file_stamps,
        file_digests=corpus.file_digests,
    )


def corpus_summary(parts: Sequence[Part], valid_words: int) -> CorpusSummary:
    return {
        "texts": sum(part.read_stats.texts for part in parts),
        "words": sum(part.read_stats.words for part in parts),
        "split": sum(part.read_stats.split for part in parts),
        "skipped": dict(sum((Counter(part.read_stats.skipped) for part in parts), Counter())),
        "valid_words": valid_words,
        "partial": any(part.provenance.is_truncated for part in parts),
    }
