"""Merging several answers about the same text."""

from collections.abc import Sequence

from ...events import Emit, Notice
from .problems import Problems
from .records import Labelled


def merge_answers(records: Sequence[Labelled], problems: Problems, emit: Emit) -> list[Labelled]:
    """A record for each text, in the place and with the tokens of its first answer."""
    groups: dict[str | int, list[Labelled]] = {}
    for index, record in enumerate(records):
        text = record.doc.text
        groups.setdefault(text if record.is_answer and text.strip() else index, []).append(record)
    if repeats := [group[1] for group in groups.values() if len(group) > 1]:
        counted = "1 text occurs" if len(repeats) == 1 else f"{len(repeats):,} texts occur"
        emit(Notice(f"{counted} more than once, and the labels are merged. The first repeat is {repeats[0].place}."))
    return [_merge(group, problems) if len(group) > 1 else group[0] for group in groups.values()]


def _merge(answers: Sequence[Labelled], problems: Problems) -> Labelled:
    merged = Labelled(answers[0].place, answers[0].doc, is_answer=True)
    if with_spans := [answer for answer in answers if answer.spans is not None]:
        merged.spans = list(dict.fromkeys(span for answer in with_spans for span in answer.spans or ()))
        merged.has_all_spans = any(answer.has_all_spans for answer in with_spans)
    merged.has_all_cats = any(answer.has_all_cats for answer in answers)
    for answer in answers:
        for name, value in answer.cats.items():
            merged.cats[name] = max(value, merged.cats.get(name, 0.0))
    # Only a rejection contradicts. An option that one answer leaves unticked may be ticked by another.
    for answer in answers:
        if len(answer.cats) == 1 and not answer.positives and (name := next(iter(answer.cats))) in merged.positives:
            problems.add("contradiction", answer.place, repr(name))
            del merged.cats[name]
            merged.has_all_cats, merged.is_reported = False, True
    merged.is_disputed = len(merged.positives) > 1 and all(len(answer.positives) <= 1 for answer in answers)
    return merged
