"""Query by committee: the doubt of several models about each token, and the texts that cover most of it."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from spacy.attrs import IDS, LOWER
from spacy.tokens import Doc

from .doc_batch import DocBatch
from .kind import Kind
from .scores import score_of

_MIN_DOUBT = 0.05


class DoubtedWords(NamedTuple):
    """Of one text: the hashes of its distinct words in lower case, and the highest doubt about each."""

    words: NDArray[np.uint64]
    doubts: NDArray[np.float64]


def doubted_words(versions: Sequence[Sequence[Doc]], kinds: Sequence[Kind]) -> list[DoubtedWords]:
    """`versions` are each model's Docs of the same texts.

    A token's doubt is 4 p (1 - p), where p is the models' mean belief in the most disputed decision on it. A span's
    is divided by the root of its length.
    """
    batches = [DocBatch(docs) for docs in versions]
    first = batches[0]
    doubts = np.zeros(len(first))
    for kind in kinds:
        own = _span_doubts if kind.factory in ("ner", "spancat") else _token_doubts
        np.maximum(doubts, own(batches, kind), out=doubts)
    tokens = np.flatnonzero(doubts > _MIN_DOUBT)
    words, texts = first.read(LOWER)[0][tokens], first.text_of(tokens)
    order = np.lexsort((-doubts[tokens], words, texts))
    words, texts, doubts = words[order], texts[order], doubts[tokens][order]
    is_first = np.ones(len(words), bool)
    is_first[1:] = (words[1:] != words[:-1]) | (texts[1:] != texts[:-1])
    bounds = np.searchsorted(texts[is_first], np.arange(1, len(first.docs)))
    return list(map(DoubtedWords, np.split(words[is_first], bounds), np.split(doubts[is_first], bounds)))


def most_informative(
    texts: Sequence[DoubtedWords], costs: Sequence[float], decay: float, known: Collection[int] = ()
) -> Iterator[int]:
    """All indices, each time that of the text with the most weighted doubt for its cost.

    A word's weight is log2(2 + its doubt in all texts). It is multiplied by `decay` if the word is `known`, and again
    for each chosen text that has it, so that the texts vary.
    """
    words, places = np.unique(np.concatenate([text.words for text in texts]), return_inverse=True)
    weights = np.log2(2 + np.bincount(places, np.concatenate([text.doubts for text in texts])))
    weights[np.isin(words, np.fromiter(known, np.uint64))] *= decay
    own_places = np.split(places, np.cumsum([len(text.words) for text in texts[:-1]], dtype=np.int64))

    def worth(index: int) -> float:
        return float(weights[own_places[index]] @ texts[index].doubts) / costs[index]

    # Lazily greedy: a text's worth can only fall.
    heap = [(-worth(index), index) for index in range(len(texts))]
    heapq.heapify(heap)
    while heap:
        index = heapq.heappop(heap)[1]
        if heap and (entry := (-worth(index), index)) > heap[0]:
            heapq.heappush(heap, entry)
            continue
        yield index
        weights[own_places[index]] *= decay


def _token_doubts(batches: Sequence[DocBatch], kind: Kind) -> NDArray[np.float64]:
    values = np.stack([batch.read(*(IDS[name] for name in kind.attributes)) for batch in batches])
    beliefs = np.stack([(values == own).all(axis=1).mean(axis=0) for own in values])
    doubts: NDArray[np.float64] = (4 * beliefs * (1 - beliefs)).max(axis=0)
    return doubts


def _span_doubts(batches: Sequence[DocBatch], kind: Kind) -> NDArray[np.float64]:
    beliefs: Counter[tuple[int, int, int]] = Counter()
    for batch in batches:
        for doc, text in batch:
            for span in doc.spans.get(kind.spans_key, ()) if kind.spans_key else doc.ents:
                score = 1.0 if (own := score_of(span)) is None else own
                beliefs.update({(text.start + span.start, text.start + span.end, span.label): score / len(batches)})
    doubts = np.zeros(len(batches[0]))
    for (start, end, _), belief in beliefs.items():
        doubts[start:end] = doubts[start:end].clip(4 * belief * (1 - belief) / (end - start) ** 0.5)
    return doubts
