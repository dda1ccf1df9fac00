"""`init`: write a config with the best recipe that we know."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..config.functions import import_code
from ..errors import ConfigError, InputError
from ..events import Emit
from ..recipes import InitOptions, make_config
from ..utils.files import write_file, writing


def init(path: Path | None, emit: Emit, *, overwrite: bool, code_paths: Sequence[Path], **given: Any) -> str:
    """The config's text, which goes to `path` if there is one. `given` are the arguments of `InitOptions.of`."""
    for each in code_paths:
        import_code(each)
    options = InitOptions.of(**given)
    if path and os.path.isdir(path):
        raise InputError(f"{path} is a folder. Name the config to write, such as config.cfg.")
    if path and os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or add --overwrite.")
    try:
        text = make_config(options, emit)
    except ConfigError as error:
        # The recipes work on parsed configs, which have no name.
        if options.source not in (None, "-") and not str(error).startswith(named := f"The config {options.source}"):
            error.args = (re.sub(r"^The config\b", lambda _: named, str(error)), *error.args[1:])
        raise
    if path:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        write_file(path, text.encode())
    return text
