"""JSON objects as Prodigy writes them, and tables' rows: each is an answer about one text."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import get_words_and_spaces

from ...errors import InputError, some_names
from ..readers.arrow import arrow_rows
from ..readers.json_records import enclosing_object, find_key, parse_value, repair_surrogates
from ..readers.records import BadLine, Source, same_name
from ..readers.streams import UNDECODABLE
from ..readers.tables import table_rows
from .problems import Problems
from .records import CharSpan, Labelled, Place

_LABEL_KEYS = ("label", "labels")
_SPAN_KEYS = ("spans", "entities", "ents")
_KEYS = (*_LABEL_KEYS, *_SPAN_KEYS, "cats", "accept", "options", "answer", "tokens", "_view_id")
Fields = dict[str, Any]


class _BadRecordError(Exception):
    """It says what is wrong with the record."""


def read_json_answers(
    elements: Iterable[tuple[int, str]], source: Source, nlp: Language, problems: Problems
) -> Iterator[Labelled]:
    for line, element in elements:
        value = parse_value(element, source, line)
        if isinstance(value, BadLine):
            problems.add(value.reason, Place(source.name, line))
        else:
            yield from _read_answer(value, Place(source.name, line), source.text_field, nlp, problems)


def read_arrow_answers(source: Source, nlp: Language, problems: Problems) -> Iterator[Labelled]:
    return read_row_answers(arrow_rows(source, _KEYS), source, nlp, problems)


def read_row_answers(
    rows: Iterable[Fields | BadLine], source: Source, nlp: Language, problems: Problems
) -> Iterator[Labelled]:
    for number, row in enumerate(rows, start=1):
        if isinstance(row, BadLine):
            problems.add(row.reason, Place(source.name, row.line, "row"))
        else:
            yield from _read_answer(row, Place(source.name, number, "row"), source.text_field, nlp, problems)


def read_table_answers(source: Source, nlp: Language, problems: Problems) -> Iterator[Labelled]:
    for header, line, cells in table_rows(source):
        if not any(same_name(name, key) for name in header.names for key in _LABEL_KEYS):
            raise InputError(
                f"{source.name} has no column named 'label'. It has {some_names(list(map(repr, header.names)), 12)}.\n"
                "Give that name to the one that holds the categories."
            )
        place = Place(source.name, line)
        if cells is None:
            problems.add("malformed_row", place)
        elif UNDECODABLE in "".join(cells):
            problems.add("encoding", place)
        else:
            row = dict(zip(header.names, cells, strict=False))
            kept = {key: row[name] for key in (*_LABEL_KEYS, "answer") if (name := find_key(row, key))}
            # A column of free text may be called "answer" too.
            if kept.get("answer", "").strip().lower() not in ("accept", "reject", "ignore"):
                kept.pop("answer", None)
            # A short row lacks the label's cell.
            fields = kept if kept.keys() & set(_LABEL_KEYS) else {"label": ""}
            yield from _read_answer({**fields, "text": cells[header.text_column]}, place, "text", nlp, problems)


def _read_answer(value: Any, place: Place, text_field: str, nlp: Language, problems: Problems) -> Iterator[Labelled]:
    """The answer, unless it is counted as a problem."""
    if not isinstance(value, dict):
        problems.add("unlabelled" if isinstance(value, str) else "no_text", place)
        return
    fields = {key: value[name] for key in _KEYS if (name := find_key(value, key)) and value[name] is not None}
    # The setting may be meant for the raw text alone.
    found = enclosing_object(value, text_field) or enclosing_object(value, "text")
    text = found[0][found[1]] if found else None
    keys = f"its keys are {some_names([repr(key[:40]) for key in value], 12)}"
    verdict = _verdict(fields)
    if not isinstance(text, str) and not (text is None and fields.get("tokens")):
        problems.add("no_text", place, keys)
    elif verdict == "ignore":
        problems.add("ignored", place)
    else:
        try:
            record = _to_record(text and repair_surrogates(text), fields, verdict, place, nlp)
        except _BadRecordError as error:
            problems.add("bad_record", place, str(error))
            return
        if record.cats or record.has_all_cats or record.spans is not None:
            yield record
        elif verdict == "reject":
            problems.add("rejected", place)
        else:
            problems.add("unlabelled", place, "" if fields.keys() & set(_LABEL_KEYS) else keys)


def _verdict(fields: Fields) -> str:
    return str(fields.get("answer") or "accept").strip().lower()


def _to_record(text: str | None, fields: Fields, verdict: str, place: Place, nlp: Language) -> Labelled:
    if verdict not in ("accept", "reject"):
        raise _BadRecordError(f"the answer {verdict[:40]!r} is not accept, reject or ignore")
    label = next((fields[key] for key in _LABEL_KEYS if key in fields), None)
    spans = next((fields[key] for key in _SPAN_KEYS if key in fields), None)
    # Doccano has its spans under "label".
    if isinstance(label, list) and label and isinstance(label[0], list):
        label, spans = None, label
    # Prodigy leaves the key out where nothing was marked.
    if spans is None and fields.get("_view_id") in ("ner_manual", "spans_manual"):
        spans = []
    # A classifier's question may highlight the pattern that matched.
    if fields.get("_view_id") in ("classification", "choice"):
        spans = None
    # Padding is no part of a text, unless offsets count it.
    if text and spans is None and "tokens" not in fields:
        text = text.strip()
    record = Labelled(place, _make_doc(text, fields.get("tokens"), nlp), is_answer=True)
    _read_categories(record, fields, label, verdict)
    if spans is not None and verdict == "accept":
        if not isinstance(spans, list):
            raise _BadRecordError("its spans are not a list")
        record.spans = [_read_span(span, record.doc, fields.get("tokens")) for span in spans]
        record.has_all_spans = fields.get("_view_id") != "ner"
    return record


def _make_doc(text: str | None, tokens: Any, nlp: Language) -> Doc:
    words = _words(tokens)
    if not words:
        if len(text or "") > nlp.max_length:
            raise _BadRecordError(f"its text is over spaCy's limit of {nlp.max_length:,} characters")
        return nlp.make_doc(text or "")
    if text is None:
        spaces = [bool(token["ws"]) for token in tokens if isinstance(token, dict) and "ws" in token]
        return Doc(nlp.vocab, words=words, spaces=spaces if len(spaces) == len(words) else None)
    try:
        words, spaces = get_words_and_spaces(words, text)
    except ValueError:
        raise _BadRecordError("its tokens don't spell its text") from None
    return Doc(nlp.vocab, words=words, spaces=spaces)


def _words(tokens: Any) -> list[str]:
    """Empty if the tokens don't give their texts."""
    words = (
        [each.get("text") if isinstance(each, dict) else each for each in tokens] if isinstance(tokens, list) else []
    )
    return [repair_surrogates(word) for word in words if word] if all(isinstance(w, str) for w in words) else []


def _read_span(span: Any, doc: Doc, tokens: Any) -> CharSpan:
    if isinstance(span, list) and len(span) == 3:
        span = dict(zip(("start", "end", "label"), span, strict=True))
    if not isinstance(span, dict):
        raise _BadRecordError("a span is not an object with start, end and label")
    text = doc.text
    start, end = (_whole_number(span.get(key, span.get(f"{key}_offset"))) for key in ("start", "end"))
    if start is None or end is None:
        start, end = _token_offsets(span, text, _words(tokens) or [token.text for token in doc])
    if not 0 <= start < end <= len(text):
        raise _BadRecordError(f"the span from {start} to {end} is not within its {len(text)} characters")
    if isinstance(quoted := span.get("text"), str) and quoted.strip() != text[start:end].strip():
        raise _BadRecordError(f"the offsets of the span {quoted[:40]!r} give {text[start:end][:40]!r}")
    if not (label := _name(span.get("label"))):
        raise _BadRecordError(f"the span {text[start:end][:40]!r} has no label")
    # Merged answers have a verdict for each span. A wrong span doesn't say what would be right.
    return CharSpan(start, end, label if _verdict(span) == "accept" else "")


def _token_offsets(span: Fields, text: str, words: list[str]) -> tuple[int, int]:
    """Prodigy's `token_end` is inclusive."""
    first, last = _whole_number(span.get("token_start")), _whole_number(span.get("token_end"))
    if first is None or last is None or not 0 <= first <= last < len(words):
        raise _BadRecordError("a span has no valid start and end")
    ends = list(accumulate(words, lambda end, word: max(end, text.find(word, end)) + len(word), initial=0))[1:]
    return ends[first] - len(words[first]), ends[last]


def _whole_number(value: Any) -> int | None:
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        return int(value)
    return int(value) if type(value) is int or (isinstance(value, float) and value.is_integer()) else None


def _read_categories(record: Labelled, fields: Fields, label: Any, verdict: str) -> None:
    if "accept" in fields or "options" in fields:
        if verdict == "accept":
            options = _names([each.get("id") if isinstance(each, dict) else each for each in _list(fields, "options")])
            record.cats = dict.fromkeys(options, 0.0) | dict.fromkeys(_names(_list(fields, "accept")), 1.0)
            record.has_all_cats = not options
    elif fields.get("cats"):
        if verdict == "accept":
            _read_cats(record, fields["cats"])
    elif isinstance(label, list):
        if verdict == "accept":
            record.cats, record.has_all_cats = dict.fromkeys(_names(label), 1.0), True
    elif name := _name(label):
        record.cats = {name: float(verdict == "accept")}
        # With an answer, it was a yes-or-no question about this one label.
        record.has_all_cats = "answer" not in fields


def _read_cats(record: Labelled, cats: Any) -> None:
    if not isinstance(cats, dict):
        record.cats, record.has_all_cats = dict.fromkeys(_names(cats if isinstance(cats, list) else [cats]), 1.0), True
        return
    for name, value in cats.items():
        if value is None:
            continue
        score = {"true": 1, "false": 0, "1": 1, "0": 0, "1.0": 1, "0.0": 0}.get(str(value).strip().lower())
        if score is None or not _name(name):
            raise _BadRecordError(f"the category {name[:40]!r} is {str(value)[:40]!r}, not 0 or 1")
        record.cats[_name(name)] = float(score)


def _list(fields: Fields, key: str) -> list[Any]:
    value = fields.get(key, [])
    return value if isinstance(value, list) else [value]


def _names(values: list[Any]) -> list[str]:
    return list(filter(None, map(_name, values)))


def _name(value: Any) -> str:
    """A label as text, without padding. It is empty if there is none."""
    if isinstance(value, dict | list):
        raise _BadRecordError("a label is not a string or a number")
    # Data frames write NaN for an empty cell, and then 1.0 for 1.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    name = unicodedata.normalize("NFC", repair_surrogates(" ".join(str(value).split())))
    return name.removesuffix(".0") if re.fullmatch(r"-?[0-9]+\.0", name) else name
