"""The mark on a model's answers, and keeping them apart from a person's in the same record."""

from dataclasses import replace
from typing import Any

from spacy.tokens import Doc

from .rows import Fields, Row, Table, objects, parsed

# A record's key, and a Doc's in `user_data`.
MODEL_LABELLED = "model_labelled"
# The input's own keys, where they are kept apart from the answer.
FIELDS = "fields"
# For an annotation tool: an answer that a person is to check, and which is no annotation until they have.
PREDICTION = "prediction"
_PREFIX = "predicted_"
_ANSWER_KEYS = ("label", "cats", "spans", "tokens")
# An annotation tool adds these once a person has answered.
_TOOL_KEYS = ("annotation_id", "Comments", "_annotator_id")


def is_model_labelled(doc: Doc) -> bool:
    return bool(doc.user_data.get(MODEL_LABELLED))


def is_marked(fields: Fields) -> bool:
    """A spreadsheet may have changed its case."""
    is_answered = fields.get("answer") in ("accept", "reject", "ignore") or not fields.keys().isdisjoint(_TOOL_KEYS)
    return str(fields.get(MODEL_LABELLED)).strip().lower() in ("true", "1", "1.0") and not is_answered


def with_answer(fields: Fields, answer: Fields, *, marks: bool = True) -> Fields:
    """The record with a model's answer. Nothing of it is replaced, but for the answer of an earlier model."""
    record = dict(fields)
    if is_marked(fields):
        for key in answer:
            if _PREFIX + key in record or not _is_persons(fields, key):
                record.pop(_PREFIX + key if _PREFIX + key in record else key, None)
    for key, value in answer.items():
        while key in record:
            key = _PREFIX + key
        record[key] = value
    return record | {MODEL_LABELLED: True} if marks else record


def settled_table(table: Table, label_column: str | None) -> tuple[Table, list[bool]]:
    """With one answer under each key, and for each row whether that is a model's. The user has named the column."""
    if MODEL_LABELLED not in table.columns:
        return table, [False] * len(table.rows)
    settled = [_settled(fields, label_column) if is_marked(fields) else (fields, False) for _, fields in table.rows]
    rows = [Row(row.place, fields) for row, (fields, _) in zip(table.rows, settled, strict=True)]
    return replace(table, rows=rows), [is_models for _, is_models in settled]


def _settled(fields: Fields, label_column: str | None) -> tuple[Fields, bool]:
    """A person's answer stands. The model's others are then left out, so that no text is half a person's work."""
    if has_persons_answer(fields, label_column):
        unfilled = [key for key in ("label", "spans") if not _is_persons(fields, key)]
        return {key: each for key, each in fields.items() if key not in (*unfilled, "cats", "tokens")}, False
    return fields | {key: fields[_PREFIX + key] for key in _ANSWER_KEYS if _is_filled(fields.get(_PREFIX + key))}, True


def has_persons_answer(fields: Fields, label_column: str | None) -> bool:
    """In a marked record."""
    if label_column and label_column.removeprefix(_PREFIX) not in _ANSWER_KEYS and _is_filled(fields.get(label_column)):
        return True
    return any(_is_filled(fields.get(_PREFIX + key)) and _is_persons(fields, key) for key in ("label", "spans"))


def _is_persons(fields: Fields, key: str) -> bool:
    """In a marked record. A model's label comes with its scores, and so does each of its spans."""
    if not _is_filled(fields.get(key)):
        return False
    if _is_filled(fields.get(_PREFIX + key)):
        return True
    if key == "label":
        return fields.keys().isdisjoint({"cats", "score", f"{_PREFIX}cats", f"{_PREFIX}score"})
    if key == "spans":
        spans = parsed(fields[key])
        return bool(spans) and not any("score" in span for span in objects(spans))
    return key == "score" and "label" not in fields


def _is_filled(value: Any) -> bool:
    return value is not None and value != ""
