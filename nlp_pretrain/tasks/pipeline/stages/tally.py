"""How often a teacher gave each label, with a few examples, for a person to judge it by."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ....annotation.docs import IOB_BEGIN, IOB_INSIDE
from ....annotation.store import AnnotatedText
from ....data.corpus import Corpus

_N_EXAMPLES = 3
_EXAMPLE_CHARACTERS = 60
_SHOWN_LABELS = 100


class LabelTally:
    def __init__(self, corpus: Corpus, *, is_on: bool) -> None:
        self._corpus = corpus
        self._is_on = is_on
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, dict[str, None]] = {}

    def add(self, texts: Sequence[AnnotatedText]) -> None:
        for text in texts if self._is_on else ():
            self._counts.update(dict.fromkeys(text.cats, 0))
            for label, start, stop in _labelled(text):
                self._counts[label] += 1
                if len(examples := self._examples.setdefault(label, {})) < _N_EXAMPLES and not text.tokens:
                    quote = " ".join(text.doc(self._corpus)[start:stop].text.split())
                    examples[quote[:_EXAMPLE_CHARACTERS] + "..." * (len(quote) > _EXAMPLE_CHARACTERS)] = None

    def describe(self) -> str:
        """Empty if there is no category, entity or span."""
        lines = [
            f"{count:>9,}  {label}: {', '.join(map(repr, self._examples.get(label, ())))}".rstrip(": ")
            for label, count in self._counts.most_common(_SHOWN_LABELS)
        ]
        lines += [f"and {len(self._counts) - _SHOWN_LABELS:,} rarer labels"] * (len(self._counts) > _SHOWN_LABELS)
        heading = "There are no labels to score the teacher on. Check its annotations, of which these are the first:"
        return "\n".join([heading, *lines]) if lines else ""


def _labelled(text: AnnotatedText) -> Iterator[tuple[str, int, int]]:
    """Each label with its tokens. Categories that sum to 1 exclude each other."""
    best = max(text.cats.values(), default=0)
    threshold = best if abs(sum(text.cats.values()) - 1) < 1e-3 else 0.5
    yield from ((name, 0, len(text)) for name, value in text.cats.items() if value >= threshold)
    yield from ((label, start, stop) for spans in text.spans.values() for start, stop, label in spans)
    tags = [*text.columns.get("ENT_IOB", ()), 0]
    for start in (index for index, tag in enumerate(tags) if tag == IOB_BEGIN):
        stop = next(index for index in range(start + 1, len(tags)) if tags[index] != IOB_INSIDE)
        yield text.columns["ENT_TYPE"][start], start, stop
