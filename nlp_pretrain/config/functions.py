"""Registered functions: finding them, loading the user's own, and calling them from a config."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from catalogue import RegistryError
from spacy.util import registry
from thinc.api import ConfigValidationError

from ..errors import ConfigError, PretrainError, brief, suggest
from ..utils.files import digest
from .tree import Section, function_calls, function_of

# Of the names of the modules that `import_code` makes.
CODE_PATH_PREFIX = "nlp_pretrain_code_"


def import_code(path: Path) -> None:
    """Run a user's file, so that the functions in it are registered."""
    name = CODE_PATH_PREFIX + digest(str(path.resolve()))[:12]
    spec = importlib.util.spec_from_file_location(name, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ConfigError(f"--code-path: {path} is not a Python file.")
    is_reloaded = name in sys.modules
    # Dataclasses and `inspect` look a function's module up by its name.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # Not `exec_module`: its bytecode cache misses an edit of equal size within a second. The token cache's key
        # would then describe code that did not run.
        exec(compile(path.read_bytes(), spec.origin or path, "exec", dont_inherit=True), vars(module))
    except PretrainError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        where = f"{path}, line {frames[-1].lineno}" if frames else path
        raise ConfigError(f"--code-path: {where}: {type(error).__name__}: {brief(error)}") from error
    if is_reloaded:
        _update_components(module)


def _update_components(module: ModuleType) -> None:
    """`Language.component` keeps the function that it was first given, though its file has been edited since."""
    for factory in registry.factories.get_all().values():
        if is_stock(factory) and getattr(factory, "__name__", None) == "factory_func":
            for cell in factory.__closure__ or ():
                if inspect.isfunction(old := cell.cell_contents) and old.__module__ == module.__name__:
                    cell.cell_contents = vars(module).get(old.__name__, old)


def find_function(registry_name: str, name: Any, where: str) -> Callable[..., Any]:
    registries = registry.get_registry_names()
    if registry_name not in registries:
        raise ConfigError(f"[{where}]: there is no @{registry_name}. {suggest(registry_name, registries)}")
    try:
        return registry.get(registry_name, str(name))
    except RegistryError:
        known = getattr(registry, registry_name).get_all()
        raise ConfigError(
            f"[{where}]: unknown function {name} in @{registry_name}. {suggest(str(name), known)}\n"
            "If it is your own, pass the file that registers it with --code-path."
        ) from None


def called_functions(section: Any, where: str) -> Iterator[tuple[str, Section, Callable[..., Any]]]:
    """For each function that is called at or below a section: the dotted name, the block and the function."""
    for dotted, block in function_calls(section, where):
        registry_name, name = function_of(block) or ("", "")
        yield dotted, block, find_function(registry_name, name, dotted)


def is_stock(function_or_class: Any) -> bool:
    """Whether a function or class is built into spaCy or Thinc."""
    module = getattr(getattr(function_or_class, "func", function_or_class), "__module__", None) or ""
    return module.split(".")[0] in ("spacy", "spacy_legacy", "thinc")


def check_calls(section: Any, where: str) -> None:
    """Refuse unknown functions and unknown arguments, naming the nearest known one."""
    for dotted, block, function in called_functions(section, where):
        parameters = inspect.signature(function).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            continue
        for key in block:
            if key == "transforms" and key not in parameters:
                raise ConfigError(f'[{dotted}] takes no transforms. For those, set @readers = "nlp_pretrain.Texts.v1".')
            if key not in parameters and key != "*" and not key.startswith("@"):
                raise ConfigError(f"Unknown setting {dotted}.{key}. {suggest(key, parameters)}")


def default_arguments(section: Any, where: str) -> dict[str, Any]:
    """The defaults of the arguments of every function that is called at or below a section, by dotted name."""
    return {
        f"{dotted}.{name}": parameter.default
        for dotted, _, function in called_functions(section, where)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is not parameter.empty
    }


def fill(section: Section, where: str) -> Section:
    """The section with its functions' default arguments written out."""
    with config_errors(where):
        return dict(registry.fill({where: section})[where])


def resolve(section: Any, where: str) -> Any:
    """Call the function that a section names."""
    if not function_of(section):
        raise ConfigError(f"[{where}] must name a registered function, with a key that starts with @.")
    with config_errors(where):
        return registry.resolve({where: section})[where]


@contextmanager
def config_errors(where: str, failure: str = "can't be built") -> Iterator[None]:
    """Turn an error from spaCy or a registered function into a `ConfigError` about the section `where`."""
    try:
        yield
    except ConfigValidationError as error:
        problems = [
            f"{'.'.join(map(str, problem.get('loc', [])))}: {problem.get('msg')}" for problem in error.errors or []
        ]
        details = [brief(ValueError(error.desc))] if error.desc else []
        raise ConfigError("\n".join([f"{where} is not valid.", *details, *problems])) from error
    except (ValueError, KeyError, TypeError, OSError, ImportError) as error:
        raise ConfigError(f"{where} {failure}: {brief(error)}") from error
