"""Reading label files into reference Docs. docs/labels.md has the forms."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from spacy.language import Language
from spacy.tokens import Doc

from ...config.schema import RunSettings
from ...errors import InputError
from ...events import Emit
from ..annotation import Layer
from ..readers import check_encoding
from ..readers.records import Source
from ..readers.sources import find_files, readable_copy
from .categories import set_categories
from .formats import has_known_suffix, read_file
from .inventory import has_labels, report_rare_labels, unify_spellings
from .merging import merge_answers
from .problems import Problems
from .records import Labelled, Place
from .spans import set_spans


def read_labels(
    path: str, nlp: Language, run: RunSettings, emit: Emit, *, layers: Sequence[Layer] | None = None
) -> list[Doc]:
    """The reference Docs in a file, folder or glob, on `nlp.vocab`. What a file doesn't annotate stays missing.

    `layers` say whether spans are entities or a span group, and whether categories are exclusive. Where they are
    silent, the labels decide.
    """
    check_encoding(run.encoding)
    problems = Problems(strict=run.strict)
    records: list[Labelled] = []
    for file in find_files([path], emit, noun="label file", is_known=has_known_suffix):
        with TemporaryDirectory() as scratch:
            source = Source(str(file), readable_copy(file, lambda: Path(scratch)), run.encoding, run.text_field)
            before = len(records), problems.total
            records.extend(read_file(source, nlp, problems))
        if (len(records), problems.total) == before:
            problems.add("empty_file", Place(str(file)))
    unify_spellings(records, problems)
    records = merge_answers(records, problems, emit)
    set_spans(records, layers or (), problems, emit)
    set_categories(records, layers or (), problems)
    records = [record for record in records if _is_usable(record, problems)]
    if not records:
        raise InputError("\n".join([f"{path} holds no labelled example.", *problems.messages()]))
    report_rare_labels(records, layers, problems)
    problems.report(emit)
    return [record.doc for record in records]


def _is_usable(record: Labelled, problems: Problems) -> bool:
    if not record.doc.text.strip():
        problems.add("empty_text", record.place)
        return False
    if not (is_usable := has_labels(record.doc)) and not record.is_reported:
        problems.add("unlabelled", record.place)
    return is_usable
