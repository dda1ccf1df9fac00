"""Printing messages safely. Keep this module quick to import, for the commands that need no spaCy."""

import os
import re
import shlex
import subprocess
import sys
from typing import TextIO

from tqdm import tqdm
from wasabi import Printer

_KINDS_WITH_ICONS = ("good", "info", "warn", "fail")
# All but the newline.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def print_message(text: str, kind: str | None = None, stream: TextIO | None = None) -> None:
    """Print above any progress bar, with wasabi's icon for `kind`. What the stream can't encode is replaced."""
    stream = stream or sys.stdout
    text = escape_control_characters(text)
    if kind in _KINDS_WITH_ICONS:
        # Only the icon goes through wasabi, which would wrap a long path.
        icon = Printer(no_print=True).text("", color=kind if stream.isatty() else None, icon=kind)
        text = f"{icon} {text}"
    encoding = stream.encoding or "utf-8"
    try:
        tqdm.write(text.encode(encoding, "replace").decode(encoding), file=stream)
        stream.flush()
    except OSError:
        # A closed pipe or terminal must not end the run, so later output is discarded.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def escape_control_characters(text: str) -> str:
    """File names, keys and samples come from users' data, and may hold escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: repr(match[0])[1:-1], text)


def command_line(*arguments: str | os.PathLike[str]) -> str:
    """The arguments, quoted for this system's shell."""
    texts = [os.fspath(argument) for argument in arguments]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
