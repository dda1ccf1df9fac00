"""A random sample of the raw texts that have no label yet. It is the same for the same texts in any order."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc

from ..annotation.segments import segments
from ..data.readers.records import BadLine, Source
from ..data.readers.rows import Row, read_rows
from ..events import Emit, Notice, RunWarning
from ..inference.tokenising import make_doc
from ..labels.forms.model_labels import MODEL_LABELLED, has_persons_answer, is_marked
from ..labels.holdout import text_key

# A larger corpus would take minutes to read, and give no better choice.
_MAX_READ_CHARACTERS = 200_000_000
# What a record costs besides its text.
_RECORD_CHARACTERS = 100
# What `apply` writes.
_MODELS_KEYS = ("label", "score", "cats", "spans", "tokens", MODEL_LABELLED)


@dataclass(frozen=True)
class Pool:
    rows: list[Row]
    docs: list[Doc]


def sample_rows(
    sources: Sequence[Source], labelled: Collection[str], label_keys: Collection[str], characters: int, emit: Emit
) -> list[Row]:
    """`labelled` has the `text_key` of each labelled text. A record with a value for one of `label_keys` is so too."""
    kept: dict[bytes, Row] = {}
    size = n_read = n_bad = n_labelled = 0
    highest = b"\xff" * 9
    for row in (row for source in sources for row in read_rows(source)):
        if isinstance(row.record, BadLine):
            n_bad += 1
            continue
        if (n_read := n_read + _size(row)) > _MAX_READ_CHARACTERS:
            emit(Notice("The texts are chosen from the start of the raw text. To use another part, give --texts"))
            break
        key = text_key(row.record if isinstance(row.record, str) else "".join(row.record))
        rank = hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest()
        fields = _unlabelled(row.fields, label_keys)
        n_labelled += fields is None
        if key and key not in labelled and fields is not None and rank < highest and rank not in kept:
            kept[rank] = Row(row.record, fields)
            if (size := size + _size(row)) > 2 * characters:
                kept = _first(kept, characters)
                size, highest = sum(map(_size, kept.values())), max(kept)
    if n_bad:
        emit(RunWarning(f"{n_bad:,} records of the raw text can't be read, and are left out."))
    if n_labelled:
        emit(Notice(f"{n_labelled:,} records of the raw text have a label already, and are left out"))
    return list(_first(kept, characters).values())


def tokenised(rows: Iterable[Row], nlp: Language, lengths: Sequence[int], labelled: Collection[str]) -> Pool:
    """With `lengths`, a text that is far longer is cut into sentences, in groups of about those lengths."""
    pool = Pool([], [])
    seen = set(labelled)
    for row in rows:
        doc = make_doc(nlp, row.record)  # type: ignore[arg-type]
        is_whole = not lengths or len(doc) <= max(100, 2 * max(lengths))
        for piece in [row] if is_whole else _pieces(row, doc, lengths):
            own = doc if is_whole else make_doc(nlp, str(piece.record))
            if (key := text_key(own.text)) not in seen:
                seen.add(key)
                pool.rows.append(piece)
                pool.docs.append(own)
    return pool


def _pieces(row: Row, doc: Doc, lengths: Sequence[int]) -> Iterator[Row]:
    for start, stop in segments(doc, lengths, np.random.default_rng(0)):
        text = doc[start:stop].text.strip()
        fields = {key: text if each is row.record else each for key, each in row.fields.items()}
        yield Row(text, fields if text in fields.values() else {"text": text})


def _unlabelled(fields: dict[str, Any], label_keys: Collection[str]) -> dict[str, Any] | None:
    """Without a model's answers and the empty places for a person's. None if a person has answered."""
    own = [key for key in fields if key.casefold() in label_keys]
    if is_marked(fields):
        if any(has_persons_answer(fields, key) for key in own):
            return None
        return {key: each for key, each in fields.items() if key.removeprefix("predicted_") not in _MODELS_KEYS}
    if any(fields[key] not in (None, "", []) for key in own):
        return None
    return {key: each for key, each in fields.items() if key not in own}


def _size(row: Row) -> int:
    return _RECORD_CHARACTERS + (len(row.record) if isinstance(row.record, str) else 5 * len(row.record))  # type: ignore[arg-type]


def _first(rows: dict[bytes, Row], characters: int) -> dict[bytes, Row]:
    """By their ranks, as many as make up so many characters."""
    ranks = sorted(rows)
    count = 1 + int(np.searchsorted(np.cumsum([_size(rows[rank]) for rank in ranks]), characters))
    return {rank: rows[rank] for rank in ranks[:count]}
