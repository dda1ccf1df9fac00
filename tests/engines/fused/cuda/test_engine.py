"""Whole runs with --gpu-id, and what they do when the GPU fails."""

import shutil

import numpy as np
import pytest

from nlp_pretrain import ConfigError, PretrainError
from nlp_pretrain.checkpoint.archive import read_checkpoint
from nlp_pretrain.engines.fused.cuda import device as cuda_device
from nlp_pretrain.engines.fused.cuda.device import CudaDevice, Readback
from nlp_pretrain.engines.fused.cuda.ops import CudaOps

from ....emulation.cupy import emulate, waits_in_steps
from ....support import (
    interrupt,
    metrics,
    mix,
    outcome,
    read_json_lines,
    tensors,
)
from ...networks import (
    OBJECTIVES,
    assert_same_gradients,
    engine_of,
    train,
)

pytestmark = pytest.mark.slow

SHORT = {"pretraining.max_epochs": 2}
FP32 = SHORT | {"run.precision": "fp32"}


def losses(folder):
    return [entry[key] for entry in read_json_lines(folder / "log.jsonl") for key in ("epoch_loss", "valid_loss")]


@pytest.mark.parametrize(
    "overrides",
    [{}, {"run.accumulate": 3, "pretraining.optimizer.@optimizers": "nlp_pretrain.SGD.v1"}],
    ids=["Adam", "SGD over three batches"],
)
def test_a_run_moves_between_cpu_and_gpu_and_learns_the_same(project, gpu, overrides):
    project.run(FP32 | overrides | {"pretraining.max_epochs": 1})
    moved = shutil.copytree(project.out, project.folder / "moved")
    project.run(FP32 | overrides | {"pretraining.max_epochs": 3})
    summary = project.run(FP32 | overrides, moved, gpu_id=0)
    assert (summary["engine"], project.warnings) == ("fused", "")
    project.run(FP32 | overrides | {"pretraining.max_epochs": 3}, moved)
    assert losses(moved) == pytest.approx(losses(project.out), rel=1e-4)
    for actual, expected in zip(tensors((moved / "model2.bin").read_bytes()), tensors(project.weights()), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_resuming_on_a_gpu_is_exact(project, gpu, precision):
    overrides = SHORT | {"run.precision": precision, "run.report_every": 3}
    project.run(overrides, project.folder / "whole", gpu_id=0)
    interrupt(project, 2, overrides, gpu_id=0)
    project.run(overrides, gpu_id=0)
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert losses(project.out)[-1] < losses(project.out)[1]


def test_the_generic_engine_runs_on_a_gpu_with_none_of_our_kernels(project, gpu, monkeypatch):
    monkeypatch.delattr(CudaDevice, "compile")
    assert project.run(SHORT | {"run.engine": "generic", "run.precision": "fp16"}, gpu_id=0)["precision"] == "fp32"
    assert "has no effect" in project.warnings and losses(project.out)[-1] < losses(project.out)[1]


def test_the_host_reads_nothing_until_it_has_queued_more_work(project, emulated, monkeypatch):
    calls = []

    def noted(method):
        return lambda *arguments: calls.append(method.__name__) or method(*arguments)

    for owner, name in [(Readback, "send"), (Readback, "read"), (CudaOps, "add_gradients")]:
        monkeypatch.setattr(owner, name, noted(getattr(owner, name)))
    assert waits_in_steps(project, {"run.max_steps": 3})[1:] == [["synchronize", "synchronize"]] * 2
    # The loss is sent, and read after the backward pass with the last step's norm. Then this step's norm is sent.
    assert " ".join(["send add_gradients read read send"] * 2) in " ".join(calls)


@pytest.mark.parametrize(("capability", "precision"), [("120", "bf16"), ("80", "bf16"), ("75", "fp16"), ("61", "fp32")])
def test_auto_takes_the_precision_that_the_gpu_is_fast_in(project, emulated, monkeypatch, capability, precision):
    emulate(monkeypatch, capability)
    assert project.run({"run.max_steps": 1}, gpu_id=0)["precision"] == precision


def test_a_precision_that_the_device_lacks_is_refused(project, emulated, monkeypatch):
    emulate(monkeypatch, "75")
    with pytest.raises(ConfigError, match=r"capability 8\.0, and this one has 7\.5"):
        project.run({"run.precision": "bf16"}, gpu_id=0)
    with pytest.raises(ConfigError, match="--gpu-id"):
        project.run({"run.precision": "fp16"})


@pytest.mark.parametrize("optimizer", ["Adam.v1", "nlp_pretrain.SGD.v1"])
def test_an_overflow_in_fp16_skips_a_step_and_lowers_the_loss_scale(project, gpu, optimizer):
    heavy = mix({"a": 1000}, a=("Words", {"n_words": 20, "n_endings": 5}))
    overrides = heavy | SHORT | {"run.precision": "fp16", "pretraining.optimizer.@optimizers": optimizer}
    project.run(overrides, project.folder / "whole", gpu_id=0)
    assert project.warnings.startswith("Skipped step 0:") and "Skipped step 3" not in project.warnings
    interrupt(project, 1, overrides, gpu_id=0)
    assert read_checkpoint(max((project.out / "state").glob("*.zip"))).state_dict["loss_level"] == -3
    project.run(overrides, gpu_id=0)
    assert outcome(project.out) == outcome(project.folder / "whole")
    assert metrics(project)[-1]["grad_norm"] > 0 and losses(project.out)[-1] < losses(project.out)[1]


@pytest.mark.parametrize("failure", [MemoryError(), RuntimeError("CUDA out of memory")])
def test_out_of_memory_the_batch_is_run_in_parts(project, gpu, monkeypatch, failure):
    overrides, events, launch = OBJECTIVES["contexts and words"] | {"pretraining.dropout": 0.3}, [], CudaDevice.for_rows

    def fail_late(self, name, n_rows, *arguments):
        # By now, some of the shard's gradients are made.
        if name == "backprop_embed" and n_rows > limit:
            raise failure
        launch(self, name, n_rows, *arguments)

    with engine_of(project, overrides, gpu_id=0, emit=events.append) as (engine, store, batch):
        expected_score, expected = train(engine, store, batch)
        monkeypatch.setattr(CudaDevice, "for_rows", fail_late)
        limit = 200
        score, gradients = train(engine, store, batch)
        assert (score.tokens, score.loss) == (expected_score.tokens, pytest.approx(expected_score.loss))
        assert_same_gradients(store, gradients, expected)
        assert ["in parts" in event.text for event in events] == [True]
        limit = 0
        with pytest.raises(PretrainError, match="out of memory, even for a few words"):
            train(engine, store, batch)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("float(weight) * loss);", "1.1f * loss);", "its loss is"),
        ("sum += d_out[i * width + j];", "sum -= d_out[i * width + j];", "its gradient of tok2vec"),
        ("(unsigned short)bf16", "0", "in bf16"),
        ("KERNEL embed(", "KERNEL embed(no such type, ", "don't compile"),
    ],
)
def test_kernels_that_are_wrong_are_not_trained_with(project, emulated, monkeypatch, right, wrong, message):
    source = cuda_device.kernel_source()
    monkeypatch.setattr(cuda_device, "kernel_source", lambda: source.replace(right, wrong))
    with pytest.raises(PretrainError, match=message):
        project.run({"run.engine": "fused"}, gpu_id=0)
    assert not project.out.exists()
    assert project.run({"run.max_steps": 3}, gpu_id=0)["engine"] == "generic"
    assert message in project.warnings
    project.run({"run.max_steps": 3, "run.engine": "generic"}, project.folder / "generic", gpu_id=0)
    assert losses(project.out) == pytest.approx(losses(project.folder / "generic"), rel=1e-5)
