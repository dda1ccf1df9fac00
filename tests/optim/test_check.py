"""Our Adam's self-check, and falling back to Thinc's when it fails."""

import numpy as np
import pytest

from nlp_pretrain import PretrainError
from nlp_pretrain.engines.fused.cuda import device as cuda_device
from nlp_pretrain.engines.fused.cuda.device import kernel_source
from nlp_pretrain.optim import cpu_adam

from ..engines.networks import (
    forget_passed_checks,
)
from ..support import (
    tensors,
)

SHORT = {"run.max_steps": 3}


def assert_falls_back_to_thincs(project, where, **options):
    with pytest.raises(PretrainError, match=f"fused Adam can't be used on this {where}: it disagrees with Thinc's"):
        project.run({"run.engine": "fused"}, **options)
    assert not project.out.exists()
    assert project.run(SHORT, **options)["engine"] == "fused"
    assert "Thinc's optimizer, which is slower, runs instead" in project.warnings


@pytest.mark.parametrize("fault", ["swapped moments", "no averages"])
def test_a_wrong_kernel_on_the_cpu_is_not_trained_with(project, monkeypatch, fault):
    def faulty(chunks, state):
        if fault == "no averages":
            return update(chunks, state._replace(averages=state.averages.copy()))
        return update(chunks, state._replace(mom1=state.mom2, mom2=state.mom1))

    update = cpu_adam._update
    with monkeypatch.context() as patch:
        forget_passed_checks(patch)
        patch.setattr(cpu_adam, "_update", faulty)
        assert_falls_back_to_thincs(project, "CPU")
    project.run(SHORT, project.folder / "right")
    assert not project.warnings
    expected = tensors((project.folder / "right" / "model-last.bin").read_bytes())
    for actual, right in zip(tensors(project.weights()), expected, strict=True):
        np.testing.assert_allclose(actual, right, atol=1e-3)


@pytest.mark.slow
def test_a_wrong_kernel_on_the_gpu_is_not_trained_with(project, emulated, monkeypatch):
    source = kernel_source().replace("moved - own[DECAY] * moved", "moved")
    monkeypatch.setattr(cuda_device, "kernel_source", lambda: source)
    assert_falls_back_to_thincs(project, "GPU", gpu_id=0)
