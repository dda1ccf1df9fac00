"""Parquet and Arrow files."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any

from ...errors import InputError, brief, install_extra
from .json_records import extract_text, text_column
from .records import BadLine, Record, Source, check_size
from .streams import open_bytes

PARQUET_MAGIC = b"PAR1"
ARROW_FILE_MAGIC = b"ARROW1\0\0"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
_BATCH_ROWS = 256

# From a file's schema to the names of the columns to read.
SelectColumns = Callable[[Any], list[str]]


def read_arrow(source: Source) -> Iterator[Record]:
    for number, row in enumerate(arrow_rows(source, lambda schema: [text_column(schema.names, source)]), start=1):
        record = row if isinstance(row, BadLine) else extract_text(row, source.text_field, number)
        if isinstance(record, str):
            check_size(record, source, number)
        yield record


def arrow_rows(
    source: Source, select: SelectColumns, *, decodes_all: bool = True
) -> Iterator[dict[str, Any] | BadLine]:
    """Binary values are decoded: all of them, or else those of the text's column."""
    try:
        import pyarrow
    except ImportError:
        raise InputError(f"Reading {source.name} needs an extra. {install_extra('parquet')}") from None

    def decoded(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: decoded(each) for key, each in value.items()}
        if isinstance(value, list):
            return [decoded(each) for each in value]
        return value.decode(source.encoding or "utf-8-sig") if isinstance(value, bytes) else value

    with open_bytes(source) as stream, ExitStack() as stack:
        if not isinstance(getattr(stream, "raw", None), io.FileIO):
            # These formats are read from the end, and a compressed stream can't seek.
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            stream = copy
        try:
            rows = (row for batch in _batches(stream, select) for row in batch.to_pylist())
            for number, row in enumerate(rows, start=1):
                try:
                    names = list(row) if decodes_all else [text_column(list(row), source)]
                    yield row | {name: decoded(row[name]) for name in names}
                except UnicodeError:
                    yield BadLine("encoding", number)
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise InputError(f"{source.name} is damaged or incomplete: {brief(error)}") from None


def _batches(file: IO[bytes], select: SelectColumns) -> Iterator[Any]:
    import pyarrow.ipc
    import pyarrow.parquet

    start = file.read(8)
    file.seek(0)
    if start.startswith(ARROW_STREAM_MAGIC):
        batches = reader = pyarrow.ipc.open_stream(file)
    elif start.startswith(ARROW_FILE_MAGIC):
        reader = pyarrow.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20)
        columns = select(table.schema_arrow)
        yield from table.iter_batches(batch_size=_BATCH_ROWS, columns=columns, use_threads=False)
        return
    columns = select(reader.schema)
    for batch in batches:
        # A damaged offset would otherwise be followed out of its buffer.
        (selected := batch.select(columns)).validate(full=True)
        yield from (selected.slice(start, _BATCH_ROWS) for start in range(0, len(selected), _BATCH_ROWS))
