"""The order in which raw texts are annotated. Time seldom allows them all, so those most like the labels go first."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ..data.batch import splitmix64
from ..data.corpus import Corpus, Part, Span
from ..data.lexicon import Lexicon
from ..data.mix import Mix

# The commonest words show a text's genre. Rare ones would favour texts that repeat the labels, and add little.
_N_COMMON = 500
_BLOCK_TEXTS = 1024


def annotation_order(corpus: Corpus, labelled: Mapping[str, int]) -> Iterator[Span]:
    """The training texts, in an order that is the same for every seed. `labelled` counts the labelled texts' words.

    It is Moore and Lewis's selection (2010) with unigrams: by the z-score of a text's summed log(p_labels / p_corpus),
    plus noise of variance 1. So texts of one genre come in a nearly random order. The noise follows from a text's
    words, so that more text keeps the order of the rest. Given weights of corpora are kept.
    """
    if corpus.weights:
        yield from Mix(corpus, 0.0, True, lambda *stream: np.random.default_rng(stream)).epoch(0)
        return
    scores = _noise(np.concatenate([block for part in corpus.train for block in _hashes(part, corpus.lexicon)]))
    if labelled:
        ratios = _standardized_log_ratios(corpus, labelled)
        scores += np.concatenate([block for part in corpus.train for block in _z_scores(part, ratios)])
    firsts = np.cumsum([0, *map(len, corpus.train)])
    for index in np.argsort(-scores, kind="stable"):
        part = int(np.searchsorted(firsts, index, side="right")) - 1
        yield corpus.train[part].span(index - firsts[part])


def _hashes(part: Part, lexicon: Lexicon) -> Iterator[NDArray[np.uint64]]:
    for words, starts in _blocks(part):
        positions = np.arange(len(words)) - np.repeat(starts[:-1], np.diff(starts))
        yield np.add.reduceat(splitmix64(lexicon.hashes[words] + positions.astype(np.uint64)), starts[:-1])


def _noise(hashes: NDArray[np.uint64]) -> NDArray[np.float32]:
    """From the logistic distribution. Each copy of a text gets its own, or the copies would all come together."""
    order = np.argsort(hashes, kind="stable")
    copies = np.empty_like(hashes)
    copies[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
    uniform = ((splitmix64(hashes + copies) >> np.uint64(12)) + 0.5) / 2**52
    noise: NDArray[np.float32] = (np.log(uniform / (1 - uniform)) * np.sqrt(3) / np.pi).astype(np.float32)
    return noise


def _standardized_log_ratios(corpus: Corpus, labelled: Mapping[str, int]) -> NDArray[np.float64]:
    """For each word. Over the corpus's tokens, their mean is 0 and their variance is 1."""
    shares = corpus.counts / corpus.counts.sum()
    common = np.argsort(-shares, kind="stable")[: min(_N_COMMON, np.count_nonzero(shares))]
    labelled_shares = np.array([labelled.get(text, 0) for text in corpus.lexicon.strings(common)[0]])
    ratios = np.zeros(len(shares))
    # Half of the labels' model is the corpus's, since they are few.
    ratios[common] = np.log((1 + labelled_shares / sum(labelled.values()) / shares[common]) / 2)
    ratios -= ratios @ shares
    return ratios / max(np.sqrt(ratios**2 @ shares), 1e-9)


def _z_scores(part: Part, ratios: NDArray[np.float64]) -> Iterator[NDArray[np.float32]]:
    for words, starts in _blocks(part):
        yield (np.add.reduceat(ratios[words], starts[:-1]) / np.sqrt(np.diff(starts))).astype(np.float32)


def _blocks(part: Part) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """The words of some texts, and where each text starts among them, with their number at the end."""
    for first in range(0, len(part), _BLOCK_TEXTS):
        starts = part.starts[first : first + _BLOCK_TEXTS + 1]
        yield part.read(slice(starts[0], starts[-1])) >> 1, starts - starts[0]
