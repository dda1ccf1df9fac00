"""spaCy's `.spacy` files."""

from collections.abc import Iterator

from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from ...errors import InputError
from .records import Record, Source, check_size
from .streams import open_bytes


def read_docbin(source: Source) -> Iterator[Record]:
    for number, doc in enumerate(docbin_docs(source, Vocab()), start=1):
        check_size(text := doc.text, source, number)
        # As in `spacy train`, the pipeline's own tokenizer reads the text where it is known.
        yield [token.text for token in doc] if doc.has_unknown_spaces else text


def docbin_docs(source: Source, vocab: Vocab) -> Iterator[Doc]:
    with open_bytes(source) as stream:
        content = stream.read()
    try:
        yield from DocBin().from_bytes(content).get_docs(vocab)
    except (ValueError, KeyError, TypeError, AssertionError):
        raise InputError(f"{source.name} is damaged or incomplete, or is not a .spacy file.") from None
