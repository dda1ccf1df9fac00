"""spaCy's `.spacy` files."""

from collections.abc import Iterator, Sequence
from typing import IO

from spacy.tokens import Doc, DocBin

from ...data.readers.docbin import docbin_docs
from ...data.readers.records import Source
from ..context import Context
from ..records import Place, Record


def read(source: Source, context: Context) -> tuple[str, Iterator[Record]]:
    docs = enumerate(docbin_docs(source, context.nlp.vocab), start=1)
    return "spaCy's Docs", (Record(Place(source.name, n, "Doc"), doc.text, doc, cats=dict(doc.cats)) for n, doc in docs)


def write(file: IO[bytes], docs: Sequence[Doc]) -> None:
    file.write(DocBin(docs=docs, store_user_data=any(doc.user_data for doc in docs)).to_bytes())
