"""A fine-tuned model's labels, and the names that `--labels` gives them."""

import re
from collections.abc import Sequence

from ...errors import ConfigError, some_names
from .base import ModelRequest

_NUMBERED = re.compile(r"LABEL_[0-9]+")


def entailment_class(classes: Sequence[str]) -> int | None:
    return next((index for index, name in enumerate(classes) if name.lower().startswith("entail")), None)


def respelt(own: Sequence[str], request: ModelRequest) -> dict[str, str]:
    """The name that `--labels` gives to each of the model's labels. Those that it leaves out are dropped.

    With labelled examples, it names their labels, and the model's are mapped to those by what they are used for.
    """
    found = {match: label for label in request.labels if (match := _match(label, own))}
    if request.examples or not request.labels:
        return {name: found.get(name, name) for name in own}
    if unknown := [label for label in request.labels if label not in found.values()]:
        raise ConfigError(f"--labels: {request.name} has no label {unknown[0]!r}. It has {some_names(own, 30)}.")
    return found


def named(classes: list[str], labels: Sequence[str]) -> list[str]:
    """Classes that have only numbers take the names in their order."""
    return list(labels) if len(labels) == len(classes) and all(map(_NUMBERED.fullmatch, classes)) else classes


def are_among(labels: Sequence[str], own: Sequence[str]) -> bool:
    return all(_match(label, own) for label in labels)


def _match(label: str, own: Sequence[str]) -> str | None:
    """In any letter case. One may be the start of the other, as pos is of POSITIVE."""
    pairs = [(name, name.casefold(), label.casefold()) for name in own]
    same = [name for name, first, second in pairs if first == second]
    alike = same or [name for name, first, second in pairs if first.startswith(second) or second.startswith(first)]
    return label if label in own else alike[0] if len(alike) == 1 else None
