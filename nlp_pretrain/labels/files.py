"""From a file, folder, glob or archive to the records of the splits that are wanted."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..data.readers.records import Source
from ..data.readers.sources import find_sources
from ..data.readers.workbooks import find_sheet_header, sheet_cells
from ..errors import InputError, some_names
from ..events import Notice, RunWarning
from .context import Context
from .docs import check_length
from .forms import brat, class_folders, has_form, has_known_suffix, read_file
from .offsets import with_python_offsets
from .records import Place, Record, Split
from .splits import TITLES, divide, split_of

T = TypeVar("T")
_NAME_LIST = re.compile(r"(labels?|class(es)?|categories|tags)([_-]?(list|names))?\.txt", re.IGNORECASE)
# A reader gives its form's name, and the records.
Reader = Callable[[Context], tuple[str, list[Record]]]


class _File(NamedTuple):
    name: str
    split: Split | None
    read: Reader


@dataclass
class Part:
    """The records of one split, or of all the files where there are no splits."""

    records: list[Record] = field(default_factory=list)
    # How many files there are of each form.
    forms: dict[str, int] = field(default_factory=dict)


def read_splits(path: str, wanted: Sequence[Sequence[Split]], scratch: Path, context: Context) -> list[Part]:
    """A part for each of `wanted`, which lists the splits that will do, best first. Only the first is required."""
    sources = find_sources([path], context.emit, lambda: scratch, noun="label file", is_known=has_known_suffix)
    sources = [replace(each, encoding=context.run.encoding, text_field=context.run.text_field) for each in sources]
    files = divide(_files(path, sources, context), lambda file: file.split)

    def names(group: Sequence[_File]) -> str:
        common = os.path.commonpath([file.name for file in group])
        paths = [common] if len(group) > 3 and len(common) > len(path.rstrip("/")) else [file.name for file in group]
        return some_names([os.path.relpath(each, path) if each.startswith(path) else each for each in paths], 3)

    parts = [_read(group, context) for group in _choose(path, files, wanted, names, context)]
    if len(rows := divide(parts[0].records, lambda record: record.split)) == 1 or len(files) > 1:
        return parts
    chosen = _choose(path, rows, wanted, lambda group: f"{len(group):,} rows", context)
    return [Part(records, parts[0].forms) for records in chosen]


def _choose(
    path: str,
    groups: Mapping[Split | None, list[T]],
    wanted: Sequence[Sequence[Split]],
    describe: Callable[[Sequence[T]], str],
    context: Context,
) -> list[list[T]]:
    if len(groups) == 1:
        return [groups[None], *([] for _ in wanted[1:])]
    chosen = [next((split for split in splits if split in groups), None) for splits in wanted]
    said = {
        split: f"the {TITLES[split]} split ({describe(group)})" if split else describe(group)
        for split, group in groups.items()
    }
    if chosen[0] is None:
        raise InputError(f"{path} has no training split, only {' and '.join(said.values())}.\nName the file to read.")
    message = f"Of {path}, {said[chosen[0]]} is read."
    message += "".join(f" The run chooses by {said[split]}." for split in chosen[1:] if split)
    if others := [text for split, text in said.items() if not split or split not in chosen]:
        message += f" Left out: {' and '.join(others)}."
    context.emit(Notice(message))
    return [groups[split] if split else [] for split in chosen]


def _files(path: str, sources: Sequence[Source], context: Context) -> list[_File]:
    """The name of a document or of its category says nothing of its split."""
    pairs, sources = brat.find_documents(sources)
    files = [_File(each.name, split_of(each.folders), each.read) for each in pairs]
    documents = [] if pairs else class_folders.find_documents(sources, partial(has_form, run=context.run))
    files += [_File(each.name, split_of(each.folders), each.read) for each in documents]
    if documents:
        taken = {each.name for each in documents}
        if others := [os.path.relpath(each.name, path) for each in sources if each.name not in taken]:
            context.emit(RunWarning(f"Not reading {some_names(others)} in {path}: they are in no category's folder."))
        return files
    if 0 < len(extras := [each for each in sources if len(sources) > 1 and _is_extra(each, context)]) < len(sources):
        context.emit(RunWarning(f"Not reading {some_names([each.name for each in extras])}, with no column of texts."))
        sources = [each for each in sources if each not in extras]
    return files + [_File(each.name, split_of(each.parts), partial(read_file, each)) for each in sources]


def _is_extra(source: Source, context: Context) -> bool:
    """A sheet of instructions or of totals, or a list of the labels' names."""
    if source.sheet is None:
        return bool(_NAME_LIST.fullmatch(source.parts[-1])) and not has_form(source, context.run)
    cells = sheet_cells(source)
    names = (source.text_field, "text", "tokens", "word")
    return not source.text_field.isdecimal() and not any(find_sheet_header(cells, name) for name in names)


def _read(files: Sequence[_File], context: Context) -> Part:
    part = Part()
    for file in files:
        n_problems = context.problems.total
        form, records = file.read(context)
        for record in records:
            check_length(record.text, record.place)
        if not records and context.problems.total == n_problems:
            context.problems.add("empty_file", Place(file.name))
        part.records += with_python_offsets(records, context)
        if records:
            part.forms[form] = part.forms.get(form, 0) + 1
    return part
