"""An answer about one text, with its values as tools write them, and the record that it gives."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from spacy.tokens import Doc

from ...data.readers.json_records import repair_surrogates
from ..context import Context
from ..docs import TOKEN_ATTRIBUTES, annotated_doc, check_length
from ..names import label_name
from ..offsets import from_utf16
from ..records import BadRecordError, CharSpan, Place, Record, Split
from .rows import as_list, parsed

_START_KEYS = ("start", "start_offset", "startOffset", "start_char", "begin")
_END_KEYS = ("end", "end_offset", "endOffset", "end_char")
_LABEL_KEYS = ("label", "labels", "type", "tag", "entity_type", "entity_group", "entity", "category")
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass
class Answer:
    """None is a value that the file doesn't give."""

    place: Place
    text: Any
    tokens: Any = None
    spans: Any = None
    has_all_spans: bool = True
    # Whether the file says that their offsets count UTF-16 units. Otherwise it is worked out.
    is_utf16: bool = False
    # Stretches of the text whose entities are unknown.
    unannotated: Any = None
    # A category or a list of them. With a verdict, one alone was a yes-or-no question.
    label: Any = None
    cats: Any = None
    # The categories that were offered.
    options: Any = None
    verdict: str | None = None
    is_blank: bool = False
    is_model_labelled: bool = False
    annotator: Any = None
    time: Any = None
    split: Split | None = None


def are_spans(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    if isinstance(first, dict):
        return any(key in first for key in (*_START_KEYS, "token_start"))
    return isinstance(first, list) and len(first) >= 3 and any(_whole_number(each) is not None for each in first)


def to_records(answers: Iterable[Answer], context: Context) -> Iterator[Record]:
    """Those that give none are counted as problems."""
    for answer in answers:
        if not isinstance(answer.text, str) and not (answer.text is None and answer.tokens):
            context.problems.add("no_text", answer.place)
            continue
        if answer.verdict == "ignore":
            context.problems.add("ignored", answer.place)
            continue
        try:
            record = _to_record(answer, context)
        except BadRecordError as error:
            context.problems.add("bad_record", answer.place, str(error))
            continue
        if record.cats or record.has_all_cats or record.spans is not None or not record.is_answer:
            yield record
        else:
            context.problems.add("rejected" if answer.verdict == "reject" else "unlabelled", answer.place)


def _to_record(answer: Answer, context: Context) -> Record:
    if answer.verdict not in (None, "accept", "reject"):
        raise BadRecordError(f"the answer {str(answer.verdict)[:40]!r} is not accept, reject or ignore")
    text = answer.text and repair_surrogates(answer.text)
    check_length(text or "", answer.place)
    doc: Doc | None = None
    indices: list[int] = []
    tokens = _tokens(answer.tokens)
    is_treebank = any(token.keys() & {*TOKEN_ATTRIBUTES, "is_sent_start"} for token in tokens)
    # Beside categories, they may be a script's stems or lower-case words, which nothing needs.
    if text and answer.spans is None and not is_treebank:
        is_spelt = "".join(text.split()) == "".join("".join(token["text"] for token in tokens).split())
        tokens = tokens if is_spelt else []
    if tokens:
        doc, indices = annotated_doc(context.nlp.vocab, tokens, text)
        text = doc.text if text is None else text
    elif text is None:
        raise BadRecordError("its tokens are not a list of words")
    elif answer.spans is None:
        # Padding is no part of a text, unless offsets count it.
        text = text.strip()
    elif any(isinstance(span, dict) and _first(span, _START_KEYS) is None for span in as_list(parsed(answer.spans))):
        # Its spans count the tokenizer's tokens.
        doc = context.nlp.make_doc(text)
        indices = list(range(len(doc)))
    record = Record(answer.place, text, doc, is_answer=not is_treebank, is_blank=answer.is_blank, split=answer.split)
    record.annotator, record.time = _annotator(answer.annotator), _seconds(answer.time)
    record.is_model_labelled = answer.is_model_labelled
    _read_categories(record, answer)
    if answer.spans is not None and answer.verdict != "reject":
        spans, unannotated = parsed(answer.spans), parsed(answer.unannotated) or []
        if not isinstance(spans, list) or not isinstance(unannotated, list):
            raise BadRecordError("its spans are not a list")
        record.spans = [each for span in spans for each in _read_span(span, doc, indices)]
        record.spans += [CharSpan(*_offsets(span, doc, indices), "") for span in unannotated]
        # Only doccano's triples: a model's spans may have been added to the record since.
        if answer.is_utf16 and all(isinstance(span, list) for span in spans):
            record.spans = from_utf16(text, record.spans)
        record.has_all_spans = answer.has_all_spans
    return record


def _tokens(value: Any) -> list[dict[str, Any]]:
    """Empty if the tokens don't give their texts."""
    tokens = [each if isinstance(each, dict) else {"text": each} for each in value] if isinstance(value, list) else []
    if not all(isinstance(token.get("text"), str) for token in tokens):
        return []
    # Parquet gives every token every key.
    tokens = [{key: each for key, each in token.items() if each is not None} for token in tokens if token["text"]]
    return [token | {"text": repair_surrogates(token["text"])} for token in tokens]


def _read_span(span: Any, doc: Doc | None, indices: list[int]) -> list[CharSpan]:
    """One for each of its labels."""
    if isinstance(span, list) and len(span) >= 3:
        # Argilla has the label first.
        keys = ("start", "end", "label") if _whole_number(span[0]) is not None else ("label", "start", "end")
        span = dict(zip(keys, span, strict=False))
    start, end = _offsets(span, doc, indices)
    label = _first(span, _LABEL_KEYS)
    if not (labels := _names(label)):
        raise BadRecordError(f"the span from {start} to {end} has no label")
    quote = span.get("text") if isinstance(span.get("text"), str) and span["text"] else None
    # Prodigy's merged answers have a verdict for each span. A wrong span doesn't say what would be right.
    is_accepted = str(span.get("answer") or "accept").strip().lower() == "accept"
    return [CharSpan(start, end, each if is_accepted else "", quote and repair_surrogates(quote)) for each in labels]


def _offsets(span: Any, doc: Doc | None, indices: list[int]) -> tuple[int, int]:
    if not isinstance(span, dict):
        raise BadRecordError("a span is not an object with start, end and label")
    start, end = (_whole_number(_first(span, keys)) for keys in (_START_KEYS, _END_KEYS))
    if start is not None and end is not None:
        return start, end
    # Prodigy's `token_end` is inclusive.
    first, last = _whole_number(span.get("token_start")), _whole_number(span.get("token_end"))
    if doc is None or first is None or last is None or not 0 <= first <= last < len(indices):
        raise BadRecordError("a span has no valid start and end")
    return doc[indices[first]].idx, doc[indices[last]].idx + len(doc[indices[last]])


def _first(fields: dict[str, Any], keys: Iterable[str]) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _whole_number(value: Any) -> int | None:
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        return int(value)
    return int(value) if type(value) is int or (isinstance(value, float) and value.is_integer()) else None


def _read_categories(record: Record, answer: Answer) -> None:
    label, cats = answer.label, parsed(answer.cats)
    if isinstance(label, dict):
        label, cats = (label["choices"], cats) if "choices" in label else (None, label)
    if cats and not isinstance(cats, dict):
        label, cats = cats if label is None else label, None
    if isinstance(label, list) or answer.options:
        if answer.verdict != "reject":
            offered = _names([each.get("id") if isinstance(each, dict) else each for each in as_list(answer.options)])
            record.cats = dict.fromkeys([*offered, *_scores(cats)], 0.0) | dict.fromkeys(_names(label), 1.0)
            record.has_all_cats = not offered
            record.is_blank &= not record.cats
    elif name := label_name(label):
        record.is_cell = not cats
        record.cats = dict.fromkeys(_scores(cats), 0.0) | {name: float(answer.verdict != "reject")}
        record.has_all_cats = answer.verdict is None
    elif answer.verdict != "reject":
        record.cats = _scores(cats)


def _scores(cats: dict[str, Any] | None) -> dict[str, float]:
    scores = {}
    for name, value in (cats or {}).items():
        if value is None:
            continue
        score = -1.0
        with suppress(ValueError):
            score = float(_TRUTH.get(text := str(value).strip().lower(), text))
        if not 0 <= score <= 1 or not label_name(name):
            raise BadRecordError(f"the category {name[:40]!r} is {str(value)[:40]!r}, not 0 or 1 or a probability")
        scores[label_name(name)] = score
    return scores


def _names(value: Any) -> list[str]:
    return list(filter(None, map(label_name, as_list(value))))


def _annotator(value: Any) -> str:
    value = _first(value, ("id", "email")) if isinstance(value, dict) else value
    return "" if value is None else str(value).strip().removesuffix(".0")


def _seconds(value: Any) -> float | None:
    with suppress(ValueError, TypeError, OverflowError):
        return float(value)
    with suppress(ValueError):
        time = datetime.fromisoformat(str(value).strip().replace("Z", "+00:00"))
        return time.replace(tzinfo=time.tzinfo or timezone.utc).timestamp()
    return None
