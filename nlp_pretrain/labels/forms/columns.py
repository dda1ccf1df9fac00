"""A text with its labels in each row or object. The tools' forms build on this one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...data.readers.json_records import enclosing_object
from ...errors import InputError
from ..context import Context
from ..names import label_name
from ..records import Record
from ..splits import split_named
from .answers import Answer, are_spans, to_records
from .model_labels import settled_table
from .rows import Fields, Table, as_list, objects, parsed

NAME = "texts with their labels"
LABEL_COLUMNS = ("label", "labels")
SPAN_COLUMNS = ("spans", "entities", "ents")
# The key and the value by which a record says how its offsets count.
OFFSETS, UTF16 = "offsets", "utf-16"
_NAME_SUFFIXES = ("_text", "_name", "_names", "_str", " name", "-name", "name")
_ANNOTATOR_COLUMNS = ("_annotator_id", "_session_id", "annotator", "annotator_id")
_TIME_COLUMNS = ("updated_at", "created_at", "timestamp")


def read(table: Table, context: Context) -> Iterator[Record]:
    return to_records(answers(table, context), context)


def answers(
    table: Table, context: Context, *, label: str | None = None, text: str | None = None, needs_labels: bool = True
) -> list[Answer]:
    """An answer for each row. `label` and `text` are a tool's own names for those columns."""
    get_text = text_getter(table, context, text)
    named = table.label_column(context)
    table, are_models = settled_table(table, named)
    candidates = [named] if named is not None else [*filter(None, map(table.column, (*LABEL_COLUMNS, label)))]
    span_column = next((each for each in candidates if holds_spans(table, each)), table.column(*SPAN_COLUMNS))
    label_column = _label_column(table, [each for each in dict.fromkeys(candidates) if each != span_column])
    if label_column and span_column and _holds_other_values(table, span_column):
        if named is None:
            raise InputError(
                f"{table.source.name} has no spans with a start, an end and a label under {span_column!r}.\n"
                f"To learn the categories alone, give --run.label_field {label_column}."
            )
        span_column = None
    cats, tokens, unannotated = map(table.column, ("cats", "tokens", "unannotated"))
    cats = cats if named is None else None
    has_token_objects = any(objects(parsed(value)) for value in table.values(tokens))
    if needs_labels and {label_column, span_column, cats} == {None} and not has_token_objects:
        raise no_label_error(table, context)
    get_label = _label_getter(table, label_column)
    annotator = table.column(*_ANNOTATOR_COLUMNS)
    time = table.column("_timestamp", *(_TIME_COLUMNS if annotator else ()))
    split = split_column(table)
    found = []
    for (place, fields), is_model_labelled in zip(table.rows, are_models, strict=True):
        spans = _value(fields, span_column)
        answer = Answer(place, get_text(fields), parsed(_value(fields, tokens)), spans, label=get_label(fields))
        answer.cats, answer.unannotated = _value(fields, cats), _value(fields, unannotated)
        answer.annotator, answer.time = _value(fields, annotator), _value(fields, time)
        answer.split = split_named(str(_value(fields, split)))
        answer.is_utf16 = fields.get(OFFSETS) == UTF16
        answer.is_model_labelled = is_model_labelled
        found.append(answer)
    return found


def no_label_error(table: Table, context: Context) -> InputError:
    return InputError(
        f"{table.source.name} has no key or column named {context.run.label_field or 'label'!r}. "
        f"It has {table.describe_columns()}.\nName the one that holds the labels with --run.label_field."
    )


def text_getter(table: Table, context: Context, other: str | None = None) -> Callable[[Fields], Any]:
    """`run.text_field` may be meant for the raw text alone, and may be a path such as data.text."""
    for name in filter(None, (context.run.text_field, "text", other)):
        if any(enclosing_object(row.fields, name) for row in table.rows):
            return lambda fields: _as_text(found[0][found[1]]) if (found := enclosing_object(fields, name)) else None
    if table.column("tokens"):
        return lambda fields: None
    raise InputError(
        f"{table.source.name} has no key or column named {context.run.text_field!r}. "
        f"It has {table.describe_columns()}.\n"
        "Name the one that holds the text with --run.text_field, and that of the labels with --run.label_field. "
        "For a table with no header, give their numbers."
    )


def _as_text(value: Any) -> Any:
    """A data frame writes a text that is all digits as a number."""
    return str(value) if type(value) is int else value


def holds_spans(table: Table, column: str) -> bool:
    return any(are_spans(parsed(value)) for value in table.values(column))


def _holds_other_values(table: Table, column: str) -> bool:
    """As a tweet's `entities` does."""
    return any(map(parsed, table.values(column))) and not holds_spans(table, column)


def is_categorical(table: Table, column: str, *, min_repeats: float = 3) -> bool:
    """Whether it has a few short values, which occur `min_repeats` times on average."""
    values = [str(value) for value in table.values(column)]
    return 1 < len(set(values)) <= len(values) / min_repeats and all(len(value) <= 40 for value in values)


def split_column(table: Table) -> str | None:
    column = table.column("split", "set", "subset", "partition")
    is_named = [bool(split_named(str(value))) for value in table.values(column)]
    return column if 3 * sum(is_named) > len(is_named) else None


def _value(fields: Fields, column: str | None) -> Any:
    value = None if column is None else fields.get(column)
    return None if value == "" else value


def _label_column(table: Table, candidates: Sequence[str]) -> str | None:
    filled = [each for each in candidates if next(table.values(each), None) is not None] or candidates
    if len(filled) > 1 and list(table.values(filled[0])) != list(table.values(filled[1])):
        raise InputError(
            f"{table.source.name} has categories under both {filled[0]!r} and {filled[1]!r}.\n"
            "Name the one to learn with --run.label_field."
        )
    return filled[0] if filled else None


def _label_getter(table: Table, column: str | None) -> Callable[[Fields], Any]:
    """Numbers take their names from the schema, or from a column of names. A list of zeros and ones is indicators."""
    values = [parsed(value) for value in table.values(column)]
    if column is None or not all(map(_is_numbers, values)):
        is_bracketed = bool(values) and all(
            isinstance(each, str) and each[0] + each[-1] == "[]" for each in values if each
        )
        if is_bracketed and any("," in each for each in values):
            return lambda fields: _unbracketed(parsed(_value(fields, column)))
        return lambda fields: parsed(_value(fields, column))
    names = table.class_names.get(column, [])
    if not names and (twin := table.column(*(column + suffix for suffix in _NAME_SUFFIXES))):
        return lambda fields: parsed(_value(fields, twin))
    widths = {len(each) if isinstance(each, list) else 0 for each in values}
    are_indicators = len(widths) == 1 and min(widths) > 1 and all(set(each) <= {0, 1} for each in values)

    def name(number: Any) -> Any:
        if not names or not (digits := label_name(number)):
            return number
        return None if digits.startswith("-") else names[int(digits)] if int(digits) < len(names) else number

    def get(fields: Fields) -> Any:
        if not isinstance(value := parsed(_value(fields, column)), list):
            return name(value)
        if are_indicators:
            return {label_name(name(index)): each for index, each in enumerate(value)}
        return list(map(name, value))

    return get


def _unbracketed(value: Any) -> Any:
    """A list with no quotation marks: [a, b]."""
    return value[1:-1].split(",") if isinstance(value, str) else value


def _is_numbers(value: Any) -> bool:
    numbers = as_list(value)
    if any(isinstance(each, dict | list) or len(str(each)) > 12 for each in numbers):
        return False
    return all(label_name(each).removeprefix("-").isdecimal() or not label_name(each) for each in numbers)
