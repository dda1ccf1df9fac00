"""The package's shape, and the manual's agreement with it."""

import ast
import importlib.util
import os
import re
import subprocess
import sys

import pytest

import nlp_pretrain
from nlp_pretrain.config.schema import RunSettings
from nlp_pretrain.threads import cpu_quotas

from .support import ROOT

# A module may import only from its own layer and those after it.
LAYERS = [
    *[
        "__main__",
        "cli",
        "__init__",
        "api",
        "launch",
        "assembly",
        "supply",
        "teaching",
        "workers",
        "evaluation",
        "reporting",
        "training",
        "engines",
        "objectives",
        "teacher",
        "data",
        "config",
    ],
    *["jit", "threads", "notices", "files", "errors"],
]
SOURCES = sorted((ROOT / "nlp_pretrain").rglob("*.py"))


def imports(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    for path in SOURCES:
        layer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for name in imports(path):
            package, _, rest = name.partition(".")
            if package == "nlp_pretrain" and rest != "__version__":
                assert LAYERS.index(rest.split(".")[0]) >= LAYERS.index(layer), f"{path} imports {name}"
            if layer == "reporting" and re.match(r"nlp_pretrain\.(training|data)", name):
                assert ".events." in name
            assert not re.match(r"spacy\.(.*\._|_|training\.pretrain|ml\.models\.multi_task)", name)


def test_only_commands_and_reporters_print():
    for path in SOURCES:
        if path.parent.name not in ("cli", "reporting"):
            assert not re.search(r"\bprint\(|sys\.std(out|err)|wasabi", path.read_text(encoding="utf-8")), path


def test_the_public_surface():
    assert nlp_pretrain.__all__ == [
        "ConfigError",
        "InputError",
        "Interrupted",
        "PretrainError",
        "__version__",
        "pretrain",
    ]


def test_the_manual_lists_every_run_setting():
    section = (ROOT / "docs/settings.md").read_text(encoding="utf-8").split("## `[run]`")[1].split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE) == list(RunSettings.model_fields)


KERNEL = "from nlp_pretrain.jit.compiling import kernel\nprint(kernel(lambda number: number + 1)(1))"


def test_kernels_compile_again_if_their_cache_is_damaged_or_a_neighbour_changes(tmp_path):
    def run():
        assert subprocess.check_output([sys.executable, tmp_path / "kernels.py"], env=environment).strip() == b"2"
        return sorted(tmp_path.rglob("*.nbc"))

    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    (tmp_path / "kernels.py").write_text(KERNEL)
    (cached,) = run()
    cached.write_bytes(b"damaged")
    assert run() == [cached]
    (tmp_path / "helpers.py").write_text("CHANGED = True")
    assert len(run()) == 2


def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNEL)
    # A file in each cache folder's place stops even root.
    blocker = tmp_path / "__pycache__"
    blocker.touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker))
    assert subprocess.check_output([sys.executable, tmp_path / "kernels.py"], env=environment).strip() == b"2"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, []),
        ({"jobs/cpu.max": "250000 100000", "jobs/mine/cpu.max": "max 100000"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_container_quotas(project, files, expected):
    for name, content in files.items():
        project.write(f"cgroup/{name}", content)
    assert list(cpu_quotas(project.folder / "cgroup", project.write("membership", "0::/jobs/mine\n"))) == expected
