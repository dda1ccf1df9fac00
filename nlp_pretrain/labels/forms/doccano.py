"""doccano's exports, old and new, and what it imports."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from ...events import RunWarning
from ..context import Context
from ..offsets import to_utf16
from ..records import Record
from . import columns
from .answers import are_spans, to_records
from .model_labels import FIELDS, MODEL_LABELLED, PREDICTION
from .rows import Fields, Table, as_list

NAME = "doccano's export"
# doccano keeps a record's other keys as metadata, but for these. In its export, `data` would replace the text.
_RESERVED = {
    *("data", "filename", "upload_name", "example_uuid", "cls", "Comments"),
    *("label", "cats", "categories", "entities", "relations", columns.OFFSETS),
}


def matches(table: Table, context: Context) -> bool:
    if not table.column("id"):
        return False
    has_lists = any(isinstance(value, list) for value in table.values(table.column("label", "annotations")))
    has_data = any(isinstance(value, str) for value in table.values(table.column("data"))) and not table.column("text")
    return (
        has_lists
        or has_data
        or bool(table.column("Comments", "annotation_approver") and table.column("label", "labels", "entities"))
    )


def read(table: Table, context: Context) -> Iterator[Record]:
    # Before version 1.2, a category was an object with its label's number.
    for _, fields in table.rows:
        if isinstance(old := fields.get("annotations"), list) and not are_spans(old):
            fields["annotations"] = [each.get("label") if isinstance(each, dict) else each for each in old]
    if any(table.values(table.column("relations"))):
        context.problems.add_once("unread", table.rows[0].place, "relations")
    answers = columns.answers(table, context, label="annotations", text="data")
    # An archive, which may have been unpacked, has a file for each user, with every text in it.
    is_one_users = bool(table.source.member or table.column("Comments", "data"))
    for answer in answers:
        answer.is_blank = answer.label == [] or (is_one_users and answer.spans == [] and not answer.label)
        answer.annotator = table.source.name if is_one_users and not answer.is_blank else None
    n_last = sum(1 for _ in takewhile(lambda each: not each.label and each.spans == [], reversed(answers)))
    if 2 * n_last > len(answers) > n_last > 20:
        context.emit(
            RunWarning(
                f"The last {n_last:,} texts of {table.source.name} have no span, and are taken to have no entity. "
                "If nobody has annotated them yet, export only the approved documents."
            )
        )
    return to_records(answers, context)


def to_import(tasks: Sequence[Fields]) -> list[Fields]:
    """For a project of text classification, of sequence labelling, or of intent detection, which has both."""
    # It has one answer for a text, which is a model's where no person has given one.
    tasks = [task.get(PREDICTION, {}) | task for task in tasks]
    has_both = any("label" in task for task in tasks) and any("spans" in task for task in tasks)
    found = []
    for task in tasks:
        text = task["text"]
        # Its pages count as JavaScript does, in which an emoji is two characters.
        spans = [
            [to_utf16(text, span["start"]), to_utf16(text, span["end"]), span["label"]]
            for span in task.get("spans") or ()
        ]
        categories = as_list(task.get("label") or [])
        labels = {"cats": categories, "entities": spans} if has_both else {"label": spans or categories}
        others = {f"original_{key}" if key in _RESERVED else key: each for key, each in task.get(FIELDS, {}).items()}
        if "spans" in task and to_utf16(text, len(text)) > len(text):
            others[columns.OFFSETS] = columns.UTF16
        mark = {MODEL_LABELLED: True} if MODEL_LABELLED in task else {}
        found.append({**others, "text": text, **labels, **mark})
    return found


def filled(record: Fields, keys: Sequence[str]) -> Fields:
    """With a value for each key. doccano reads a file as a data frame, and can't store the NaN that a gap becomes."""
    return {key: "" if (value := record.get(key)) is None or value != value else value for key in keys}
