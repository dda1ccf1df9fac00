"""Label Studio's JSON, JSON-MIN, CSV and TSV exports, and the tasks that it imports."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...data.readers.json_records import enclosing_object
from ...errors import InputError, some_names
from ..context import Context
from ..records import Place, Record
from .answers import Answer, to_records
from .columns import LABEL_COLUMNS, holds_spans, text_getter
from .rows import Fields, Row, Table, objects, parsed

NAME = "Label Studio's export"
_OWN_COLUMNS = (
    "id",
    "annotator",
    "annotation_id",
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
    "was_cancelled",
)


def matches(table: Table, context: Context) -> bool:
    return _is_nested(table) or bool(table.column("annotation_id") and table.column("annotator"))


def read(table: Table, context: Context) -> Iterator[Record]:
    return to_records(_nested_answers(table, context) if _is_nested(table) else _flat_answers(table, context), context)


def _is_nested(table: Table) -> bool:
    """Cloud storage has an annotation in each file, with its task inside it."""
    has_data = any(isinstance(value, dict) for value in table.values(table.column("data", "task")))
    return has_data and bool(table.column("annotations", "completions", "predictions", "result"))


def _nested_answers(table: Table, context: Context) -> list[Answer]:
    annotations = [(row, each) for row in table.rows for each in _annotations(row, context)]
    controls: dict[str, dict[str, None]] = {"spans": {}, "categories": {}, "other": {}}
    for _, annotation in annotations:
        for result in objects(annotation.get("result")):
            controls[_kind(result)][_control(result)] = None
    categories, spans = choose_questions(table, list(controls["categories"]), list(controls["spans"]), context)
    for name in controls["other"].keys() - {categories, *spans}:
        context.problems.add_once("unread", Place(table.source.name), repr(name))
    answers = []
    for row, annotation in annotations:
        results = objects(annotation.get("result"))
        answer = Answer(row.place, _text(row.fields, results, context), annotator=annotation.get("completed_by"))
        answer.time = annotation.get("updated_at") or annotation.get("created_at")
        if spans:
            answer.spans = [each["value"] for each in results if _kind(each) == "spans" and _control(each) in spans]
        if categories:
            chosen = [each for each in results if _kind(each) == "categories" and _control(each) == categories]
            answer.label = [name for each in chosen for name in _categories(each["value"])]
            answer.is_blank = not answer.label
        answers.append(answer)
    return answers


def _annotations(row: Row, context: Context) -> Iterator[Fields]:
    """A task's predictions and drafts are no answers."""
    fields = row.fields
    annotations = [fields] if "result" in fields else objects(fields.get("annotations") or fields.get("completions"))
    if not annotations:
        context.problems.add("suggested" if fields.get("predictions") else "unlabelled", row.place)
    for annotation in annotations:
        if annotation.get("was_cancelled") or annotation.get("skipped"):
            context.problems.add("ignored", row.place)
        else:
            yield annotation


def _control(result: Fields) -> str:
    return str(result.get("from_name") or result.get("type"))


def _kind(result: Fields) -> str:
    """A choice that has offsets is about one span."""
    if not isinstance(value := result.get("value"), dict):
        return "other"
    if "start" in value:
        return "spans" if "labels" in value else "other"
    return "categories" if value.keys() & {"choices", "taxonomy", "rating"} else "other"


def _categories(value: Any) -> list[Any]:
    """A taxonomy's choice is its path."""
    if isinstance(value, list):
        return [name for each in value for name in _categories(each)]
    if not isinstance(value, dict):
        return [] if value in (None, "") else [value]
    paths = [" > ".join(map(str, path)) if isinstance(path, list) else path for path in value.get("taxonomy") or ()]
    return [*paths, *_categories(value.get("choices")), *_categories(value.get("rating"))]


def _text(task: Fields, results: Sequence[Fields], context: Context) -> Any:
    outer = task.get("task") if isinstance(task.get("task"), dict) else task
    data = outer.get("data") if isinstance(outer, dict) else None
    names = [context.run.text_field, "text", *(str(each.get("to_name")) for each in results[:1])]
    if found := enclosing_object(task, names[0]) or next(
        filter(None, (enclosing_object(data, n) for n in names)), None
    ):
        return found[0][found[1]]
    texts = [each for each in data.values() if isinstance(each, str)] if isinstance(data, dict) else []
    return texts[0] if len(texts) == 1 else None


def choose_questions(
    table: Table, categories: list[str], spans: list[str], context: Context
) -> tuple[str | None, list[str]]:
    """The one question whose categories are read, and those whose spans are."""
    if named := context.run.label_field:
        if named in (*categories, *spans):
            context.has_label_field = True
            return (named, spans) if named in categories else (None, [named])
        context.without_label_field[table.source.name] = [*categories, *spans]
    if len(categories) > 1:
        raise InputError(
            f"{table.source.name} may have categories under each of {some_names(list(map(repr, categories)))}.\n"
            "Name the one to learn with --run.label_field."
        )
    return next(iter(categories), None), spans


def _flat_answers(table: Table, context: Context) -> list[Answer]:
    """A column is named for its question. Nothing tells one of choices from one of the task's own data."""
    get_text = text_getter(table, context, "_data_text")
    texts = [get_text(row.fields) for row in table.rows]
    others = [
        each
        for each in table.columns
        if each not in _OWN_COLUMNS and [row.fields.get(each) for row in table.rows] != texts
    ]
    spans = [each for each in others if holds_spans(table, each)]
    others = [each for each in others if each not in spans and next(table.values(each), None) is not None]
    sure = [each for each in others if each in (context.run.label_field, *LABEL_COLUMNS)] or [
        each for each in others if any(_has_choices(parsed(value)) for value in table.values(each))
    ]
    categories, spans = choose_questions(table, sure or ([] if spans else others), spans, context)
    if spans and not categories and others:
        context.problems.add_once("unread", Place(table.source.name), f"{others[0]!r} (see --run.label_field)")
    answers = []
    for (place, fields), text in zip(table.rows, texts, strict=True):
        answer = Answer(place, text, annotator=fields.get("annotator"))
        answer.time = fields.get("updated_at") or fields.get("created_at")
        answer.verdict = "ignore" if str(fields.get("was_cancelled")).lower() == "true" else None
        # Only a row with no annotation says nothing by having no value.
        if any(fields.get(name) not in (None, "") for name in ("annotation_id", "annotator", categories or "", *spans)):
            marked = [parsed(fields.get(name)) or [] for name in spans]
            answer.spans = (
                [s for each in marked for s in (each if isinstance(each, list) else [each])] if spans else None
            )
            answer.label = _categories(parsed(fields.get(categories))) if categories else None
            answer.is_blank = answer.label == []
        answers.append(answer)
    return answers


def _has_choices(value: Any) -> bool:
    return any(each.keys() & {"choices", "taxonomy"} for each in objects(value if isinstance(value, list) else [value]))


def to_import(tasks: Sequence[Fields]) -> list[Fields]:
    """For a project whose Text is named "text", and whose Labels or Choices "label". Beside Labels, "category"."""
    choices_name = "category" if any("spans" in task for task in tasks) else "label"
    found = []
    for task in tasks:
        text = task["text"]
        values = [
            ("label", "labels", {"start": start, "end": end, "text": text[start:end], "labels": [label]})
            for start, end, label in ((span["start"], span["end"], span["label"]) for span in task.get("spans", ()))
        ]
        if label := task.get("label"):
            values.append((choices_name, "choices", {"choices": label if isinstance(label, list) else [label]}))
        results = [
            {"id": f"r{index}", "from_name": name, "to_name": "text", "type": kind, "value": value}
            for index, (name, kind, value) in enumerate(values)
        ]
        found.append(
            {"data": {"text": text}, "annotations": [{"result": results}] if task.keys() & {"spans", "label"} else []}
        )
    return found
