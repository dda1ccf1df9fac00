"""spaCy's `.spacy` files."""

from collections.abc import Iterator, Sequence
from typing import IO

from spacy.tokens import Doc, DocBin

from ...data.readers.docbin import docbin_docs
from ...data.readers.records import Source
from ..context import Context
from ..records import Place, Record
from .model_labels import FIELDS, MODEL_LABELLED, is_model_labelled


def read(source: Source, context: Context) -> tuple[str, Iterator[Record]]:
    docs = enumerate(docbin_docs(source, context.nlp.vocab), start=1)
    return "spaCy's Docs", (_record(doc, Place(source.name, number, "Doc")) for number, doc in docs)


def _record(doc: Doc, place: Place) -> Record:
    if is_models := is_model_labelled(doc):
        # The rest of what `apply` keeps there is no annotation.
        doc.user_data = {key: each for key, each in doc.user_data.items() if key not in (FIELDS, MODEL_LABELLED)}
    return Record(place, doc.text, doc, cats=dict(doc.cats), is_model_labelled=is_models)


def write(file: IO[bytes], docs: Sequence[Doc]) -> None:
    file.write(DocBin(docs=docs, store_user_data=any(doc.user_data for doc in docs)).to_bytes())
