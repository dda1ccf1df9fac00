"""From the categories that each record names to `doc.cats`."""

import re
from collections.abc import Sequence

from ..annotation import Layer
from .problems import Problems
from .records import Labelled

# If no more than this share of the texts were given different categories by different rows, they are taken for slips.
_RARE_DISPUTES = 0.1
_PLACEHOLDER = re.compile(r"#?n/?a|nan|null|<na>|[-?]|#\S+[!?]", re.IGNORECASE)


def set_categories(records: Sequence[Labelled], layers: Sequence[Layer], problems: Problems) -> None:
    records = [record for record in records if record.cats or record.has_all_cats]
    names = sorted({name for record in records for name in record.cats})
    _report_odd_names(records, names, problems)
    classifiers = [layer for layer in layers if layer.is_classifier]
    if not classifiers:
        classifiers = [Layer("textcat" if _look_exclusive(records, names) else "textcat_multilabel")]
    # Of several classifiers, each has only the categories that it names.
    unnamed = names if len(classifiers) == 1 else ()
    exclusive = [sorted({*layer.categories, *unnamed}) for layer in classifiers if layer.kind == "textcat"]
    for record in records:
        cats = dict.fromkeys(names if record.has_all_cats else (), 0.0) | record.cats
        for group in exclusive:
            cats = _make_exclusive(cats, group, record, problems)
        record.doc.cats = dict(sorted(cats.items())) if record.is_answer else cats


def _look_exclusive(records: Sequence[Labelled], names: Sequence[str]) -> bool:
    undisputed = [record for record in records if not record.is_disputed]
    has_one_each = all(len(record.positives) == 1 for record in undisputed)
    return len(names) > 1 and has_one_each and len(records) - len(undisputed) <= _RARE_DISPUTES * len(records)


def _make_exclusive(
    cats: dict[str, float], group: Sequence[str], record: Labelled, problems: Problems
) -> dict[str, float]:
    """spaCy's textcat takes a missing category for a negative one, so it can use only a text with one positive."""
    if not any(name in cats for name in group):
        return cats
    positives = [name for name in group if cats.get(name, 0) > 0.5]
    if len(positives) == 1:
        return cats | {name: 0.0 for name in group if name not in cats}
    problems.add("several_categories" if positives else "no_category", record.place, ", ".join(map(repr, positives)))
    record.is_reported = True
    return {name: value for name, value in cats.items() if name not in group}


def _report_odd_names(records: Sequence[Labelled], names: Sequence[str], problems: Problems) -> None:
    known = set(names)
    for name in names:
        parts = re.split(r" ?[,;|+] ?", name)
        is_joined = len(parts) > 1 and bool(known.intersection(parts))
        if is_joined or _PLACEHOLDER.fullmatch(name):
            place = next(record.place for record in records if name in record.cats)
            problems.add("joined" if is_joined else "placeholder", place, repr(name))
