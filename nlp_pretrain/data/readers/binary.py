"""spaCy's `.spacy` files, and Parquet."""

from collections.abc import Iterator

from spacy.tokens import DocBin
from spacy.vocab import Vocab

from ...errors import InputError, PretrainError, brief, install_extra
from .json_records import extract_text
from .records import Record, Source, check_size, missing_column_error, same_name
from .streams import open_bytes


def read_docbin(source: Source) -> Iterator[Record]:
    with open_bytes(source) as stream:
        content = stream.read()
    try:
        for number, doc in enumerate(DocBin().from_bytes(content).get_docs(Vocab()), start=1):
            check_size(text := doc.text, source, number)
            # As in `spacy train`, the pipeline's own tokenizer reads the text where it is known.
            yield [token.text for token in doc] if doc.has_unknown_spaces else text
    except (ValueError, KeyError, TypeError, AssertionError):
        raise InputError(f"{source.name} is damaged or incomplete, or is not a .spacy file.") from None


def read_parquet(source: Source) -> Iterator[Record]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"Reading {source.name} needs an extra. {install_extra('parquet')}") from None
    with open_bytes(source) as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20)
            column = _text_column(table.schema_arrow.names, source)
            batches = table.iter_batches(batch_size=256, columns=[column], use_threads=False)
            values = (value for batch in batches for value in batch.column(0).to_pylist())
            for number, value in enumerate(values, start=1):
                if isinstance(value, str):
                    check_size(value, source, number)
                yield extract_text({column: value}, column, number)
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
