"""spaCy's `.spacy` files, and Parquet."""

from collections.abc import Iterator, Sequence
from typing import Any

from spacy.tokens import Doc, DocBin
from spacy.vocab import Vocab

from ...errors import InputError, PretrainError, brief, install_extra
from .json_records import extract_text
from .records import Record, Source, check_size, missing_column_error, same_name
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


def read_parquet(source: Source) -> Iterator[Record]:
    for number, row in enumerate(parquet_rows(source), start=1):
        [(column, value)] = row.items()
        if isinstance(value, str):
            check_size(value, source, number)
        yield extract_text(row, column, number)


def parquet_rows(source: Source, others: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    """Each row's text column, and those of the `others` that the file has."""
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"Reading {source.name} needs an extra. {install_extra('parquet')}") from None
    with open_bytes(source) as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20)
            names = table.schema_arrow.names
            columns = [_text_column(names, source)]
            columns += [name for name in names if name not in columns and any(same_name(name, each) for each in others)]
            for batch in table.iter_batches(batch_size=256, columns=columns, use_threads=False):
                yield from batch.to_pylist()
        except PretrainError:
            raise
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise InputError(f"{source.name} is damaged or incomplete: {brief(error)}") from None


def _text_column(names: list[str], source: Source) -> str:
    if source.text_field in names:
        return source.text_field
    for wanted in (source.text_field, "tokens"):
        for name in names:
            if same_name(name, wanted):
                return name
    raise missing_column_error(source, names)
