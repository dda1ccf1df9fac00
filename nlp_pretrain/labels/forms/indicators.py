"""A column for each category, with 1 or 0 in it."""

import unicodedata
from collections.abc import Iterator
from typing import Any

from ...errors import InputError, some_names
from ..context import Context
from ..records import Record
from ..splits import split_named
from .answers import Answer, to_records
from .columns import LABEL_COLUMNS, SPAN_COLUMNS, is_categorical, split_column, text_getter
from .rows import Table

NAME = "a column for each category"
_VALUES = {
    **dict.fromkeys(["1", "1.0", "true", "yes", "y", "x", "✓", "✔"], 1.0),
    **dict.fromkeys(["0", "0.0", "false", "no", "n"], 0.0),
    **dict.fromkeys(["", "none", "nan", "n/a", "#n/a", "na", "null", "-1", "-1.0", "?", "-"], None),
}
_NOT_CATEGORIES = ("", "id", "index", "unnamed: 0", "model_labelled")
# A column with this share of yes and no is a category's, with slips in it.
_MOSTLY = 0.8


def matches(table: Table, context: Context) -> bool:
    if table.column(context.run.label_field, *LABEL_COLUMNS, *SPAN_COLUMNS, "cats"):
        return False
    return bool(_listed(table, context)) or len(_indicators(table)) > 1


def read(table: Table, context: Context) -> Iterator[Record]:
    get_text = text_getter(table, context)
    split = split_column(table)
    if not (names := _listed(table, context)):
        names = _indicators(table)
        taken = (*names, split, table.column(context.run.text_field, "text"), table.column("id"))
        rest = [each for each in table.columns if each not in taken]
        for column in rest:
            _refuse_slips(table, column)
        if others := [each for each in rest if is_categorical(table, each)]:
            raise InputError(
                f"{table.source.name} can be read in two ways: {others[0]!r} may hold each text's category, or there "
                f"may be a column for each category ({some_names(list(map(repr, names)))}).\n"
                "Name the one column with --run.label_field, or list the others with --labels."
            )
    table.label_column(context)
    # Where no cell says no, an empty one does.
    has_negatives = any(_score(value) == 0 for name in names for value in table.values(name))
    answers = []
    for place, fields in table.rows:
        cats = {name: _score(fields.get(name)) for name in names}
        cats = cats if has_negatives else {name: score or 0.0 for name, score in cats.items()}
        answers.append(Answer(place, get_text(fields), cats=cats, split=split_named(str(fields.get(split or "")))))
    return to_records(answers, context)


def _listed(table: Table, context: Context) -> list[str]:
    found = [table.column(name) for name in context.run.labels or ()]
    return [each for each in found if each is not None] if None not in found else []


def _indicators(table: Table) -> list[str]:
    def is_indicator(column: str) -> bool:
        return next(table.values(column), None) is not None and all(_key(v) in _VALUES for v in table.values(column))

    return [column for column in table.columns if column.lower() not in _NOT_CATEGORIES and is_indicator(column)]


def _refuse_slips(table: Table, column: str) -> None:
    """Or one mistyped cell would lose the whole category."""
    slips = [row for row in table.rows if _key(row.fields.get(column)) not in _VALUES]
    n_answers = sum(_VALUES.get(_key(value)) is not None for value in table.values(column))
    if slips and n_answers >= _MOSTLY * (n_answers + len(slips)) and column.lower() not in _NOT_CATEGORIES:
        place, fields = slips[0]
        raise InputError(
            f"{place}: {str(fields[column])[:40]!r} under {column!r} is neither yes nor no.\n"
            "Mend it. If that column is no category, list those that are with --labels."
        )


def _key(value: Any) -> str:
    return unicodedata.normalize("NFKC", str(value)[:20]).strip().lower()


def _score(value: Any) -> Any:
    return _VALUES.get(_key(value), value)
