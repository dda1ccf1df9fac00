"""The GPU's kernels and engine against the CPU's."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nlp_pretrain.engines.fused.cuda.device import CudaDevice, component_source, kernel_source
from nlp_pretrain.engines.fused.cuda.tokens import TokenSource

from ....emulation.cupy import BF16, FP16, widen
from ....emulation.kernels import signatures
from ....support import (
    EMBED,
    json_lines,
    make_texts,
)
from ...networks import (
    OBJECTIVES,
    assert_same_gradients,
    cases,
    engine_of,
    project_of,
    train,
)

pytestmark = pytest.mark.slow


def on_host(array):
    return array.get(out=np.empty(array.shape, array.dtype), blocking=True)


def skip_without(precision, gpu):
    if precision == "bf16" and int(gpu.cuda.Device().compute_capability) < 80:
        pytest.skip("this GPU has no bf16")


@pytest.mark.parametrize(
    ("source", "min_kernels", "architecture"),
    [(kernel_source, 16, each) for each in (75, 80, 86, 89, 90, 100, 120)]
    + [(component_source, 9, each) for each in (75, 120)],
)
def test_nvrtc_compiles_every_kernel_without_a_warning(source, min_kernels, architecture):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs NVRTC, which NVIDIA has for Linux and Windows")
    _, program = nvrtc.nvrtcCreateProgram(source().encode(), b"kernels.cu", 0, [], [])
    # The last two are CuPy's.
    options = [f"--gpu-architecture=sm_{architecture}".encode(), b"--std=c++17", b"-ftz=true"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.rstrip(b"\0").decode()) == (nvrtc.nvrtcResult.NVRTC_SUCCESS, "")
    binary = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, binary)
    assert len(names := signatures(source())) >= min_kernels
    assert all(f".text.{name}\0".encode() in binary for name in names)


@settings(max_examples=20)
@given(cases(), st.sampled_from([0.0, 0.3]))
def test_the_gpus_network_equals_the_cpus_dropout_and_all(gpu, vectors, case, dropout):
    with project_of(case, vectors) as (project, overrides):
        overrides |= {"pretraining.dropout": dropout}
        with engine_of(project, overrides) as (engine, store, batch):
            (expected_score, expected), evaluated = train(engine, store, batch), engine.evaluate(batch)
        with engine_of(project, overrides, gpu_id=0) as (engine, store, batch):
            score, gradients = train(engine, store, batch)
            assert astuple(score) == pytest.approx(astuple(expected_score), rel=1e-4)
            assert_same_gradients(store, gradients, expected)
            assert astuple(engine.evaluate(batch)) == pytest.approx(astuple(evaluated), rel=1e-4)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.02), ("fp16", 0.003)])
@pytest.mark.parametrize("objective", ["characters", "L2", "contexts and words"])
def test_16_bits_give_nearly_the_same_and_repeat_exactly(project, gpu, vectors, precision, tolerance, objective):
    skip_without(precision, gpu)
    overrides = OBJECTIVES[objective] | {"paths.vectors": vectors["default"], f"{EMBED}.include_static_vectors": True}
    overrides |= {"pretraining.batcher.size": 300}
    with engine_of(project, overrides) as built:
        expected_score, expected = train(*built)
    with engine_of(project, overrides | {"run.precision": precision}, gpu_id=0) as built:
        (score, gradients), again = train(*built), train(*built)
    assert score.loss == pytest.approx(expected_score.loss, rel=tolerance) and score.loss != expected_score.loss
    # A maxout's piece that wins by less than the rounding moves the gradient by the rounding's square root.
    assert np.linalg.norm(gradients - expected) < 2 * tolerance**0.5 * np.linalg.norm(expected)
    np.testing.assert_equal(again, (score, gradients))


@pytest.mark.parametrize(("precision", "kind", "bits"), [("bf16", BF16, 8), ("fp16", FP16, 11)])
def test_casting_rounds_to_the_nearest_and_keeps_what_is_not_finite(gpu, precision, kind, bits):
    skip_without(precision, gpu)
    device, step = CudaDevice(precision), 2.0**-bits
    device.compile()
    widest_nan = np.array(2**32 - 1, np.uint32).view("f")
    pairs = [(1 + step, 1), (1 + 3 * step, 1 + 4 * step), (-1 - 1.01 * step, -1 - 2 * step), (widest_nan, np.nan)]
    values, expected = zip(*pairs, (-np.inf, -np.inf), (3.4e38, np.inf), (0, 0), strict=True)
    out = gpu.empty(len(values), np.uint16)
    device.for_items("cast", len(values), device.upload(values, "f"), len(values), device.format, out)
    np.testing.assert_equal(widen(on_host(out), kind), expected)


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("rate", [1e-6, 0.5])
def test_the_gpu_masks_as_the_host_does(project, gpu, monkeypatch, has_room, rate):
    other = project.write("valid.jsonl", json_lines([text.upper() for text in make_texts(9)]))
    device = CudaDevice("fp32")
    device.compile()
    if not has_room:
        monkeypatch.setattr(device, "free_bytes", int)
    with project.parts({"run.valid": str(other), "run.mask_rate": rate, "pretraining.batcher.size": 600}) as parts:
        source = TokenSource(device, parts.corpus)
        for batch in [*parts.batches.epoch(1), *parts.batches.validation()]:
            tokens = list(map(on_host, source.tokens(batch)))
            assert ("masked" not in vars(batch)) == has_room
            expected = np.cumsum(batch.lengths), batch.words, batch.inputs, batch.spaces, batch.masked
            np.testing.assert_equal(tokens, expected)
