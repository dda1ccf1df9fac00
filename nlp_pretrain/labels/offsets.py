"""Tools count characters in different ways. The way that fits a file's spans is turned into Python's."""

import re
from collections.abc import Callable, Sequence
from itertools import accumulate

from ..events import Notice
from .context import Context
from .docs import UNSPACED
from .records import CharSpan, Place, Record

Offsets = list[tuple[int, int]]
_WORD_PAIR = re.compile(rf"[^\W{UNSPACED}]{{2}}")
# Another way of counting is taken if, of the spans that it moves, it fits this share, and Python's at most half.
_MIN_FIT = 0.8
# A span that doesn't quote its text may fall on a word's boundaries by chance.
_MIN_UNQUOTED = 2
_UTF16 = "UTF-16 units, as JavaScript does"


def _by_width(width: Callable[[str], int]) -> Callable[[str, Offsets], Offsets]:
    def convert(text: str, offsets: Offsets) -> Offsets:
        index = {unit: position for position, unit in enumerate(accumulate(map(width, text), initial=0))}
        return [(index.get(start, -1), index.get(end, -1)) for start, end in offsets]

    return convert


def _without_returns(text: str, offsets: Offsets) -> Offsets:
    kept = [position for position, character in enumerate(text) if character != "\r"]
    return [(kept[a], kept[b - 1] + 1) if 0 <= a < b <= len(kept) else (-1, -1) for a, b in offsets]


# Each with the characters in a text that make it differ from Python's.
_SYSTEMS: dict[str, tuple[re.Pattern[str], Callable[[str, Offsets], Offsets]]] = {
    _UTF16: (re.compile("[\U00010000-\U0010ffff]"), _by_width(lambda c: 1 + (c > "\uffff"))),
    "UTF-8 bytes": (re.compile("[^\0-\x7f]"), _by_width(lambda character: len(character.encode(errors="replace")))),
    "a line's end as two characters": (re.compile("\n"), _by_width(lambda character: 1 + (character == "\n"))),
    "a line's end as one character": (re.compile("\r"), _without_returns),
    "a span's last character as its end": (re.compile(""), lambda _, offsets: [(a, b + 1) for a, b in offsets]),
}


def with_python_offsets(records: Sequence[Record], context: Context) -> list[Record]:
    """The records of one file, but for those with a span that is beyond its text, or doesn't give what it quotes."""
    spanned = [record for record in records if record.spans]
    system = _choose(spanned)
    if system:
        context.emit(Notice(f"The offsets in {spanned[0].place.file} count {system}."))
    kept = []
    for record in records:
        if record.spans:
            # A file may mix them, as when a script's spans were corrected in a browser.
            is_quoted = all(span.quote for span in record.spans)
            options = (_spans(record, each) for each in (system, *((None, *_SYSTEMS) if is_quoted else ())))
            spans = next((each for each in options if not any(_flaw(record.text, span) for span in each)), None)
            if spans is None:
                flaws = (_flaw(record.text, span) for span in _spans(record, system))
                context.problems.add("bad_record", record.place, next(filter(None, flaws)))
                continue
            record.spans = [span._replace(quote=None) for span in spans]
        kept.append(record)
    return kept


def best_fit(record: Record) -> list[tuple[CharSpan, str | None]]:
    """For one long text whose spans all quote it: each span in the way that fits most, with what is wrong with it."""
    options = ([(span, _flaw(record.text, span)) for span in _spans(record, each)] for each in (None, *_SYSTEMS))
    best = next(options)
    if any(flaw for _, flaw in best):
        best = min([best, *options], key=lambda spans: sum(bool(flaw) for _, flaw in spans))
    return best


def from_utf16(text: str, spans: Sequence[CharSpan]) -> list[CharSpan]:
    return _spans(Record(Place(""), text, spans=list(spans)), _UTF16)


def to_utf16(text: str, offset: int) -> int:
    return len(text[:offset].encode("utf-16-le", "surrogatepass")) // 2


def _choose(records: Sequence[Record]) -> str | None:
    misfits = [record for record in records if not all(_fits(record, span) for span in record.spans or ())]
    gains = {}
    for system, (marks, _) in _SYSTEMS.items():
        if not any(marks.search(record.text) for record in misfits):
            continue
        moved = [
            (_fits(record, old), _fits(record, new), old.quote is not None)
            for record in records
            for old, new in zip(record.spans or (), _spans(record, system), strict=True)
            if old != new
        ]
        n_old, n_new, n_quoted = (sum(each[column] for each in moved) for column in range(3))
        is_enough = n_quoted or len(moved) >= _MIN_UNQUOTED + (not marks.pattern)
        if is_enough and n_new >= _MIN_FIT * len(moved) and 2 * n_old <= len(moved):
            gains[system] = n_new - n_old
    return max(gains, key=gains.__getitem__, default=None)


def _spans(record: Record, system: str | None) -> list[CharSpan]:
    spans = record.spans or []
    if system is None or not _SYSTEMS[system][0].search(record.text):
        return spans
    offsets = _SYSTEMS[system][1](record.text, [span[:2] for span in spans])
    return [span._replace(start=start, end=end) for span, (start, end) in zip(spans, offsets, strict=True)]


def _fits(record: Record, span: CharSpan) -> bool:
    text = record.text
    if _flaw(text, span):
        return False
    if span.quote is not None:
        return True
    if record.tokens is not None:
        return record.tokens.char_span(span.start, span.end) is not None
    cuts_word = any(edge and _WORD_PAIR.match(text, edge - 1) for edge in span[:2])
    return not (cuts_word or text[span.start].isspace() or text[span.end - 1].isspace())


def _flaw(text: str, span: CharSpan) -> str | None:
    if not 0 <= span.start < span.end <= len(text):
        return f"the span from {span.start} to {span.end} is not within its {len(text)} characters"
    if span.quote is not None and _squeezed(span.quote) != _squeezed(covered := text[span.start : span.end]):
        return f"the offsets of the span {span.quote[:40]!r} give {covered[:40]!r}"
    return None


def _squeezed(text: str) -> str:
    """Label Studio quotes a line's end as a backslash and n, and brat as a space."""
    return "".join(text.replace("\\n", "").replace("\\r", "").split())
