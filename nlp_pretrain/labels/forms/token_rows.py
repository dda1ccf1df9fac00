"""A table with a row for each token, as on Kaggle."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ..context import Context
from ..records import Record
from ..splits import split_named
from ..tags import are_entity_tags
from .columns import split_column
from .rows import Row, Table
from .tag_lists import Sentence, is_tag_column, sentence_records

NAME = "a row for each token"
_WORD_COLUMNS = ("word", "words", "token", "tokens", "form")
_SENTENCE_COLUMN = re.compile(r"sent|(?<![a-z])(doc|document|text_id|id)(?![a-z])", re.IGNORECASE)
_SENTENCE_ENDS = (".", "!", "?", "。")


def matches(table: Table, context: Context) -> bool:
    """Single words with categories are no tokens, unless they are in sentences."""
    if (word := _word_column(table, context)) is None or not (columns := _tag_columns(table, word, context)):
        return False
    words = list(table.values(word))
    n_phrases = sum(" " in str(each).strip() for each in words)
    if not all(isinstance(each, str | int | float) for each in words) or 10 * n_phrases > len(words):
        return False
    tags = [[str(value).strip() for value in table.values(column)] for column in columns]
    has_entities = any("O" in each and are_entity_tags(each) for each in tags)
    return has_entities or (word.lower() in _WORD_COLUMNS and _sentence_column(table, word) is not None)


def read(table: Table, context: Context) -> Iterator[Record]:
    word = _word_column(table, context) or ""
    columns = _tag_columns(table, word, context)
    split = split_column(table) or ""
    sentences = [
        Sentence(
            [row.place for row in rows],
            [_cell(row, word) for row in rows],
            {column: [_cell(row, column) for row in rows] for column in columns},
            split_named(_cell(rows[0], split)),
        )
        for rows in _sentences(table, word)
    ]
    return sentence_records(sentences, table, context)


def _cell(row: Row, column: str) -> str:
    value = row.fields.get(column)
    return "" if value is None else str(value).strip()


def _word_column(table: Table, context: Context) -> str | None:
    named = None if context.run.text_field == "text" else context.run.text_field
    return table.column(named, *_WORD_COLUMNS, "text")


def _tag_columns(table: Table, word: str, context: Context) -> list[str]:
    return [column for column in table.columns if column != word and is_tag_column(column, context)]


def _sentence_column(table: Table, word: str) -> str | None:
    """One that stays the same, or is empty, for several rows on end."""
    candidates = [column for column in table.columns if column != word and _SENTENCE_COLUMN.search(column)]
    for column in sorted(candidates, key=lambda name: "sent" not in name.lower()):
        values = list(table.values(column))
        if values and 2 * sum(a != b for a, b in pairwise(values)) < len(table.rows) - 1:
            return column
    return None


def _sentences(table: Table, word: str) -> Iterator[list[Row]]:
    """By a column of sentences, or else by empty rows, or else by full stops."""
    column = _sentence_column(table, word)
    has_gaps = table.rows[-1].place.number - table.rows[0].place.number >= len(table.rows)
    rows: list[Row] = []
    current = ""
    for row in table.rows:
        if column is not None:
            is_new = _cell(row, column) not in ("", current)
            current = _cell(row, column) or current
        elif has_gaps:
            is_new = bool(rows) and row.place.number > rows[-1].place.number + 1
        else:
            is_new = bool(rows) and _cell(rows[-1], word) in _SENTENCE_ENDS
        if is_new and rows:
            yield rows
            rows = []
        rows.append(row)
    yield rows
