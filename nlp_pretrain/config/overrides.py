"""Dotted overrides: parsing them from the command line, and applying them to a config."""

import inspect
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..errors import ConfigError, suggest
from .functions import find_function
from .schema import RUN_BUDGETS
from .tree import Section, function_of, leaves

ENVIRONMENT_VARIABLE = "SPACY_CONFIG_OVERRIDES"
# Any key may be added to these, since their schemas catch the misspelt ones.
_VALIDATED_SECTIONS = ("run", "pretraining")
# Arguments of our functions that are sections, and are created when an override needs them.
_RUN_SECTIONS = (["run"], ["run", "teacher"], ["run", "student"])
_OPEN_SECTIONS = ("transforms", "weights", "corpora", "objectives")


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    """Read `--a.b VALUE` and `--a.b=VALUE`. A name with no value means true, and `--paths.train` may be repeated."""
    overrides: dict[str, Any] = {}
    pending = list(reversed(words))
    while pending:
        word = pending.pop()
        name, equals, text = word.removeprefix("--").partition("=")
        if not word.startswith("--") or "." not in name:
            kind = "option" if word.startswith("-") else "argument"
            raise ConfigError(f"Unknown {kind} {word}.\nA config override looks like --section.key VALUE. See --help.")
        if not equals:
            text = pending.pop() if pending and not pending[-1].startswith("--") else "true"
        value = _parse_value(name, text)
        if name == "paths.train" and (earlier := overrides.get(name)):
            value = [path for each in (earlier, value) for path in (each if isinstance(each, list) else [each])]
        overrides[name] = value
    return overrides


def _parse_value(name: str, text: str) -> Any:
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        # A folder may well be called 2024.
        if not (name.startswith("paths.") and isinstance(value, int | float)):
            return value
    return text


def environment_overrides() -> dict[str, Any]:
    try:
        return parse_overrides(shlex.split(os.environ.get(ENVIRONMENT_VARIABLE, "")))
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{ENVIRONMENT_VARIABLE} can't be read: {error}") from None


def apply_overrides(config: Section, overrides: Mapping[str, Any]) -> None:
    """Change the config in place, before interpolation. Overriding any budget removes those in `[run]`."""
    names = {name.replace("-", "_") for name in overrides}
    if names & {"pretraining.max_epochs", *(f"run.{key}" for key in RUN_BUDGETS)}:
        for key in RUN_BUDGETS:
            config.get("run", {}).pop(key, None)
    # Functions first, outermost first, so that their arguments may be given in any order.
    for name in sorted(overrides, key=lambda name: (".@" not in name, name.count("."))):
        _apply(config, name, overrides[name])


def _apply(config: Section, name: str, value: Any) -> None:
    *path, key = name.split(".")
    if not path or not all([*path, key]):
        raise ConfigError(f"--{name} is not a setting. An override looks like --section.key VALUE.")
    section = _find_section(config, path, name, create=key.startswith("@"))
    if key not in section:
        key = key.replace("-", "_")
    if key.startswith("@"):
        _switch_function(section, key, value, ".".join(path))
    elif key not in section and len(path) == 1 and path[0] not in _VALIDATED_SECTIONS:
        _check_referenced(config, section, path[0], key)
    section[key] = plain_value(value)


def plain_value(value: Any) -> Any:
    """With strings for paths."""
    if isinstance(value, list):
        return list(map(plain_value, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _find_section(config: Section, path: list[str], name: str, create: bool) -> Section:
    section = config
    for depth, part in enumerate(path, start=1):
        if not isinstance(section.get(part), dict):
            if not (create and depth == len(path)) and path[:depth] not in _RUN_SECTIONS and part not in _OPEN_SECTIONS:
                known = [key for key, value in section.items() if isinstance(value, dict)]
                hint = suggest(part, known if depth > 1 else [*known, "run"])
                raise ConfigError(f"--{name}: the config has no [{'.'.join(path[:depth])}] section. {hint}")
            section[part] = {}
        section = section[part]
    return section


def _check_referenced(config: Section, section: Section, section_name: str, key: str) -> None:
    """Refuse a new variable that nothing refers to, as it must be misspelt."""
    references = (f"${{{section_name}.{key}}}", f"${{{section_name}:{key}}}")
    if not any(reference in str(value) for _, value in leaves(config) for reference in references):
        raise ConfigError(f"--{section_name}.{key}: [{section_name}] has no such key. {suggest(key, section)}")


def _switch_function(section: Section, key: str, name: Any, where: str) -> None:
    """Drop the old function's arguments that the new one doesn't take."""
    if function_of(section) == (key[1:], name):
        return
    accepted = inspect.signature(find_function(key[1:], name, where)).parameters
    for stale in [argument for argument in section if argument not in accepted]:
        del section[stale]
