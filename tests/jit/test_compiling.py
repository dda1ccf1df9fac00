import os
import re
import runpy
import subprocess
import sys

import pytest

from nlp_pretrain.jit import compiling
from nlp_pretrain.jit.compiling import check_once, source_files

from ..support import ROOT

KERNEL = "from nlp_pretrain.jit.compiling import kernel\nprint(kernel(lambda number: number + 1)(1))"


@pytest.mark.slow
def test_kernels_compile_again_if_their_cache_is_damaged_or_a_neighbour_changes(tmp_path):
    def run():
        assert subprocess.check_output([sys.executable, tmp_path / "kernels.py"], env=environment).strip() == b"2"
        return sorted(tmp_path.rglob("*.nbc"))

    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    (tmp_path / "kernels.py").write_text(KERNEL)
    (cached,) = run()
    content = cached.read_bytes()
    # LLVM would abort on this object file.
    damaged = re.sub(rb"(?s)\x7fELF.{60}", b"\x7fELF" + b"\xff" * 60, content) + b"damaged" * (sys.platform != "linux")
    cached.write_bytes(damaged)
    assert run() == [cached]
    assert cached.read_bytes() != damaged
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"damaged")
    assert run() == [cached]
    assert index.read_bytes() != b"damaged"
    (tmp_path / "helpers.py").write_text("CHANGED = True")
    assert len(run()) == 2


@pytest.mark.slow
def test_kernels_compile_and_are_checked_where_no_cache_can_be_written(tmp_path):
    checks = """
from nlp_pretrain.jit.compiling import check_once
def check():
    print("checked")
check_once(check)
check_once(check)
"""
    (tmp_path / "kernels.py").write_text(KERNEL + checks)
    # A file in each cache folder's place stops even root.
    blocker = tmp_path / "__pycache__"
    blocker.touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker))
    output = subprocess.check_output([sys.executable, tmp_path / "kernels.py"], env=environment)
    assert output.split() == [b"2", b"checked"]


CHECK = """
calls = []
def check(precision):
    calls.append(precision)
    if precision == "wrong":
        raise ArithmeticError
"""


def test_a_check_runs_until_it_passes_and_again_when_anything_it_depends_on_changes(tmp_path, monkeypatch):
    def runs(precision="int8"):
        """As in a new process."""
        monkeypatch.setattr(compiling, "_passed", set())
        compiling._checksum.cache_clear()
        module = runpy.run_path(str(tmp_path / "check.py"))
        check_once(module["check"], precision)
        return bool(module["calls"])

    (tmp_path / "check.py").write_text(CHECK)
    for _ in range(2):
        with pytest.raises(ArithmeticError):
            runs("wrong")
    assert (runs(), runs(), runs("fp32")) == (True, False, True)
    for name in ("VERSIONS", "TARGET"):
        monkeypatch.setattr(compiling, name, ("another",))
        assert (runs(), runs()) == (True, False)
    (tmp_path / "gemm").mkdir()
    (tmp_path / "gemm" / "helpers.py").write_text("CHANGED = True")
    assert (runs(), runs()) == (True, False)


def test_the_checksum_covers_a_kernels_whole_subpackage_and_jit():
    package = ROOT / "nlp_pretrain"
    covered = source_files(package / "engines" / "fused" / "cpu" / "layers")
    for name in ("engines/fused/cpu/gemm/microkernel.py", "engines/fused/dropout.py", "jit/simd.py"):
        assert package / name in covered


def test_only_one_file_imports_numba_or_llvmlite():
    imports = re.compile(r"^\s*(from|import) (numba|llvmlite)\b", re.MULTILINE)
    found = [path for path in (ROOT / "nlp_pretrain").rglob("*.py") if imports.search(path.read_text(encoding="utf-8"))]
    assert found == [ROOT / "nlp_pretrain" / "jit" / "internals.py"]


def test_a_run_says_why_it_will_compile_again(monkeypatch):
    assert "only once" in compiling._compilation_message().text
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert "NUMBA_CACHE_DIR" in compiling._compilation_message().text
