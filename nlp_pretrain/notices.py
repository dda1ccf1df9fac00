"""What any part of a run may have to tell the user. Only reporters print."""

from collections.abc import Callable
from dataclasses import dataclass


class Event:
    """Something that happened in a run."""


@dataclass(frozen=True)
class Notice(Event):
    text: str


@dataclass(frozen=True)
class Caution(Event):
    """The run goes on, but perhaps not as the user meant."""

    text: str


Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The `Emit` for callers that have nobody to tell."""
