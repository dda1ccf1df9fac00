"""spaCy 2's JSON: documents of paragraphs of sentences of tokens."""

from collections.abc import Iterator
from typing import Any

from spacy.training.gold_io import json_to_annotations

from ...errors import brief
from ..context import Context
from ..docs import annotated_doc, check_length
from ..records import BadRecordError, Place, Record
from ..tags import Tag, tag_scheme, tagged_spans
from .rows import Table

NAME = "spaCy 2's training data"
_KEYS = {"words": "text", "spaces": "ws", "tags": "tag", "pos": "pos", "morphs": "morph", "lemmas": "lemma"}
_KEYS |= {"heads": "head", "deps": "dep"}


def matches(table: Table, context: Context) -> bool:
    return "paragraphs" in table.columns and not table.column("text")


def read(table: Table, context: Context) -> Iterator[Record]:
    """A record for each paragraph."""
    examples = []
    for place, fields in table.rows:
        try:
            examples += [(place, each) for each in json_to_annotations(fields)]
        except (LookupError, TypeError, AttributeError) as error:
            context.problems.add("bad_record", place, f"it is not as spaCy 2 writes it ({brief(error, 100)})")
    scheme = tag_scheme(str(tag) for _, each in examples for tag in each["doc_annotation"]["entities"] if tag)
    for place, example in examples:
        try:
            yield _to_record(example, scheme | {"O": Tag("O")}, place, context)
        except BadRecordError as error:
            context.problems.add("bad_record", place, str(error))


def _to_record(example: dict[str, Any], scheme: dict[str, Tag], place: Place, context: Context) -> Record:
    columns = example["token_annotation"]
    tokens = [
        {key: columns[name][index] for name, key in _KEYS.items() if name in columns}
        | {"is_sent_start": columns["sent_starts"][index] == 1}
        for index in range(len(columns["words"]))
    ]
    # The converters wrote these where a file had no value.
    for token in tokens:
        token |= {key: None for key in ("tag", "dep", "pos") if token.get(key) in ("-", "")}
    if not all(isinstance(token["text"], str) and token["text"] for token in tokens):
        raise BadRecordError("a token has no text")
    text = example["text"] if isinstance(example["text"], str) and example["text"] else None
    check_length(text or "", place)
    try:
        cats = {str(name): float(value) for name, value in example["doc_annotation"]["cats"].items()}
    except (TypeError, ValueError):
        raise BadRecordError("a category's value is not a number") from None
    if not tokens:
        return Record(place, text or "", cats=cats)
    doc, indices = annotated_doc(context.nlp.vocab, tokens, text)
    record = Record(place, doc.text, doc, cats=cats)
    if any(tags := example["doc_annotation"]["entities"]):
        by_index = dict(zip(indices, tags, strict=True))
        values = [str(by_index.get(index, "O") or "-") for index in range(len(doc))]
        record.spans = tagged_spans(doc, values, scheme, [place] * len(doc), context.problems)
    return record
