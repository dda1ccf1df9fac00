"""JSON lines, and extracting the text from a JSON value."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from ...errors import InputError
from ...utils.encoding import is_undecodable
from .records import BadLine, Record, Source, missing_column_error, same_name
from .streams import read_lines

MAX_DEPTH = 100

_DECODER = json.JSONDecoder(strict=False)
_ESCAPE = re.compile(r'\\(u[0-9a-fA-F]{4}|["\\/bfnrt])?')
_SURROGATE = re.compile("[\ud800-\udfff]")
_BRACKET = re.compile(r"[\[\]{}]")


def read_json_lines(source: Source) -> Iterator[Record]:
    for number, line in json_lines(source):
        yield parse_record(line, source, number)


def json_lines(source: Source) -> Iterator[tuple[int, str]]:
    for number, line in read_lines(source):
        if line.strip():
            # Lines that were copied from an array end with a comma.
            yield number, line.strip().removesuffix(",")


def parse_record(text: str, source: Source, line: int) -> Record:
    value = parse_value(text, source, line)
    return value if isinstance(value, BadLine) else extract_text(value, source.text_field, line)


def parse_value(text: str, source: Source, line: int) -> Any:
    """The JSON value, or a `BadLine`."""
    if is_undecodable(text):
        return BadLine("encoding", line)
    if is_too_deep(text):
        raise too_deep_error(source, line)
    try:
        return _decode(text)
    except ValueError:
        return BadLine("invalid_json", line)


def too_deep_error(source: Source, line: int) -> InputError:
    return InputError(f"{source.name}, line {line}: the JSON is nested beyond the limit of {MAX_DEPTH} levels.")


def is_too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return False
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    depth = 0
    for bracket in _BRACKET.finditer(outside_strings):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > MAX_DEPTH:
            return True
    return False


def _decode(text: str) -> Any:
    try:
        return _DECODER.decode(text)
    except ValueError:
        return _DECODER.decode(_ESCAPE.sub(_repair_escape, text))


def _repair_escape(escape: re.Match[str]) -> str:
    """A backslash that starts no escape stands for itself, except in \\', which Python and PHP write."""
    if escape[1]:
        return escape[0]
    return "" if escape.string.startswith("'", escape.end()) else "\\\\"


def repair_surrogates(text: str) -> str:
    """Replace lone surrogates, as left by a truncated emoji, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def extract_text(value: Any, text_field: str, line: int) -> Record:
    """The value if it is a string. For an object, its `text_field`, or else its `tokens`."""
    if isinstance(value, str):
        return repair_surrogates(value)
    if not isinstance(value, dict):
        return BadLine("not_text", line)
    value, text_field = enclosing_object(value, text_field) or (value, text_field)
    text_key = find_key(value, text_field)
    tokens_key = find_key(value, "tokens")
    if text_key is not None and isinstance(text := value[text_key], str):
        return repair_surrogates(text)
    for key in (text_key, tokens_key):
        if isinstance(tokens := value.get(key), list) and all(isinstance(token, str) for token in tokens):
            # Some exports store a whole column of texts as a list. Those are not tokens.
            if key != tokens_key and 2 * sum(" " in token.strip() for token in tokens) > len(tokens):
                return BadLine("not_text", line)
            return [repair_surrogates(token) for token in tokens if token]
    if text_key is None and not isinstance(value.get(tokens_key), list):
        return BadLine("no_text_field", line, ", ".join(repair_surrogates(key[:40]) for key in list(value)[:12]))
    return BadLine("not_text", line)


def find_key(keys: Collection[str], wanted: str) -> str | None:
    return wanted if wanted in keys else next((key for key in keys if same_name(key, wanted)), None)


def text_column(names: list[str], source: Source) -> str:
    """The one column that `extract_text` needs, of a table that is stored by columns."""
    wanted = [source.text_field, *(head for head, _ in path_splits(source.text_field)), "tokens"]
    if (name := next(filter(None, (find_key(names, each) for each in wanted)), None)) is None:
        raise missing_column_error(source, names)
    return name


def path_splits(path: str) -> list[tuple[str, str]]:
    """Each way to split a dotted path in two, the longest head first."""
    return [(path[:index], path[index + 1 :]) for index in reversed(range(len(path))) if path[index] == "."]


def enclosing_object(value: Any, path: str) -> tuple[dict[str, Any], str] | None:
    """The object that has the last key of a path such as `data.text` or `turns.0.text`, and that key.

    At each level, a key with the dots in its name comes first.
    """
    if isinstance(value, list):
        value = {str(index): item for index, item in enumerate(value)}
    if not isinstance(value, dict):
        return None
    if (key := find_key(value, path)) is not None:
        return value, key
    for head, rest in path_splits(path):
        if (key := find_key(value, head)) is not None and (found := enclosing_object(value[key], rest)):
            return found
    return None
