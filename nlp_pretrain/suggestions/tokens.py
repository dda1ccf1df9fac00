"""For entities, spans, tags and trees, by a committee of pipelines that are quickly fitted to the labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
from spacy.tokens import Doc, Span
from spacy.training import Example

from ..annotation import Kind
from ..annotation.doubt import doubted_words, most_informative
from ..annotation.scores import score_of
from .categories import Doubt

# It fits a pipeline to these examples, with a seed, and gives a function that annotates copies of Docs.
Fit = Callable[[Sequence[Example], int], Callable[[Sequence[Doc]], list[Doc]]]
# In characters, with the label.
Place = tuple[int, int, str]
FOLDS, REPEATS = 4, 2
# A word's weight, once a chosen or labelled text has it in a disputed place.
_COVERED = 0.3


def worth_labelling(
    versions: Sequence[Sequence[Doc]], labelled: Sequence[Doc], kinds: Sequence[Kind], count: int
) -> list[int]:
    """`versions` are each model's Docs of the same texts, the pipeline's first.

    A text's cost is the root of its length, since a long one takes longer to label.
    """
    known = {token.lower for doc in labelled for token in doc}
    costs = [(10 + len(doc)) ** 0.5 for doc in versions[0]]
    return list(islice(most_informative(doubted_words(versions, kinds), costs, _COVERED, known), count))


def doubts(examples: Sequence[Example], kind: Kind, fit: Fit, progress: Callable[[float], None]) -> Iterator[Doubt]:
    """Of the labelled texts whose likely spans are others. Each is predicted by the fits that left it out."""
    usable = [index for index, example in enumerate(examples) if kind.is_in(example.reference)]
    texts = list(dict.fromkeys(examples[index].text for index in usable))
    votes: dict[int, Counter[Place]] = defaultdict(Counter)
    for repeat in range(REPEATS if len(texts) > 1 else 0):
        folds = dict(zip(texts, np.random.default_rng(repeat).permutation(len(texts)) % FOLDS, strict=True))
        for fold in range(min(FOLDS, len(texts))):
            progress((repeat * FOLDS + fold) / (REPEATS * FOLDS))
            left_out = [index for index in usable if folds[examples[index].text] == fold]
            annotate = fit([examples[index] for index in usable if folds[examples[index].text] != fold], repeat)
            for index, doc in zip(left_out, annotate([examples[index].predicted for index in left_out]), strict=True):
                votes[index].update({_place(span): _score(span) / REPEATS for span in _spans(doc, kind)})
    usage = _Usage([examples[index].reference for index in usable], kind)
    for index, own in votes.items():
        if doubt := _doubt(index, examples[index].reference, own, kind, usage):
            yield doubt


class _Usage:
    """How the other texts label the same words. A model that leaves out a quarter of them may not have seen those."""

    def __init__(self, docs: Sequence[Doc], kind: Kind) -> None:
        self._labelled = Counter((span.text.lower(), span.label_) for doc in docs for span in _spans(doc, kind))
        self._inside = Counter(token.lower for doc in docs for span in _spans(doc, kind) for token in span)
        self._all = Counter(token.lower for doc in docs for token in doc)

    def support(self, span: Span, label: str, *, is_own: bool) -> float:
        """From 0 to 1: how usual it is for these words to be such a span. `is_own` says that this one is counted."""
        times = self._labelled[span.text.lower(), label] - is_own
        outside = min(self._all[token.lower] - self._inside[token.lower] for token in span) - (not is_own)
        return times / (times + max(0, outside) + 1)


def _doubt(index: int, reference: Doc, votes: Counter[Place], kind: Kind, usage: _Usage) -> Doubt | None:
    given = {_place(span): span for span in _spans(reference, kind)}
    likely: list[Place] = []
    for place, vote in votes.most_common():
        if vote > 0.25 and (kind.spans_key or not any(_overlap(place, other) for other in likely)):
            likely.append(place)
    suspicions = []
    for place in set(likely) - given.keys():
        span = reference.char_span(place[0], place[1], alignment_mode="expand")
        if span and (kind.spans_key or all(token.ent_iob for token in span)):
            rivals = [usage.support(own, key[2], is_own=True) for key, own in given.items() if _overlap(place, key)]
            support = usage.support(span, place[2], is_own=False)
            suspicions.append(votes[place] * (1 + support) / 2 * (1 - max(rivals, default=0)))
    for place in given.keys() - set(likely):
        # A rare name is often missed, so this alone says little.
        suspicions.append(0.2 * (1 - votes[place]) * (1 - usage.support(given[place], place[2], is_own=True)))
    spans = [{"start": start, "end": end, "label": label} for start, end, label in sorted(likely)]
    return Doubt(index, max(suspicions), {"spans": spans}) if suspicions else None


def _spans(doc: Doc, kind: Kind) -> Sequence[Span]:
    return doc.spans.get(kind.spans_key, ()) if kind.spans_key else doc.ents


def _place(span: Span) -> Place:
    return span.start_char, span.end_char, span.label_


def _score(span: Span) -> float:
    return 1.0 if (score := score_of(span)) is None else score


def _overlap(first: Place, second: Place) -> bool:
    return first[0] < second[1] and second[0] < first[1]
