"""JSON arrays, and objects spread over several lines, read one element at a time."""

import re
from collections.abc import Iterator
from typing import TextIO

from ...errors import InputError
from .json_records import MAX_DEPTH, parse_record, too_deep_error
from .records import MAX_TEXT_BYTES, Record, Source, check_size, too_long_error
from .streams import DecodingErrors, open_text

BLOCK_SIZE = 1 << 20
_STRUCTURE = re.compile(r'["\[\]{},]')


def read_json_stream(source: Source) -> Iterator[Record]:
    for line, element in json_elements(source):
        yield parse_record(element, source, line)


def json_elements(source: Source) -> Iterator[tuple[int, str]]:
    """Each element's first line and its JSON."""
    errors = DecodingErrors(source)
    with open_text(source) as stream:
        line = 1
        for piece in _split(stream, source):
            if element := piece.strip():
                start = line + piece.count("\n", 0, piece.index(element[0]))
                check_size(element, source, start)
                errors.count(element, start)
                yield start, element
            line += piece.count("\n")
    errors.check()


def _split(stream: TextIO, source: Source) -> Iterator[str]:
    """Split at the top-level array's commas, or after each top-level object.

    Each piece is parsed alone, so that a bad element doesn't affect the others.
    """
    parts: list[str] = []
    depth = 0
    # 1 inside a top-level array, and 0 otherwise.
    element_depth = 0
    for block, marks, line in scan(stream):
        start = 0
        for position in marks:
            mark = block[position]
            if mark in "[{":
                if depth == 0:
                    element_depth = int(mark == "[")
                depth += 1
                if depth > MAX_DEPTH:
                    raise too_deep_error(source, line + block.count("\n", 0, position))
                is_boundary = depth == element_depth
            elif mark == ",":
                is_boundary = depth <= element_depth
            else:
                depth = max(0, depth - 1)
                is_boundary = depth == 0
            if is_boundary:
                end = position + 1 if mark == "}" else position
                yield "".join([*parts, block[start:end]])
                parts = []
                start = position + 1
        parts.append(block[start:])
        if sum(map(len, parts)) > MAX_TEXT_BYTES:
            raise too_long_error(source, line)
    if depth:
        raise unclosed_error(source)
    yield "".join(parts)


def unclosed_error(source: Source) -> InputError:
    return InputError(
        f"{source.name} is incomplete: its JSON is never closed.\n"
        "The file is cut off, or a quotation mark or bracket in it has no partner."
    )


def scan(stream: TextIO) -> Iterator[tuple[str, list[int], int]]:
    """Yield blocks of text, each with the positions of its brackets and commas outside strings, and its line number."""
    in_string = False
    is_escaped = False
    line = 1
    while block := stream.read(BLOCK_SIZE):
        # Blank out escaped backslashes and quotation marks, keeping every position.
        plain = ("_" + block[1:] if is_escaped else block).replace("\\\\", "__").replace('\\"', "__")
        is_escaped = plain.endswith("\\")
        marks = []
        position = 0
        while True:
            if in_string:
                if not (position := plain.find('"', position) + 1):
                    break
                in_string = False
            if not (found := _STRUCTURE.search(plain, position)):
                break
            position = found.end()
            in_string = found[0] == '"'
            if not in_string:
                marks.append(found.start())
        yield block, marks, line
        line += block.count("\n")
