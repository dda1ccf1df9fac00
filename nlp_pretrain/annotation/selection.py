"""The order in which raw texts are annotated. Time seldom allows them all, so those most like the labels go first."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ..data.corpus import Corpus, Part, Span
from ..data.mix import Mix

# The commonest words show a text's genre. Rare ones would favour texts that repeat the labels, and add little.
_N_COMMON = 500
_BLOCK_TEXTS = 1024


def annotation_order(corpus: Corpus, labelled: Mapping[str, int]) -> Iterator[Span]:
    """The training texts, in an order that is the same for every seed. `labelled` counts the labelled texts' words.

    It is Moore and Lewis's selection (2010) with unigrams: by the z-score of a text's summed log(p_labels / p_corpus),
    plus standard normal noise. So texts of one genre come in a nearly random order. Given weights of corpora are kept.
    """
    if corpus.weights or not labelled:
        yield from Mix(corpus, 0.0, True, lambda *stream: np.random.default_rng(stream)).epoch(0)
        return
    ratios = _standardized_log_ratios(corpus, labelled)
    scores = np.concatenate([block for part in corpus.train for block in _z_scores(part, ratios)])
    scores += np.random.default_rng(0).standard_normal(len(scores), np.float32)
    firsts = np.cumsum([0, *map(len, corpus.train)])
    for index in np.argsort(-scores, kind="stable"):
        part = int(np.searchsorted(firsts, index, side="right")) - 1
        yield corpus.train[part].span(index - firsts[part])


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
    for first in range(0, len(part), _BLOCK_TEXTS):
        starts = part.starts[first : first + _BLOCK_TEXTS + 1]
        sums = np.add.reduceat(ratios[part.read(slice(starts[0], starts[-1])) >> 1], starts[:-1] - starts[0])
        yield (sums / np.sqrt(np.diff(starts))).astype(np.float32)
