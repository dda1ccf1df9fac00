"""Label Studio's JSON, JSON-MIN, CSV and TSV exports, and the tasks that it imports."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ...data.readers.json_records import enclosing_object
from ...errors import InputError, some_names
from ..context import Context
from ..records import Place, Record
from .answers import Answer, to_records
from .columns import LABEL_COLUMNS, SPAN_COLUMNS, holds_spans, is_categorical, text_getter
from .model_labels import FIELDS, MODEL_LABELLED, PREDICTION, is_marked
from .rows import Fields, Row, Table, as_list, objects, parsed

NAME = "Label Studio's export"
_ANNOTATION_COLUMNS = ("annotation_id", "annotator")
_OWN_COLUMNS = (
    "id",
    *_ANNOTATION_COLUMNS,
    "created_at",
    "updated_at",
    "lead_time",
    "agreement",
    "was_cancelled",
    MODEL_LABELLED,
)
_STORED_FILE = re.compile(r"(/data/(upload|local-files)/|s3://|gs://|azure-blob://).*")


def matches(table: Table, context: Context) -> bool:
    """Old flat exports have no `annotation_id`, and are known by their spans."""
    if _is_nested(table) or all(map(table.column, _ANNOTATION_COLUMNS)):
        return True
    values = (value for row in table.rows[:200] for key, value in row.fields.items() if key not in SPAN_COLUMNS)
    spans = (span for value in values for span in objects(parsed(value)))
    return "id" in table.columns and any({"start", "text", "labels"} <= span.keys() for span in spans)


def read(table: Table, context: Context) -> Iterator[Record]:
    answers = _nested_answers(table, context) if _is_nested(table) else _flat_answers(table, context)
    if answers and all(_STORED_FILE.fullmatch(str(answer.text)) for answer in answers):
        raise InputError(
            f"{table.source.name} has links to files, such as {answers[0].text[:80]!r}, in place of texts.\n"
            "Put each file's text where its link is."
        )
    return to_records(answers, context)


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
        answer.is_model_labelled = MODEL_LABELLED in annotation
        if spans:
            answer.spans = [each["value"] for each in results if _kind(each) == "spans" and _control(each) in spans]
        if categories:
            chosen = [each for each in results if _kind(each) == "categories" and _control(each) == categories]
            answer.label = [name for each in chosen for name in _categories(each["value"])]
            answer.is_blank = not answer.label
        answers.append(answer)
    return answers


def _annotations(row: Row, context: Context) -> Iterator[Fields]:
    """A task's drafts are no answers, and nor are its predictions, unless `apply` wrote it."""
    fields = row.fields
    annotations = [fields] if "result" in fields else objects(fields.get("annotations") or fields.get("completions"))
    if not annotations and isinstance(data := fields.get("data"), dict) and is_marked(data):
        annotations = [each | {MODEL_LABELLED: True} for each in objects(fields.get("predictions"))]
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
    places = [enclosing_object(task, names[0]), *(enclosing_object(data, name) for name in names)]
    if found := next(filter(None, places), None):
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
    data = _data_columns(table)
    get_text = text_getter(table, context, data[0] if len(data) == 1 else "_data_text")
    texts = [get_text(row.fields) for row in table.rows]
    categories, spans = _flat_questions(table, texts, data, context)
    # The oldest exports have only annotated tasks, and no annotator.
    are_all_annotated = not table.column(*_ANNOTATION_COLUMNS)
    answers = []
    for (place, fields), text in zip(table.rows, texts, strict=True):
        answer = Answer(place, text, annotator=fields.get("annotator"))
        answer.time = fields.get("updated_at") or fields.get("created_at")
        answer.verdict = "ignore" if str(fields.get("was_cancelled")).lower() == "true" else None
        values = (fields.get(name) for name in (*_ANNOTATION_COLUMNS, *spans, categories) if name)
        if are_all_annotated or any(value not in (None, "") for value in values):
            if spans:
                answer.spans = [span for name in spans for span in as_list(parsed(fields.get(name)) or [])]
            if categories:
                answer.label = _categories(parsed(fields.get(categories)))
                answer.is_blank = not answer.label
        answers.append(answer)
    return answers


def _data_columns(table: Table) -> list[str]:
    """JSON-MIN has the task's own data first, then its `id`, and then the answers. A table's columns are sorted."""
    keys = list(max(table.rows, key=lambda row: len(row.fields)).fields)
    is_in_order = table.kind.startswith("JSON") and "id" in keys and keys != sorted(keys)
    data = keys[: keys.index("id")] if is_in_order else []
    # Data that has an `id` of its own may go on after it.
    has_answers = any(each not in _OWN_COLUMNS for each in keys[len(data) :])
    return data if has_answers and not set(data) & set(_OWN_COLUMNS) else []


def _flat_questions(table: Table, texts: list[Any], data: list[str], context: Context) -> tuple[str | None, list[str]]:
    """A column is named for its question. One of choices may look like one of the task's own data."""
    named = context.run.label_field
    others = [
        each
        for each in table.columns
        if each not in _OWN_COLUMNS
        and (each == named or each not in data)
        and next(table.values(each), None) is not None
        and [row.fields.get(each) for row in table.rows] != texts
    ]
    spans = [each for each in others if holds_spans(table, each)]
    others = [each for each in others if each not in spans]
    likely = [each for each in others if each in (named, *LABEL_COLUMNS) or _has_choices(table, each)]
    if data or not spans:
        likely += [each for each in others if each not in likely and is_categorical(table, each, min_repeats=1.5)]
    categories, spans = choose_questions(table, likely or ([] if spans else others), spans, context)
    if spans and not categories and others:
        context.problems.add_once("unread", Place(table.source.name), f"{others[0]!r} (see --run.label_field)")
    return categories, spans


def _has_choices(table: Table, column: str) -> bool:
    values = (each for value in table.values(column) for each in objects(as_list(parsed(value))))
    return any(each.keys() & {"choices", "taxonomy"} for each in values)


def to_import(tasks: Sequence[Fields]) -> list[Fields]:
    """For a project whose Text is named "text", and whose Labels or Choices "label". Beside Labels, "category"."""
    answers = [answer for task in tasks for answer in (task, task.get(PREDICTION, {}))]
    choices_name = "category" if any("spans" in answer for answer in answers) else "label"
    found = []
    for task in tasks:
        mark = {MODEL_LABELLED: True} if MODEL_LABELLED in task else {}
        own = _answers(task, task["text"], choices_name)
        predictions = _answers(task.get(PREDICTION, {}), task["text"], choices_name, has_scores=True)
        lists = {"annotations": [] if mark else own, "predictions": predictions or (own if mark else [])}
        data = {**task.get(FIELDS, {}), "text": task["text"], **mark}
        # A task with neither list would not be known as Label Studio's.
        found.append({"data": data} | ({key: each for key, each in lists.items() if each} or {"annotations": []}))
    return found


def _answers(answer: Fields, text: str, choices_name: str, *, has_scores: bool = False) -> list[Fields]:
    """One, or none if the text is not annotated."""
    if answer.get("spans") is None and answer.get("label") is None:
        return []
    results = [
        _result("label", "labels", span.get("score"), [span["label"]], start=start, end=end, text=text[start:end])
        for span in answer.get("spans") or ()
        for start, end in [(span["start"], span["end"])]
    ]
    if labels := as_list(answer.get("label") or []):
        score = min(answer["cats"][name] for name in labels) if has_scores and "cats" in answer else None
        results.append(_result(choices_name, "choices", score, labels))
    return [{"result": [{"id": f"r{index}", **result} for index, result in enumerate(results)]}]


def _result(control: str, kind: str, score: float | None, labels: list[str], **region: Any) -> Fields:
    result = {"from_name": control, "to_name": "text", "type": kind, "value": {**region, kind: labels}}
    return result if score is None else result | {"score": score}
