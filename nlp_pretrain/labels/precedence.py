"""For the same text, a later file's answer replaces an earlier one's. What the later one is silent on stays."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from spacy.tokens import Doc

from ..events import Emit, Notice
from .holdout import text_key
from .records import Record

_TOKEN_ATTRIBUTES = ("TAG", "POS", "MORPH", "LEMMA", "DEP")
# The kind of annotation, and its key among several of that kind.
_Question = tuple[str, str]


def without_replaced(files: Sequence[Sequence[Record]], emit: Emit) -> list[Record]:
    """The records of all files, in order. They must have their Docs, of which the earlier may be changed."""
    answered: dict[str, set[_Question]] = {}
    kept: list[Record] = []
    n_replaced = 0
    for records in reversed(files):
        own = [(record, text_key(record.text), set(_questions(record.doc))) for record in records]
        for record, key, questions in reversed(own):
            replaced = questions & answered.get(key, set())
            n_replaced += bool(replaced)
            if not replaced or replaced != questions:
                _remove(record.doc, replaced)
                kept.append(record)
        for _, key, questions in own:
            answered.setdefault(key, set()).update(questions)
    if n_replaced:
        counted = "1 text" if n_replaced == 1 else f"{n_replaced:,} texts"
        emit(Notice(f"For {counted}, a later file's labels replace an earlier one's."))
    return kept[::-1]


def _questions(doc: Doc) -> Iterator[_Question]:
    yield from (("cats", name) for name in doc.cats)
    yield from (("spans", key) for key in doc.spans)
    yield from (("tokens", name) for name in _TOKEN_ATTRIBUTES if doc.has_annotation(name))
    if doc.has_annotation("ENT_IOB"):
        yield "ents", ""


def _remove(doc: Doc, questions: set[_Question]) -> None:
    for kind, key in questions:
        if kind == "ents":
            doc.set_ents([], default="missing")
        elif kind == "tokens":
            names: list[int | str] = ["DEP", "HEAD", "SENT_START"] if key == "DEP" else [key]
            zeros: Any = np.zeros((len(doc), 1), np.uint64)
            for name in names:
                doc.from_array([name], zeros)
        else:
            del (doc.cats if kind == "cats" else doc.spans)[key]
