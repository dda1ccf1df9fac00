"""The kernels, compiled for processors other than this one."""

import json
import os
import platform
import re
import subprocess
import sys

import pytest

from nlp_pretrain.jit.target import LANES

from ....support import (
    ENCODE,
    ROOT,
    json_lines,
    make_texts,
    read_json_lines,
)

pytestmark = pytest.mark.slow


COMPILE_ONLY = """
import numba
from nlp_pretrain.engines.fused.cpu.gemm.packing import finish_panels
from nlp_pretrain.engines.fused.cpu.gemm.microkernel import gemm
from nlp_pretrain.jit.compiling import _OPTIONS, KernelPipeline
for first, second in [("f4", "f4"), ("i2", "i2"), ("u2", "u2"), ("u1", "i1")]:
    signature = f"void({first}[:, ::1], f4[::1], i8, {second}[:, :, ::1], f4[:, ::1], i8[::1])"
    build = numba.njit(signature, pipeline_class=KernelPipeline, **_OPTIONS)
    built = build(lambda a, steps, n, b, out, q: gemm(a, steps, n, n, b, steps[0], out, q))
    print(built.inspect_asm(built.signatures[0]))
numba.njit("f4(i1[:, :, ::1], i8)")(lambda panels, n_terms: finish_panels(panels, n_terms))
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="compiles for x86")
@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [
        ("skylake-avx512", "+avx512f,+avx512bw", {"vpmaddwd", "vpmaddubsw"}),
        ("sapphirerapids", "+avx512f,+avx512bw,+avx512vnni,+avx512bf16", {"vpdpwssd", "vpdpbusd", "vdpbf16ps"}),
        ("alderlake", "+avxvnni", {"vpdpwssd", "vpdpbusd"}),
    ],
)
def test_the_gemms_compile_to_each_x86_processors_own_instructions(name, features, expected):
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": f"+64bit,+avx2,+fma,{features}"}
    assembly = subprocess.check_output([sys.executable, "-c", COMPILE_ONLY], env=os.environ | target, encoding="utf-8")
    register = "zmm" if "avx512" in features else "ymm"
    assert set(re.findall(rf"(vpmadd\w+|vp?dp\w+)\s.*{register}", assembly)) == expected
    # Without the prefix, the instruction would be AVX-512's.
    assert ("{vex}" in assembly) == ("avxvnni" in features)
    # No vector is spilt in the loop along K. Only bf16 on AVX2, which widens its operands, has too few registers.
    loops = [block for block in re.split(r"\n\.LBB|\n\tj", assembly) if block.count("\tprefetch") > 1]
    spills = [bool(re.search(r"\tv.*\(%rsp\)", loop)) for loop in loops]
    assert spills == [False, False, register == "ymm", False]


def test_every_kernel_compiles_for_arm_and_the_gemms_use_its_dot_product(tmp_path):
    command = [sys.executable, "-m", f"{__package__}.cross_compile", tmp_path]
    assert subprocess.check_output(command, cwd=ROOT, encoding="utf-8").splitlines()[-1] == "Not compiled:"
    files = list(tmp_path.glob("*.s"))
    assert len(files) > 40
    with_sdot = {path.stem.rpartition("_")[0] for path in files if "sdot" in path.read_text()}
    gemms = {"maxout__maxout", "maxout__backprop_maxout", "linear_linear", "linear_backprop_linear"}
    assert with_sdot >= gemms | {"weights_add_weight_gradients"}


@pytest.mark.parametrize("processor", ["with no extensions", "with other vectors"])
def test_another_processor_learns_the_same(project, tmp_path, processor):
    """The second has AVX-512's tiles with 32-bit sums or, on such a machine, AVX2's tiles with half sums."""
    project.write("corpus.jsonl", json_lines(make_texts(200)))
    overrides = {f"{ENCODE}.width": 40, "pretraining.max_epochs": 1}
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    start = ""
    if processor == "with no extensions":
        environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    else:
        lanes = 8 if LANES == 16 else 16
        start = f"from nlp_pretrain.jit import target; target.LANES = {lanes}; target.N_VECTORS = {2 * lanes}; "
        start += "target.FEATURES -= {'avxvnni', 'dotprod'}; "
        overrides |= {"run.precision": "int8"}
        # This halves the time to compile. For a processor with no extensions, it makes the test much slower.
        environment |= {"NUMBA_OPT": "0"}
    words = project.command(*(f"--{name}={json.dumps(value)}" for name, value in overrides.items()))[3:]
    # The other test processes have the other cores.
    alone = "from nlp_pretrain.jit import parallel; parallel._MAX_PROCESSES = 1; "
    command = [sys.executable, "-c", f"{start}{alone}from nlp_pretrain.cli import main; main()", *words]
    assert "Compiling for this processor" in subprocess.check_output(command, env=environment, encoding="utf-8")
    summary = json.loads((project.out / "summary.json").read_text())
    assert (summary["engine"], summary["precision"]) == ("fused", overrides.get("run.precision", "fp32"))
    project.run(overrides | {"run.precision": "fp32"}, tmp_path / "here")
    (expected,), (actual,) = read_json_lines(tmp_path / "here" / "log.jsonl"), project.log
    assert actual["valid_loss"] == pytest.approx(expected["valid_loss"], rel=1e-3 if start else 1e-5)
