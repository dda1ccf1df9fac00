"""Labels that a pipeline predicts and the scored texts don't annotate, such as a source pipeline's entity types.

The texts can't say whether those predictions are right. So they are not scored, but compared with the source's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypedDict

from spacy.language import Language
from spacy.pipeline import SpanCategorizer
from spacy.tokens import Doc, Span
from spacy.training import Example

from .categories import classifiers_of
from .spans import in_reference

# A key in a scored reference's `user_data`: entity types that only a model has put into the training texts.
UNSCORED_TYPES = "nlp_pretrain.unscored_types"
# A label that should be in this many of the scored texts is in none of them by chance under 1% of the time.
_MIN_EXPECTED_TEXTS = 5
# Any training changes a few predictions.
_MIN_LOST_SHARE = 0.05

# The kind of annotation ("ents", "spans_KEY" or "cats"), and the label.
Label = tuple[str, str]


class Finding(NamedTuple):
    text: int
    # In characters, since two pipelines may have different tokens.
    start: int = 0
    end: int = 0
    # Whether it overlaps an entity in the labels, with which it can't coexist.
    is_contradicted: bool = False


Findings = dict[Label, set[Finding]]


class LabelChange(TypedDict):
    """In `summary.json` and `evaluation.json`. The first count is the sum of the next three."""

    source: int
    kept: int
    # No longer found, where the labels have an entity of their own.
    replaced: int
    lost: int
    added: int
    is_worse: bool


# By the kind of annotation, and then by the label.
LabelChanges = dict[str, dict[str, LabelChange]]


class Coverage:
    def __init__(self, nlp: Language, train: Iterable[Doc], scored: Sequence[Doc]) -> None:
        """A label is annotated if the `scored` texts have it, or if it is rare enough in `train` to be missed."""
        self._scored = set(scored)
        self._span_keys = [pipe.key for _, pipe in nlp.pipeline if isinstance(pipe, SpanCategorizer)]
        (in_train, n_train), (in_scored, n_scored) = self._count(train), self._count(scored)
        self._annotated = set(in_scored) | {
            (kind, label)
            for (kind, label), count in in_train.items()
            if count / n_train[kind] * n_scored[kind] < _MIN_EXPECTED_TEXTS
        }
        self._annotated -= {("ents", name) for doc in scored for name in doc.user_data.get(UNSCORED_TYPES, ())}
        # Where classes exclude each other, a text's class rules out all the others, named or not.
        self._classifiers = [
            each
            for each in classifiers_of(nlp).values()
            if not each.is_exclusive or (each.labels and all(("cats", x) not in self._annotated for x in each.labels))
        ]

    def scorable(self, example: Example) -> Example:
        """Without the predicted spans that its reference can't judge. A model's annotations can judge them all."""
        if example.reference not in self._scored or not any(self._unannotated_spans(example.predicted)):
            return example
        doc = example.predicted.copy()
        outside = [span for span in doc.ents if ("ents", span.label_) not in self._annotated]
        doc.set_ents([], outside=outside, default="unmodified")
        for key in set(self._span_keys) & set(doc.spans):
            doc.spans[key] = [span for span in doc.spans[key] if (f"spans_{key}", span.label_) in self._annotated]
        return Example(doc, example.reference)

    def unscored(self, predicted: Sequence[Example]) -> Findings:
        """The predictions of labels that are not annotated."""
        found: defaultdict[Label, set[Finding]] = defaultdict(set)
        for index, example in enumerate(predicted):
            for kind, span in self._unannotated_spans(example.predicted):
                theirs = in_reference(example, span) if kind == "ents" and example.reference in self._scored else ()
                is_contradicted = any(token.ent_type for token in theirs)
                found[kind, span.label_].add(Finding(index, span.start_char, span.end_char, is_contradicted))
            for name in chain.from_iterable(each.predicted(example.predicted) for each in self._classifiers):
                if ("cats", name) not in self._annotated:
                    found["cats", name].add(Finding(index))
        return dict(found)

    def _count(self, docs: Iterable[Doc]) -> tuple[Counter[Label], Counter[str]]:
        """How many of the texts have each label, and how many are annotated with each kind."""
        labels: Counter[Label] = Counter()
        kinds: Counter[str] = Counter()
        for doc in docs:
            labels.update({(kind, span.label_) for kind, span in self._spans(doc)})
            labels.update(("cats", name) for name in doc.cats)
            kinds.update(f"spans_{key}" for key in doc.spans)
            kinds.update(ents=int(doc.has_annotation("ENT_IOB")), cats=int(bool(doc.cats)))
        return labels, kinds

    def _spans(self, doc: Doc) -> Iterator[tuple[str, Span]]:
        yield from (("ents", span) for span in doc.ents)
        yield from ((f"spans_{key}", span) for key in self._span_keys for span in doc.spans.get(key, []))

    def _unannotated_spans(self, doc: Doc) -> Iterator[tuple[str, Span]]:
        return ((kind, span) for kind, span in self._spans(doc) if (kind, span.label_) not in self._annotated)


def labels_of(findings: Findings) -> dict[str, list[str]]:
    """By the kind of annotation."""
    labels: dict[str, list[str]] = {}
    for kind, label in sorted(findings):
        labels.setdefault(kind, []).append(label)
    return labels


def label_changes(source: Findings, later: Findings) -> LabelChanges:
    changes: LabelChanges = {}
    for kind, label in sorted({*source, *later}):
        before, after = source.get((kind, label), set()), later.get((kind, label), set())
        replaced = sum(finding.is_contradicted for finding in before - after)
        lost = len(before - after) - replaced
        changes.setdefault(kind, {})[label] = {
            "source": len(before),
            "kept": len(before & after),
            "replaced": replaced,
            "lost": lost,
            "added": len(after - before),
            "is_worse": lost > _MIN_LOST_SHARE * (len(before) - replaced),
        }
    return changes


def lost_labels(changes: LabelChanges) -> dict[str, list[str]]:
    """Those that got worse, by the kind of annotation."""
    worse = {kind: [label for label, each in table.items() if each["is_worse"]] for kind, table in changes.items()}
    return {kind: labels for kind, labels in worse.items() if labels}
