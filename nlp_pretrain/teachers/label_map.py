"""Turning a teacher's labels into the user's, by where the two fall on the labelled texts."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

from spacy.tokens import Doc

from ..annotation import Kind
from ..errors import some_names
from ..events import Notice, RunWarning
from .base import TeacherRequest

_SAMPLE_WORDS = 20_000
# A label is mapped if the user gives one label to this share of its uses, and to more than one use.
_MIN_PRECISION = 0.5
# A teacher that can give fewer of the labels' uses follows another scheme, and would contradict them.
_MIN_SHARED_USES = 0.5
# With this share under the same names, the two have one scheme, whose rare tags a few texts may lack.
_SAME_SCHEME = 0.9


@dataclass(frozen=True, kw_only=True)
class LabelMap:
    kind: Kind
    # The new name of each label that the teacher is known to have. That of a dropped one is empty.
    names: dict[str, str]
    # The user's.
    scheme: frozenset[str]
    # Whether a label that is in neither of those is kept.
    keeps_others: bool
    is_compatible: bool

    @property
    def key(self) -> object:
        changes = {old: new for old, new in self.names.items() if old != new}
        return self.kind, changes, None if self.keeps_others else sorted(self.scheme)

    @property
    def lacking(self) -> list[str]:
        return sorted(self.scheme - set(self.names.values()))

    @property
    def has_differences(self) -> bool:
        return any(old not in self.scheme for old in self.names) or bool(self.lacking)

    def apply(self, doc: Doc) -> None:
        labels = set(self.kind.output_labels(doc)) - self.scheme
        names = {label: self.names.get(label, label if self.keeps_others else "") for label in labels}
        if changes := {old: new for old, new in names.items() if old != new}:
            self.kind.relabel(doc, changes)

    def describe(self) -> str:
        names = sorted(self.names.items())
        groups = {
            "mapped": [f"{old} to {new}" for old, new in names if new and new != old],
            "kept": [old for old, new in names if new == old],
            "dropped": [old for old, new in names if not new],
            "it lacks your": self.lacking,
        }
        return "; ".join(f"{what} {some_names(labels, 12)}" for what, labels in groups.items() if labels)


def map_labels(
    request: TeacherRequest,
    kinds: Mapping[str, Kind],
    own: Mapping[str, Collection[str]],
    annotate: Callable[[Sequence[Doc]], list[Doc]],
    *,
    warns: bool = True,
) -> tuple[dict[str, Kind], dict[str, list[str]], list[LabelMap]]:
    """The kinds that a teacher with its `own` labels can teach, the user's labels that it lacks, and its maps."""
    emit = request.runtime.emit
    references = [example.reference for example in request.examples]
    # Several classifiers share `doc.cats`, so nothing says whose a teacher's category is.
    n_classifiers = sum(kind.is_classifier for kind in request.kinds.values())
    taught, lacks, maps = dict(kinds), {}, []
    for name, kind in kinds.items():
        sample = labelled_sample(references, kind)
        pairs = list(zip(annotate(sample), sample, strict=True))
        if (found := match_labels(kind, own[name], references, pairs if request.maps_labels else [])) is None:
            continue
        if not found.is_compatible:
            del taught[name]
            emit(
                (RunWarning if warns else Notice)(
                    f"The teacher's labels for {name} are too unlike yours: {found.describe()}."
                )
            )
        elif request.maps_labels and not (kind.is_classifier and n_classifiers > 1):
            maps.append(found)
            if kind.has_chosen_labels and found.lacking:
                lacks[name] = found.lacking
            if found.has_differences:
                emit(Notice(f"Of the teacher's labels for {name}, {found.describe()}"))
    return taught, lacks, maps


def labelled_sample(docs: Sequence[Doc], kind: Kind) -> list[Doc]:
    """Shuffled, since a file may be sorted by its labels."""
    docs = [doc for doc in docs if kind.is_in(doc)]
    random.Random(0).shuffle(docs)
    return docs[: 1 + sum(1 for _ in takewhile(_SAMPLE_WORDS.__gt__, accumulate(map(len, docs))))]


def match_labels(
    kind: Kind, own: Collection[str], labelled: Sequence[Doc], pairs: Sequence[tuple[Doc, Doc]]
) -> LabelMap | None:
    """`own` are the teacher's labels, and `pairs` its Docs with the user's. None if the user has no such labels."""
    scheme = frozenset(label for doc in labelled for label in kind.output_labels(doc))
    uses = Counter(label for doc in labelled for _, label in kind.labelled(doc) if label in scheme)
    if not uses:
        return None
    predicted: Counter[str] = Counter()
    matches: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for doc, reference in pairs:
        given: defaultdict[Hashable, list[str]] = defaultdict(list)
        for place, label in kind.labelled(reference):
            given[place].append(label)
        for place, label in kind.labelled(doc):
            predicted[label] += 1
            matches[label].update(given[place])
    by_folded = {label.casefold(): label for label in scheme} if pairs else {}
    is_same_scheme = sum(uses[label] for label in own) >= _SAME_SCHEME * uses.total()
    keeps_others = is_same_scheme and not kind.has_chosen_labels

    def new_name(label: str) -> str:
        if label in scheme or label.casefold() in by_folded:
            return label if label in scheme else by_folded[label.casefold()]
        # Of the likely ones, that with the highest F: a text's commonest category goes with many others.
        likely = [name for name, n in matches[label].items() if n > 1 and n >= _MIN_PRECISION * predicted[label]]
        best = max(likely, key=lambda name: matches[label][name] / (predicted[label] + uses[name]), default="")
        # A rare tag of the same scheme, where the teacher may be wrong or the labels may have none.
        return label if keeps_others and (predicted[label] < 5 or not best) else best

    names = {label: new_name(label) for label in sorted({*own, *predicted})}
    is_compatible = sum(uses[label] for label in set(names.values())) >= _MIN_SHARED_USES * uses.total()
    return LabelMap(kind=kind, names=names, scheme=scheme, keeps_others=keeps_others, is_compatible=is_compatible)
