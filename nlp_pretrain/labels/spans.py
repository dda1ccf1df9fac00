"""From character offsets to a Doc's entities or span groups."""

from collections.abc import Sequence

from spacy.tokens import Span
from spacy.util import filter_spans

from ..annotation import DEFAULT_SPANS_KEY, Kind
from ..events import Emit, Notice
from .problems import Problems
from .records import Record

# Overlaps in no more than this share of the texts with spans are taken for slips.
_RARE_OVERLAPS = 0.1


def set_spans(
    train: Sequence[Record], dev: Sequence[Record], kinds: Sequence[Kind], problems: Problems, emit: Emit
) -> None:
    aligned = [(record, *_align(record, problems)) for record in (*train, *dev) if record.spans is not None]
    keys = [kind.spans_key for kind in kinds if kind.factory == "spancat"]
    has_ner = any(kind.factory == "ner" for kind in kinds)
    if not keys and not has_ner:
        deciding = aligned[: sum(record.spans is not None for record in train)] or aligned
        overlapping = [record for record, spans, _ in deciding if len(filter_spans(spans)) < len(spans)]
        has_ner = len(overlapping) <= _RARE_OVERLAPS * sum(bool(spans) for _, spans, _ in deciding)
        if not has_ner:
            keys = [DEFAULT_SPANS_KEY]
            count, first = len(overlapping), overlapping[0].place
            emit(Notice(f"Spans overlap in {count:,} of the texts, so they are for a spancat. The first is {first}."))
    for record, spans, unknown in aligned:
        # A span group can't say that the rest of a text is not annotated.
        for key in keys if record.has_all_spans else ():
            record.doc.spans[key] = spans
        if has_ner:
            _set_entities(record, spans, unknown, problems if not keys else None)


def _align(record: Record, problems: Problems) -> tuple[list[Span], list[Span]]:
    """The spans that fit the tokens, in order, and the stretches of tokens that are not annotated."""
    doc, text = record.doc, record.text
    spans, unknown = {}, []
    for start, end, label, _ in sorted(record.spans or ()):
        covered = text[start:end]
        start += len(covered) - len(covered.lstrip())
        end = start + len(covered.strip())
        span = doc.char_span(start, end, label) if start < end else None
        if span is not None and label:
            spans[span.start, span.end, label] = span
            continue
        if label:
            problems.add("misaligned", record.place, repr(covered[:60]))
            record.is_reported = True
        if start < end and (around := doc.char_span(start, end, alignment_mode="expand")) is not None:
            unknown.append(around)
    return list(spans.values()), unknown


def _set_entities(record: Record, spans: list[Span], unknown: list[Span], problems: Problems | None) -> None:
    """Of spans that overlap, the longest is the entity. With no `problems`, a spancat has the others."""
    doc = record.doc
    entities = filter_spans(spans)
    kept = set(map(id, entities))
    dropped = [span for span in spans if id(span) not in kept]
    if problems:
        for span in dropped:
            problems.add("overlap", record.place, f"{span.text[:60]!r} as {span.label_}")
    missing = {token.i for span in unknown + dropped for token in span}
    missing -= {token.i for entity in entities for token in entity}
    default = "outside" if record.has_all_spans else "missing"
    doc.set_ents(entities, missing=[doc[i : i + 1] for i in sorted(missing)], default=default)
