"""Walking and writing a config's nested sections. It imports neither spaCy nor Thinc."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from confection import Config

Section = dict[str, Any]


def lookup(config: Mapping[str, Any], dotted: str) -> Any:
    """The value at a dotted name, or None."""
    node: Any = config
    for part in dotted.split("."):
        node = node.get(part) if isinstance(node, Mapping) else None
    return node


def assign(config: Section, dotted: str, value: Any) -> None:
    section, _, key = dotted.rpartition(".")
    (lookup(config, section) if section else config)[key] = value


def leaves(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value that is not a section, with its dotted name."""
    for key, value in section.items():
        dotted = f"{prefix}.{key}" if prefix else key
        if isinstance(value, Mapping):
            yield from leaves(value, dotted)
        else:
            yield dotted, value


def flatten(sections: Mapping[str, Any]) -> dict[str, Any]:
    """`leaves` through JSON, so that each value is as it will be when read back from a checkpoint."""
    return json.loads(json.dumps(dict(leaves(sections)), default=lambda value: type(value).__name__))


def inline_references(config: Section, interpolated: Section, sections: Sequence[str]) -> None:
    """Replace variables that refer to these sections by their values, so that the sections can change or go."""
    reference = re.compile(rf"\$\{{({'|'.join(map(re.escape, sections))})[.:}}]")
    for name, value in list(leaves(config)):
        if isinstance(value, str) and reference.search(value):
            assign(config, name, lookup(interpolated, name))


def function_of(section: Any) -> tuple[str, str] | None:
    """The registry and the name of the function that a section calls, if it calls one."""
    if isinstance(section, Mapping):
        for key, name in section.items():
            if key.startswith("@"):
                return key[1:], name
    return None


def function_calls(section: Any, where: str) -> Iterator[tuple[str, Section]]:
    """Every section at or below this one that calls a function, with its dotted name."""
    if not isinstance(section, dict):
        return
    if function_of(section):
        yield where, section
    for key, value in section.items():
        yield from function_calls(value, f"{where}.{key}")


def config_text(config: Config) -> str:
    """Serialise a config so that spaCy reads back the same values."""
    lines = config.to_str(interpolate=False).split("\n")
    # The writer doubles a literal dollar sign, and spaCy's reader does not halve it again.
    return "\n".join(line if "${" in line else line.replace("$$", "$") for line in lines) + "\n"
