"""The forms of label files, and telling which one a file has."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import PurePath

from ...config.schema import RunSettings
from ...data.readers.arrow import read_arrow
from ...data.readers.docbin import read_docbin
from ...data.readers.formats import detect_format, format_by_name
from ...data.readers.json_columns import read_json_columns
from ...data.readers.json_records import read_json_lines
from ...data.readers.json_stream import read_json_stream
from ...data.readers.records import Source
from ...data.readers.streams import read_lines
from ...data.readers.tables import read_table
from ...data.readers.workbooks import read_sheet
from ...errors import InputError
from ..context import Context
from ..docs import MAX_CHARACTERS, check_length
from ..records import Record
from ..splits import split_of
from . import (
    argilla,
    columns,
    conllu,
    docbin,
    doccano,
    fasttext,
    indicators,
    iob,
    label_studio,
    prodigy,
    rows,
    spacy_json,
    tag_lists,
    token_rows,
    webanno,
)

Reader = Callable[[Source, Context], tuple[str, Iterable[Record]]]
_SUFFIXES = {".iob", ".iob2", ".bio", ".biluo", ".bilou", ".bioes", ".bmes", ".ner", ".ann", ".conf", ".conllup"}
_SAMPLE_LINES = 500
_SAMPLE_LINE_LENGTH = 100_000
# Those of tables, the most particular first. Each has NAME, `matches(table, context)` and `read(table, context)`.
_TABLE_FORMS = (spacy_json, label_studio, argilla, tag_lists, token_rows, prodigy, doccano, indicators)


def has_known_suffix(name: str) -> bool:
    """CoNLL-2003's files are eng.train, eng.testa and eng.testb."""
    suffixes = PurePath(name.lower()).suffixes
    return bool(format_by_name(name) or _SUFFIXES.intersection(suffixes) or split_of(suffixes[-1:]))


def has_form(source: Source, run: RunSettings) -> bool:
    return _reader(source, run) is not None


def read_file(source: Source, context: Context) -> tuple[str, list[Record]]:
    """The name of its form, and its records."""
    if reader := _reader(source, context.run):
        name, records = reader(source, context)
        return name, list(records)
    if not (top := _first_lines(source)):
        return "", []
    raise InputError(
        f"{source.name} is in no form of labels that is known. It starts with {top[0][:80]!r}.\n"
        "If it is a table, name its columns, or give their numbers, with --run.text_field and --run.label_field. "
        "docs/reference/labels.md has the forms."
    )


def _reader(source: Source, run: RunSettings) -> Reader | None:
    form = detect_format(source)
    if form is read_docbin:
        return docbin.read
    loaders = {
        read_arrow: rows.arrow_table,
        read_sheet: rows.sheet_table,
        read_json_columns: rows.json_column_table,
        read_json_lines: rows.json_lines_table,
        read_json_stream: rows.json_table,
    }
    if form in loaders:
        return _table_reader(loaders[form])
    # The other forms share suffixes: a .conll, .tsv or .txt may be any of them.
    top = _first_lines(source)
    if webanno.matches(top):
        return webanno.read
    if conllu.matches(top):
        return conllu.read
    if iob.matches(top):
        return iob.read
    has_header = rows.has_header(top, run)
    if fasttext.matches(top) and not has_header:
        return fasttext.read
    return _table_reader(rows.text_table) if top and (has_header or form is read_table) else None


def _table_reader(load: Callable[[Source, Context], rows.Table]) -> Reader:
    def read(source: Source, context: Context) -> tuple[str, Iterable[Record]]:
        if not (table := load(source, context)).rows:
            return table.kind, []
        # Telling its form splits the texts.
        column = table.column(context.run.text_field, "text") or ""
        for place, fields in table.rows:
            if isinstance(text := fields.get(column), str) and len(text) > MAX_CHARACTERS:
                check_length(text, place)
        form = next((each for each in _TABLE_FORMS if each.matches(table, context)), columns)
        return f"{form.NAME}, in {table.kind}", form.read(table, context)

    return read


def _first_lines(source: Source) -> list[str]:
    """Those that are not blank."""
    lines = (line[:_SAMPLE_LINE_LENGTH].replace("\0", "") for _, line in read_lines(source) if line.strip())
    return list(islice(lines, _SAMPLE_LINES))
