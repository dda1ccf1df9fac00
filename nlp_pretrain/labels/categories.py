"""From the categories that each record names to `doc.cats`."""

from collections.abc import Mapping, Sequence

from ..annotation import Kind, kind_named
from .problems import Problems
from .records import Record

# If no more than this share of the texts were given different categories by different rows, they are taken for slips.
_RARE_DISPUTES = 0.1
# Probabilities that were rounded still sum to within this of 1.
_SUM_TOLERANCE = 0.05


def set_categories(train: Sequence[Record], dev: Sequence[Record], kinds: Sequence[Kind], problems: Problems) -> None:
    """A development text's negatives include the categories that only the training texts have."""
    train, dev = ([record for record in part if record.cats or record.has_all_cats] for part in (train, dev))
    for record, cats in zip([*train, *dev], hardened([record.cats for record in (*train, *dev)]), strict=True):
        if cats != record.cats:
            problems.add("probability", record.place)
            record.cats = cats
    known = {name for record in train for name in record.cats}
    classifiers = [kind for kind in kinds if kind.is_classifier]
    if not classifiers:
        classifiers = [kind_named("textcat" if _look_exclusive(train or dev) else "textcat_multilabel")]
    for records in (train, dev):
        names = sorted(known.union(*(record.cats for record in records)))
        # Of several classifiers, each has only the categories that it names.
        unnamed = names if len(classifiers) == 1 else ()
        exclusive = [sorted({*kind.categories, *unnamed}) for kind in classifiers if kind.factory == "textcat"]
        for record in records:
            if record.is_blank and len(exclusive) == len(classifiers):
                continue
            cats = dict.fromkeys(names if record.has_all_cats else (), 0.0) | record.cats
            for group in exclusive:
                cats = _make_exclusive(cats, group, record, problems)
            record.doc.cats = dict(sorted(cats.items())) if record.is_answer else cats
    unseen = {name: record.place for record in reversed(dev) for name in record.positives if name not in known}
    for name, place in unseen.items() if known else ():
        problems.add("unseen", place, repr(name))


def hardened(all_cats: Sequence[Mapping[str, float]]) -> list[dict[str, float]]:
    """Zeros and ones for probabilities, which spaCy's classifiers refuse.

    If each text's sum to 1, the likeliest category is its one. Otherwise those of at least a half are.
    """
    soft = [cats for cats in all_cats if any(0 < value < 1 for value in cats.values())]
    is_softmax = all(len(cats) > 1 and abs(sum(cats.values()) - 1) <= _SUM_TOLERANCE for cats in soft)

    def harden(cats: Mapping[str, float]) -> dict[str, float]:
        if not any(0 < value < 1 for value in cats.values()):
            return dict(cats)
        best = max(cats, key=cats.__getitem__)
        return {name: float(name == best if is_softmax else value >= 0.5) for name, value in cats.items()}

    return list(map(harden, all_cats))


def _look_exclusive(records: Sequence[Record]) -> bool:
    answered = [record for record in records if not record.is_blank and not record.is_reported]
    undisputed = [record for record in answered if not record.is_disputed]
    has_one_each = all(len(record.positives) == 1 for record in undisputed)
    has_several = len({name for record in records for name in record.cats}) > 1
    return has_several and has_one_each and len(answered) - len(undisputed) <= _RARE_DISPUTES * len(answered)


def _make_exclusive(
    cats: dict[str, float], group: Sequence[str], record: Record, problems: Problems
) -> dict[str, float]:
    """spaCy's textcat takes a missing category for a negative one, so it can use only a text with one positive."""
    if not any(name in cats for name in group):
        return cats
    positives = [name for name in group if cats.get(name, 0) > 0.5]
    if len(positives) == 1:
        return cats | {name: 0.0 for name in group if name not in cats}
    problems.add("several_categories" if positives else "no_category", record.place, ", ".join(map(repr, positives)))
    record.is_reported = True
    members = set(group)
    return {name: value for name, value in cats.items() if name not in members}
