"""Digests of the user's own code, so that nothing stored is taken for the result of code that has since changed."""

import ast
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from spacy.language import Language
from spacy.util import registry

from ..utils.files import digest, file_digest
from .functions import CODE_PATH_PREFIX, is_stock
from .tree import function_calls, function_of

_PACKAGE = __name__.partition(".")[0]


def pipeline_code(nlp: Language) -> Iterator[Any]:
    """The classes and functions that a pipeline is made of, with those that its config calls."""
    yield from (type(nlp), nlp.tokenizer)
    factories = registry.factories.get_all()
    for name, pipe in nlp.components:
        factory = nlp.get_pipe_meta(name).factory
        yield from (pipe, factories.get(nlp.get_factory_name(factory)), factories.get(factory))
    config = nlp.config
    for section in ("nlp", "components"):
        for _, block in function_calls(config[section], section):
            # A sourced component's block may still have variables.
            if (call := function_of(block)) and registry.has(*call):
                yield registry.get(*call)


def source_digests(code: Iterable[Any]) -> list[str]:
    """Of the files that define these objects, and of the user's modules that those import. Empty for spaCy's own."""
    found: dict[Path, str] = {}
    pending = [_module_of(each) for each in code]
    while pending:
        if (module := pending.pop()) and (path := _file_of(module)) and path not in found:
            found[path] = file_digest(path)
            if not _is_installed(path):
                pending += _imported_by(module, path)
    return sorted(found.values())


def code_path_digest() -> str:
    """Of every `--code-path` file. One can affect another's code with no import, as by setting an extension."""
    return digest(source_digests(each for name, each in list(sys.modules.items()) if name.startswith(CODE_PATH_PREFIX)))


def _module_of(code: Any) -> ModuleType | None:
    if code is None or is_stock(code):
        return None
    return inspect.getmodule(inspect.unwrap(getattr(code, "func", code)))


def _file_of(module: ModuleType) -> Path | None:
    file = vars(module).get("__file__")
    is_ours = module.__name__.partition(".")[0] == _PACKAGE
    return Path(file).resolve() if file and not is_ours and Path(file).is_file() else None


def _is_installed(path: Path) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(path.is_relative_to(Path(folder).resolve()) for folder in folders)


def _imported_by(module: ModuleType, path: Path) -> list[ModuleType]:
    """Those that are imported by now, and are not installed packages."""
    names = []
    # A compiled module has no source.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and (module.__package__ or not node.level):
                parent = resolve_name("." * node.level + (node.module or ""), module.__package__)
                names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    modules = filter(None, map(sys.modules.get, names))
    return [each for each in modules if (file := _file_of(each)) and not _is_installed(file)]
