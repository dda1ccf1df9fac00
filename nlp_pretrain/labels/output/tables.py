"""Writing records as CSV, TSV or Parquet. They are read twice: for the columns, and then for the rows."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

from ...data.readers.json_records import repair_surrogates
from ...data.readers.tables import escape_formula
from ...utils.json_text import as_text, to_json
from ..forms.rows import Fields

Batches = Callable[[], Iterable[Sequence[Fields]]]


def as_cells(records: Sequence[Fields]) -> list[Fields]:
    return [{key: escape_formula(_text(value) or "") for key, value in record.items()} for record in records]


def column_names(batches: Batches) -> list[str]:
    return list(dict.fromkeys(key for batch in batches() for record in batch for key in record))


def write_text(file: IO[bytes], batches: Batches, separator: str) -> None:
    """Of `as_cells`. With a byte-order mark, without which Excel takes a file for Windows' own encoding."""
    names = column_names(batches)
    stream = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="")
    writer = csv.writer(stream, delimiter=separator)
    writer.writerow(map(escape_formula, names))
    writer.writerows(map(record.get, names) for batch in batches() for record in batch)
    stream.detach()


def write_parquet(file: IO[bytes], batches: Batches) -> None:
    """A column whose values have no type in common is written as text."""
    import pyarrow
    import pyarrow.parquet

    types: dict[str, Any] = {}
    mixed = set()
    for batch in batches():
        for name in dict.fromkeys(key for record in batch for key in record):
            types.setdefault(name, pyarrow.null())
            try:
                both = types[name], pyarrow.array([record.get(name) for record in batch]).type
                schemas = [pyarrow.schema([("value", each)]) for each in both]
                types[name] = pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
            except (pyarrow.ArrowException, OverflowError, UnicodeError):
                mixed.add(name)
    # Parquet has no object without keys.
    mixed |= {name for name, each in types.items() if "struct<>" in str(each)}
    schema = pyarrow.schema(types | dict.fromkeys(mixed, pyarrow.string()))
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for batch in batches():
            columns = {name: [record.get(name) for record in batch] for name in types}
            writer.write_table(
                pyarrow.table(columns | {name: list(map(_text, columns[name])) for name in mixed}, schema)
            )


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value and repair_surrogates(value)
    return to_json(value).decode() if isinstance(value, dict | list | tuple | int | float) else as_text(value)
