"""The corpus statistics that `nlp-pretrain prepare` prints."""

from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ..config.load import Settings
from ..config.pipeline import build_nlp
from ..events import Emit
from ..utils.processes import available_cpus
from .cache import Cache
from .corpus import Corpus
from .prepare import prepare_corpus
from .sampler import Sampler
from .vectors import WordVectors

_WORDS_SHOWN = 12


@dataclass(frozen=True)
class Coverage:
    """The fractions of the tokens, and of the distinct words, that have a static vector."""

    tokens: float
    words: float
    commonest_missing: list[str]


@dataclass(frozen=True)
class Statistics:
    distinct_words: int
    seen_once: int
    # The shortest, the median and the longest text, after splitting.
    lengths: list[int]
    commonest: list[str]
    epoch_words: int
    valid_words: int
    coverage: Coverage | None
    samples: list[str]


def tokenise_and_describe(settings: Settings, n_samples: int, emit: Emit) -> Statistics:
    threads = settings.run.threads or available_cpus()
    with closing(Cache(settings.run.cache_dir, emit)) as cache:
        corpus = prepare_corpus(settings, build_nlp(settings.config), cache, threads, {}, emit)
        return describe(corpus, Sampler(corpus, settings), n_samples)


def describe(corpus: Corpus, sampler: Sampler, n_samples: int) -> Statistics:
    lexicon = corpus.lexicon
    counts = corpus.counts
    ranked = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    coverage = None
    if 0 not in lexicon.vocab.vectors.shape:
        known = WordVectors(lexicon).known[ranked]
        missing = lexicon.strings(ranked[~known][:_WORDS_SHOWN])[0]
        coverage = Coverage(counts[ranked[known]].sum() / counts.sum(), known.mean(), missing)
    lengths = np.concatenate([np.diff(part.starts) for part in corpus.train])
    docs = (doc for batch in sampler.epoch(0) for doc in batch.docs(lexicon))
    return Statistics(
        distinct_words=len(ranked),
        seen_once=int((counts == 1).sum()),
        lengths=np.percentile(lengths, [0, 50, 100]).astype(int).tolist(),
        commonest=lexicon.strings(ranked[:_WORDS_SHOWN])[0],
        epoch_words=sampler.train_words,
        valid_words=sampler.valid_words,
        coverage=coverage,
        samples=[doc.text for doc in islice(docs, n_samples)],
    )
