"""Writing a line for people to read. It is quick to import, for the commands that need no spaCy."""

import os
import re
import shlex
import subprocess
import sys
from typing import TextIO

from tqdm import tqdm
from wasabi import Printer

_ICONS = ("good", "info", "warn", "fail")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def say(text: str, kind: str | None = None, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    text = printable(text)
    if kind in _ICONS:
        # Only the icon goes through wasabi, which would break a long path over lines.
        text = f"{Printer(no_print=True).text('', color=kind if stream.isatty() else None, icon=kind)} {text}"
    encoding = stream.encoding or "utf-8"
    try:
        tqdm.write(text.encode(encoding, "replace").decode(encoding), file=stream)
        stream.flush()
    except OSError:
        # A closed pipe or terminal is no reason to lose a run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def printable(text: str) -> str:
    """File names, keys and samples come from users' data, and must not drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def command_line(*words: str | os.PathLike[str]) -> str:
    """Quoted for this system's shell."""
    texts = [os.fspath(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
