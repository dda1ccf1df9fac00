"""Counting what is wrong in label files: one warning of each kind, or an error where much is lost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import InputError, some_names
from ..events import Emit, RunWarning
from .records import Place, Record


class _Kind(NamedTuple):
    noun: str
    problem: str
    outcome: str
    # What is lost by it: "records" or "spans".
    loses: str = ""
    remedy: str = "Mend the file"


_MULTILABEL = "Give --pipeline textcat_multilabel"
_ERRORS = {
    "empty_file": _Kind("file", "with no records", "skipped"),
    "invalid_json": _Kind("line", "of invalid JSON", "skipped", "records"),
    "encoding": _Kind("line", "with bytes that can't be decoded (see --run.encoding)", "skipped", "records"),
    "malformed_row": _Kind("row", "with columns out of place", "skipped", "records"),
    "no_text": _Kind("record", "with no text (see --run.text_field)", "skipped", "records"),
    "empty_text": _Kind("record", "with an empty text", "skipped"),
    "unlabelled": _Kind("text", "with no label", "skipped"),
    "bad_record": _Kind("record", "with labels that can't be read", "skipped", "records"),
    "bad_sentence": _Kind("sentence", "of invalid CoNLL-U", "skipped", "records"),
    "bad_tag": _Kind("token", "with no valid entity tag", "left unannotated", "spans"),
    "bad_span": _Kind("span", "that can't be read", "left out", "spans"),
    "misaligned": _Kind(
        "span", "misaligned with the tokens", "left unannotated", "spans", "Check --lang, and the spans' offsets"
    ),
    "discontinuous": _Kind("span", "with gaps, which no component can learn", "left unannotated", "spans"),
    "overlap": _Kind(
        "span", "overlapping another, which an ner can't learn", "left out", "spans", "Give --pipeline spancat"
    ),
    "several_categories": _Kind(
        "text", "with several categories, which a textcat can't learn", "categories left out", "records", _MULTILABEL
    ),
    "no_category": _Kind(
        "text", "with no positive category, which a textcat can't learn", "categories left out", "records", _MULTILABEL
    ),
    "contradiction": _Kind("label", "both accepted and rejected for the same text", "left unannotated"),
    "case": _Kind("label", "differing from another only by letter case or a full stop", "read as the commoner one"),
}
# Nothing is lost by mistake here, so `run.strict` allows them.
_REMARKS = {
    "ignored": _Kind("answer", "skipped or discarded in the annotation tool", "left out"),
    "rejected": _Kind("answer", 'marked "reject" on spans or choices', "left out"),
    "suggested": _Kind("text", "with a model's suggestion and no answer", "skipped"),
    "superseded": _Kind("answer", "that its annotator changed later", "left out"),
    "tie": _Kind("label", "on which the annotators are evenly split", "left unannotated"),
    "unread": _Kind("kind", "of annotation that no component learns, or that was not asked for", "not read"),
    "joined": _Kind("label", "like several joined, of which not all occur alone", "kept as one (see --labels)"),
    "unlisted": _Kind("label", "that --labels doesn't name", "kept"),
    "unseen": _Kind("label", "that only the development texts have", "kept, and it can't be predicted"),
    "probability": _Kind("text", "with probabilities for categories", "the likely ones are taken"),
    "seen_once": _Kind("label", "seen only once, which is too little to learn from", "kept"),
}
_KINDS = _ERRORS | _REMARKS
# Losing more than this share of a file's annotations, and more than a few, is misreading it.
_MAX_LOST_SHARE = 0.25
_FEW = 2


class Problems:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        # By kind and file.
        self._counts: Counter[tuple[str, str]] = Counter()
        self._first: dict[tuple[str, str], str] = {}
        self._seen: set[tuple[str, str]] = set()
        self.total = 0

    def add(self, kind: str, place: Place, detail: str = "") -> None:
        where = f"{place}: {detail}" if detail else str(place)
        if self._strict and kind in _ERRORS:
            noun, problem, *_ = _ERRORS[kind]
            raise InputError(f"A {noun} {problem}. It is {where}.\nFix it, or turn run.strict off.")
        self.total += 1
        self._counts[kind, place.file] += 1
        self._first.setdefault((kind, place.file), where)

    def add_once(self, kind: str, place: Place, detail: str) -> None:
        if (kind, detail) not in self._seen:
            self._seen.add((kind, detail))
            self.add(kind, place, detail)

    def messages(self) -> Iterator[str]:
        for kind, (count, where) in self._by_kind(list(self._counts)).items():
            yield f"{_counted(kind, count)}: {_KINDS[kind].outcome}. {where}"

    def report(self, emit: Emit) -> None:
        for message in self.messages():
            emit(RunWarning(message))

    def check_loss(self, kept: Sequence[Record]) -> None:
        """Refuse a file that lost much of its records or spans, and likewise all files together."""
        n_kept: Counter[tuple[str, str | None]] = Counter()
        for record in kept:
            n_spans = max([len(record.doc.ents), *map(len, record.doc.spans.values())])
            for file in (record.place.file, None):
                n_kept.update({("records", file): 1, ("spans", file): n_spans})
        groups: dict[tuple[str, str | None], list[tuple[str, str]]] = {}
        for key in self._counts:
            for file in (key[1], None):
                groups.setdefault((_KINDS[key[0]].loses, file), []).append(key)
        for (unit, file), keys in sorted(groups.items(), key=lambda group: group[0][1] is None):
            lost = sum(self._counts[key] for key in keys)
            if unit and lost > max(_FEW, _MAX_LOST_SHARE * (total := lost + n_kept[unit, file])):
                kind, (count, where) = max(self._by_kind(keys).items(), key=lambda item: item[1][0])
                raise InputError(
                    f"Reading {file or 'the labels'} would lose {lost:,} of {total:,} {unit}.\n"
                    f"It has {_counted(kind, count)}. {where}\n{_KINDS[kind].remedy}."
                )

    def _by_kind(self, keys: Sequence[tuple[str, str]]) -> dict[str, tuple[int, str]]:
        """Each kind's count, and the sentences that say where they are."""
        by_file: dict[str, Counter[str]] = {}
        for kind, file in keys:
            by_file.setdefault(kind, Counter())[file] = self._counts[kind, file]
        found = {}
        for kind, counts in by_file.items():
            where = f"{'It' if counts.total() == 1 else 'The first'} is {self._first[kind, next(iter(counts))]}."
            if len(counts) > 1:
                where += f" By file: {some_names([f'{count:,} in {file}' for file, count in counts.most_common()])}."
            found[kind] = counts.total(), where
        return found


def _counted(kind: str, count: int) -> str:
    noun, problem, *_ = _KINDS[kind]
    return f"{count:,} {noun}{'s' * (count != 1)} {problem}"
