"""The rules of docs/architecture.md about which module may know of which."""

import ast
import graphlib
import importlib.util
import re
from collections import Counter

import pytest

from .support import ROOT

# A module may import only from its own layer and those after it.
LAYERS = [
    *[
        "__main__",
        "cli",
        "__init__",
        "api",
        "commands",
        "evaluation",
        "suggestions",
        "run",
        "recipes",
        "reporting",
        "tasks",
    ],
    *["teachers", "stages", "inference"],
    *["training", "checkpoint", "distributed", "optim", "engines", "objectives", "huggingface", "scoring", "labels"],
    *["annotation", "data", "config", "jit", "events", "utils", "errors"],
]
PACKAGE = ROOT / "nlp_pretrain"
SOURCES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in sorted(PACKAGE.rglob("*.py"))}


def imported_names(path):
    """Dotted names, wherever in the file they are imported."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def own_module(name):
    """The key in SOURCES of the module that a dotted name is, or is defined in."""
    parts = name.split(".")[1:]
    candidates = [parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"]]
    return next(key for key in map(".".join, candidates) if key in SOURCES)


IMPORTS = {module: set(imported_names(path)) for module, path in SOURCES.items()}
GRAPH = {
    module: {own_module(name) for name in names if name.startswith("nlp_pretrain.") and "__version__" not in name}
    for module, names in IMPORTS.items()
}


def layer(module):
    return module.partition(".")[0]


def importers_of(pattern):
    return {module for module, names in IMPORTS.items() if any(re.match(pattern, name) for name in names)}


def test_imports_point_down():
    for module, imported in GRAPH.items():
        for other in imported:
            assert LAYERS.index(layer(other)) >= LAYERS.index(layer(module)), f"{module} imports {other}"


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too. A circle raises, and is named."""
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(SOURCES)


def test_no_folder_has_more_than_20_source_files():
    sizes = Counter(path.parent for suffix in ("py", "cu") for path in PACKAGE.rglob(f"*.{suffix}"))
    assert not {folder: size for folder, size in sizes.items() if size > 20}


def test_reporters_know_a_run_only_by_its_events():
    imported = {layer(other) for module in GRAPH if layer(module) == "reporting" for other in GRAPH[module]}
    assert imported <= {"reporting", "config", "events", "utils", "errors"}


def test_the_trainer_knows_no_engine_or_objective():
    imported = {layer(other) for module in GRAPH if layer(module) == "training" for other in GRAPH[module]}
    assert not imported & {"engines", "objectives", "teachers", "jit"}


def test_data_and_training_know_nothing_of_teachers():
    for module, path in SOURCES.items():
        if layer(module) in ("data", "training"):
            assert not re.search("teach|taught", path.read_text(encoding="utf-8"), re.IGNORECASE), module


def test_a_runs_options_go_no_deeper_than_run():
    assert {layer(module) for module in importers_of(r"nlp_pretrain\.config\.options")} == {
        "api",
        "cli",
        "evaluation",
        "run",
    }


@pytest.mark.parametrize(
    ("library", "layers"),
    [
        (r"cupy\b|nlp_pretrain\.engines\.fused", {"engines", "optim"}),
        (r"spacy\.(.*\._|_|training\.pretrain|ml\.models\.multi_task)", set()),
    ],
)
def test_who_may_import(library, layers):
    assert {layer(module) for module in importers_of(library)} <= layers


def test_who_may_import_torch():
    allowed = ("distributed.", "teachers.", "huggingface.", "engines.masked_lm.", "optim.torch_adam")
    assert not {module for module in importers_of(r"(torch|transformers)\b") if not module.startswith(allowed)}


def test_only_commands_and_reporters_print():
    for module, path in SOURCES.items():
        if layer(module) not in ("cli", "reporting"):
            assert not re.search(r"\bprint\(|sys\.std(out|err)|wasabi", path.read_text(encoding="utf-8")), module
