"""`--labels`: the labels' names in order, as A,B or in a file."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..data.readers.records import Source
from ..data.readers.streams import read_lines
from ..errors import ConfigError, InputError
from .names import label_name

_FILE_NAME = re.compile(r"[^,]*\.(txt|text|csv|tsv|lst|list|names|labels|json|ya?ml)", re.IGNORECASE)
# A name may have a colon, as DESC:def has.
_DESCRIPTION = re.compile(r":(?=\s|$|\S*\s)")
_MAX_CHARACTERS = 200

Listing = str | os.PathLike[str] | Sequence[str]


def listed_labels(listing: Listing, encoding: str | None = None) -> dict[str, list[str]]:
    """The settings of `[run]`. A file has a name on each line, with an optional description after a colon."""
    descriptions: dict[str, str] = {}
    if isinstance(listing, os.PathLike) or (isinstance(listing, str) and os.path.isfile(listing)):  # noqa: PTH113
        path = Path(listing)
        lines = [
            _DESCRIPTION.split(line.strip(), maxsplit=1) for _, line in read_lines(Source(str(path), path, encoding))
        ]
        names = [name for name, *_ in lines]
        descriptions = {label_name(name): text[0].strip() for name, *text in lines if text}
    elif isinstance(listing, str) and _FILE_NAME.fullmatch(listing):
        raise InputError(f"--labels {listing}: the file does not exist.")
    else:
        names = listing.split(",") if isinstance(listing, str) else list(map(str, listing))
    if long := [name for name in names if len(name) > _MAX_CHARACTERS]:
        raise ConfigError(f"--labels: {long[0][:60]!r} is over the limit of {_MAX_CHARACTERS} characters for a name.")
    if not (names := list(filter(None, map(label_name, names)))):
        raise ConfigError("--labels needs the labels' names, as in --labels billing,delivery, or a file of them.")
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(f"--labels names {twice[0]!r} twice.")
    described = {"label_descriptions": [descriptions.get(name, "") for name in names]}
    return {"labels": names} | (described if any(descriptions.values()) else {})
