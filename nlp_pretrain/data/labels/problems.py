"""Counting what is wrong in label files, for one warning of each kind."""

from collections import Counter
from collections.abc import Iterator

from ...errors import InputError
from ...events import Emit, RunWarning
from .records import Place

# For each kind: what is counted, what is wrong with it, and what is done about it.
_ERRORS = {
    "empty_file": ("file", "with no records", "skipped"),
    "invalid_json": ("line", "of invalid JSON", "skipped"),
    "encoding": ("line", "with bytes that can't be decoded (see --run.encoding)", "skipped"),
    "malformed_row": ("row", "with columns out of place", "skipped"),
    "no_text": ("record", "with no text (see --run.text_field)", "skipped"),
    "empty_text": ("record", "with an empty text", "skipped"),
    "unlabelled": ("text", "with no label", "skipped"),
    "bad_record": ("record", "with labels that can't be read", "skipped"),
    "bad_sentence": ("sentence", "of invalid CoNLL-U", "skipped"),
    "bad_tag": ("token", "with no valid IOB or BILUO tag", "left unannotated"),
    "misaligned": ("span", "misaligned with the tokens", "left unannotated"),
    "overlap": ("span", "overlapping another, which an ner can't learn (a spancat can)", "left out"),
    "several_categories": ("text", "with several categories, which needs a textcat_multilabel", "categories left out"),
    "no_category": ("text", "with no positive category, which needs a textcat_multilabel", "categories left out"),
    "contradiction": ("label", "both accepted and rejected for the same text", "left unannotated"),
    "case": ("label", "differing from another only by letter case or a full stop", "read as the commoner one"),
}
# Nothing is lost by mistake here, so `run.strict` allows them.
_REMARKS = {
    "ignored": ("answer", 'marked "ignore"', "left out"),
    "rejected": ("answer", 'marked "reject" on spans or choices', "left out"),
    "joined": ("label", "made of several others", "kept as one (for several, give each a row)"),
    "placeholder": ("label", "spelt like a missing value", "kept as a category (if it is none, empty its cells)"),
    "seen_once": ("label", "seen only once, which is too little to learn from", "kept"),
}


class Problems:
    def __init__(self, *, strict: bool) -> None:
        self._strict = strict
        self._counts: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    @property
    def total(self) -> int:
        return self._counts.total()

    def add(self, kind: str, place: Place, detail: str = "") -> None:
        where = f"{place}: {detail}" if detail else str(place)
        if self._strict and kind in _ERRORS:
            noun, problem, _ = _ERRORS[kind]
            raise InputError(f"A {noun} {problem}. It is {where}.\nFix it, or turn run.strict off.")
        self._counts[kind] += 1
        self._first.setdefault(kind, where)

    def messages(self) -> Iterator[str]:
        for kind, count in self._counts.items():
            noun, problem, outcome = (_ERRORS | _REMARKS)[kind]
            counted, which = (f"1 {noun}", "It") if count == 1 else (f"{count:,} {noun}s", "The first")
            yield f"{counted} {problem}: {outcome}. {which} is {self._first[kind]}."

    def report(self, emit: Emit) -> None:
        for message in self.messages():
            emit(RunWarning(message))
