"""Choosing the reader for a label file."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import PurePath

from spacy.language import Language

from ...errors import InputError
from ..readers.arrow import read_arrow
from ..readers.docbin import docbin_docs, read_docbin
from ..readers.formats import detect_format, format_by_name
from ..readers.json_columns import json_column_rows, read_json_columns
from ..readers.json_records import json_lines, read_json_lines
from ..readers.json_stream import json_elements, read_json_stream
from ..readers.lines import CONLLU_ROW
from ..readers.records import Source
from ..readers.streams import read_lines
from ..readers.tables import HEADER_SEARCH_LINES, find_header, read_table
from .answers import read_arrow_answers, read_json_answers, read_row_answers, read_table_answers
from .conllu import read_treebank
from .iob import looks_like_iob, read_iob
from .problems import Problems
from .records import Labelled, Place

_IOB_SUFFIXES = {".iob", ".iob2", ".bio", ".biluo", ".bilou", ".bioes", ".ner"}


def has_known_suffix(name: str) -> bool:
    return bool(format_by_name(name) or _IOB_SUFFIXES.intersection(PurePath(name.lower()).suffixes))


def read_file(source: Source, nlp: Language, problems: Problems) -> Iterator[Labelled]:
    form = detect_format(source)
    if form is read_docbin:
        docs = enumerate(docbin_docs(source, nlp.vocab), start=1)
        return (Labelled(Place(source.name, number, "Doc"), doc, cats=doc.cats) for number, doc in docs)
    if form is read_arrow:
        return read_arrow_answers(source, nlp, problems)
    if form is read_json_columns:
        return read_row_answers(json_column_rows(source), source, nlp, problems)
    if form in (read_json_lines, read_json_stream):
        elements = json_lines(source) if form is read_json_lines else json_elements(source)
        return read_json_answers(elements, source, nlp, problems)
    # The other forms share suffixes: a .conll, .tsv or .txt may be any of them.
    top = list(islice((line.replace("\0", "") for _, line in read_lines(source) if line.strip()), 500))
    rows = [line for line in top if not line.startswith("#")]
    if 2 * sum(bool(CONLLU_ROW.fullmatch(line)) for line in rows) > len(rows):
        return read_treebank(source, nlp.vocab, problems)
    if looks_like_iob(rows):
        return read_iob(source, nlp.vocab, problems)
    # The setting may be meant for the raw text alone.
    for field in (source.text_field, "text"):
        if find_header(top[:HEADER_SEARCH_LINES], field):
            return read_table_answers(replace(source, text_field=field), nlp, problems)
    if top and form is not read_table and not find_header(top[:HEADER_SEARCH_LINES], "label"):
        raise InputError(
            f"{source.name} is in no form of labels that is known.\n"
            "Give a .spacy file, CoNLL-U, IOB columns, JSON lines, or a table with text and label columns."
        )
    return read_table_answers(source, nlp, problems)
