"""What checkpoints and summaries record of a run's corpora."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ..checkpoint.results import CorpusSummary
from ..checkpoint.schema import CorpusIdentity
from ..data.corpus import Corpus, Part, Provenance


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
