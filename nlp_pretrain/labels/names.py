"""The names of categories and of spans' labels, made the same across all files."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ..data.readers.json_records import repair_surrogates
from ..errors import InputError, some_names
from .problems import Problems
from .records import BadRecordError, Place, Record
from .tags import are_entity_tags

_MAX_CHARACTERS = 200
# As pandas, R, SQL and spreadsheets write it. "None" is often a category.
_MISSING_VALUE = re.compile(r"#?n/a|nan|null|<na>|\\N|-+|\?+|#[A-Z/0]+[!?]|#NA|(?-i:NA)", re.IGNORECASE)
_SEPARATORS = "#;,|+"
_INTEGER = re.compile(r"-?[0-9]{1,9}")
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(e-?[0-9]+)?")
# With fewer texts, every label may be new by chance.
_MIN_TEXTS = 30


def label_name(value: Any) -> str:
    """A label as text, without padding. It is empty if there is none."""
    if isinstance(value, dict | list):
        raise BadRecordError("a label is not a string or a number")
    # Data frames write NaN for an empty cell, and then 1.0 for 1.
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if len(name := str(value)) > 50 * _MAX_CHARACTERS:
        raise BadRecordError(f"a label has {len(name):,} characters")
    name = unicodedata.normalize("NFC", repair_surrogates(" ".join(name.split())))
    return name.removesuffix(".0") if re.fullmatch(r"-?[0-9]+\.0", name) else name


def is_plain_name(name: str) -> bool:
    """Whether a cell with this name in it is sure to be read as that one name."""
    return not (_MISSING_VALUE.fullmatch(name) or name.startswith(("[", "{")) or set(name) & set(_SEPARATORS))


def resolve_names(
    train: Sequence[Record], dev: Sequence[Record], listed: Sequence[str], known: Collection[str], problems: Problems
) -> None:
    """`listed` is `run.labels`, and `known` has the labels of a trained pipeline. Their spellings are preferred."""
    records = [*train, *dev]
    _read_cells(records, listed, problems)
    categories = [(name, record.place) for record in records for name in record.cats]
    labels = [(label, record.place) for record in records for label in _span_labels(record)]
    n_train = sum(len(record.cats) for record in train), sum(len(_span_labels(record)) for record in train)
    new_categories = _new_names(categories, n_train[0], listed, known, problems)
    new_labels = _new_names(labels, n_train[1], listed, known, problems)
    for record in records:
        if any(new_categories[name] != name for name in record.cats):
            # Where one record has two spellings, the positive one comes last and counts.
            renamed = ((new_categories[name], value) for name, value in sorted(record.cats.items(), key=lambda x: x[1]))
            record.cats = {name: value for name, value in renamed if name}
            record.has_all_cats &= bool(record.cats)
        if any(new_labels[label] != label for label in _span_labels(record)):
            _rename_spans(record, new_labels | {"": ""})
    _refuse_other_tasks(train, listed)


def _read_cells(records: Sequence[Record], listed: Sequence[str], problems: Problems) -> None:
    """Empty the cells that say that there is no value, and split those that join names which occur alone too."""
    cells = {name: record.place for record in reversed(records) if record.is_cell for name in record.cats}
    missing = {name for name in cells if _MISSING_VALUE.fullmatch(name) and name not in listed}
    # Beside a plus, a minus is a category.
    missing -= {name for name in missing if not name.strip("-") and "+" in cells}
    alone = {_folded(name) for record in records for name in record.cats if name not in missing}
    alone.update(map(_folded, listed))
    parts: dict[str, list[str]] = dict.fromkeys(missing, [])  # noqa: RUF024
    for name in cells.keys() - missing - set(listed):
        if found := next(filter(None, (_parts(name, each, alone) for each in _SEPARATORS if each in name)), None):
            parts[name] = found
    for name, place in reversed(cells.items()):
        pieces = re.split(rf"\s*[{re.escape(_SEPARATORS)}]\s*", name)
        is_joined = len(pieces) > 1 and all(pieces) and any(_folded(piece) in alone for piece in pieces)
        if is_joined and name not in parts and name not in listed:
            problems.add("joined", place, repr(name))
    for record in records:
        if record.is_cell and (name := next(iter(record.cats))) in parts:
            record.cats = dict.fromkeys(parts[name], record.cats[name])
            record.has_all_cats &= bool(record.cats)


def _parts(cell: str, separator: str, alone: Collection[str]) -> list[str] | None:
    """A part may have the separator in it, as in C##Java."""
    pieces = (cell.strip(separator) if separator in ";,|" else cell).split(separator)
    parts: list[str] = []
    start = 0
    while start < len(pieces):
        for end in range(start + 1, min(start + 3, len(pieces)) + 1):
            part = separator.join(pieces[start:end]).strip()
            if part != cell and _folded(part) in alone and (end == len(pieces) or pieces[end].strip()):
                break
        else:
            return None
        parts.append(part)
        start = end
    return parts


def _new_names(
    uses: Sequence[tuple[str, Place]], n_train: int, listed: Sequence[str], known: Collection[str], problems: Problems
) -> dict[str, str]:
    """For each name in use, the one that it is read as. The first `n_train` uses are in the training set."""
    places = dict(reversed(uses))
    if long := [name for name in places if len(name) > _MAX_CHARACTERS]:
        raise InputError(
            f"{places[long[-1]]}: a label is over the limit of {_MAX_CHARACTERS} characters: {long[-1][:60]!r}.\n"
            "If that is no label, name the right column with --run.label_field."
        )
    if listed and places and all(map(_INTEGER.fullmatch, places)) and not places.keys() <= set(listed):
        return numbered_names(places, listed, uses[0][1].file)
    by_count = [name for part in (uses[:n_train], uses) for name, _ in Counter(name for name, _ in part).most_common()]
    spellings = {_folded(name): name for name in reversed([*listed, *known, *by_count])}
    exact = {*listed, *known}
    names = {name: name if name in exact else spellings[_folded(name)] for name in places}
    for name, place in uses:
        if names[name] != name and names[name] not in listed:
            problems.add("case", place, f"{name!r} for {names[name]!r}")
    # The list may be meant for the other kind of label.
    if set(listed) & set(names.values()):
        for name in reversed(places):
            if names[name] not in listed:
                problems.add("unlisted", places[name], repr(name))
    return names


def numbered_names(numbers: Collection[str], names: Sequence[str], file: str) -> dict[str, str]:
    """In order, if there are as many numbers as names. Otherwise from 0, or from 1 where only that fits.

    -1 and -100 are then no label, as in Hugging Face's libraries.
    """
    values = sorted(set(map(int, numbers)))
    if len(values) == len(names):
        return _respelt(numbers, dict(zip(values, names, strict=True)))
    counted = [value for value in values if value not in (-1, -100)]
    first = int(bool(counted) and counted[0] > 0 and counted[-1] == len(names))
    if counted and not first <= counted[0] <= counted[-1] < first + len(names):
        raise InputError(
            f"{file} numbers its labels from {counted[0]} to {counted[-1]}, and --labels has {len(names)} names.\n"
            "Give a name for each number, in order."
        )
    return _respelt(numbers, dict(enumerate(names, start=first)))


def _respelt(numbers: Collection[str], names: dict[int, str]) -> dict[str, str]:
    return {number: names.get(int(number), "") for number in numbers}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def _span_labels(record: Record) -> list[str]:
    if record.spans is not None or record.tokens is None:
        return [span.label for span in record.spans or () if span.label]
    return [span.label_ for spans in (record.tokens.ents, *record.tokens.spans.values()) for span in spans]


def _rename_spans(record: Record, names: dict[str, str]) -> None:
    if record.spans is not None or record.tokens is None:
        record.spans = [span._replace(label=names[span.label]) for span in record.spans or ()]
        return
    for token in record.tokens:
        token.ent_type_ = names.get(token.ent_type_, token.ent_type_)
    for group in record.tokens.spans.values():
        for index, span in enumerate(group):
            span.label_ = names[span.label_]
            group[index] = span


def _refuse_other_tasks(records: Sequence[Record], listed: Sequence[str]) -> None:
    """Any column can be read as categories, so those that are something else have to be recognised."""
    cells = [record for record in records if record.is_answer and len(record.cats) == 1]
    counts = Counter(name for record in cells for name in record.cats if name not in listed)
    for what in _other_tasks(counts, len(cells), all(len(record.text.split()) == 1 for record in cells)):
        raise InputError(
            f"The labels in {cells[0].place.file} look like {what}, not categories: "
            f"{some_names([repr(name[:40]) for name in counts], 4)}.\n"
            "Name the right column with --run.label_field. If these are the categories, list them with --labels."
        )


def _other_tasks(counts: Counter[str], n_texts: int, are_single_words: bool) -> Iterator[str]:
    if sum(bool(_FRACTION.fullmatch(name)) for name in counts) > max(10, len(counts) // 2):
        yield "scores"
    words = [word for name in counts.elements() for word in name.split()]
    if "O" in words and (are_single_words or len(words) > 2 * n_texts) and are_entity_tags(words):
        yield "entity tags that don't match the text's words"
    if n_texts >= _MIN_TEXTS and len(counts) > 0.9 * n_texts and len(words) > 3 * n_texts:
        yield "free text"
