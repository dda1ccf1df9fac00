"""The GPU's Adam against the CPU's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from thinc.api import Adam

from nlp_pretrain.engines.device import use_device
from nlp_pretrain.engines.fused.cuda.device import CudaDevice
from nlp_pretrain.jit.thread_pool import ThreadPool
from nlp_pretrain.optim.build import build_optimizer
from nlp_pretrain.optim.cuda_adam import CudaAdam
from nlp_pretrain.optim.registered import create_adamw

from ..support import (
    fill_gradients,
    make_store,
)


@pytest.mark.slow
@settings(max_examples=15)
@given(
    make=st.sampled_from(
        [
            lambda: Adam(0.01),
            lambda: Adam([0.01, 0.03, 0.002], L2=0.1, L2_is_weight_decay=False, grad_clip=0.0, use_averages=False),
            lambda: Adam(0.05, L2=0.1, beta1=0.5, beta2=0.9, eps=1e-4, grad_clip=0.5),
            lambda: create_adamw(0.01, weight_decay=0.5),
        ]
    ),
    max_norm=st.sampled_from([None, 0.7]),
    steps=st.lists(st.sampled_from(["usual", "usual", "not finite", "all reached"]), min_size=1, max_size=6),
)
def test_the_gpus_adam_follows_the_cpus(gpu, make, max_norm, steps):
    cpu = build_optimizer(make(), make_store(), ThreadPool(1), max_norm)
    with use_device(0, None):
        store = make_store()
        store.device = CudaDevice("fp32")
        on_gpu = build_optimizer(make(), store, ThreadPool(1), max_norm)
    assert isinstance(on_gpu, CudaAdam)
    on_gpu.load_state_dict(cpu.state_dict())
    cpu.parameters.reached[1] = False
    for step, kind in enumerate(steps):
        fill_gradients(cpu.parameters, step)
        cpu.parameters.reached |= kind == "all reached"
        cpu.parameters.tensors[1].view(cpu.parameters.gradients)[...] *= cpu.parameters.reached[1]
        cpu.parameters.gradients[3] = np.inf if kind == "not finite" else 0
        store.gradients[...], store.reached[:] = store.ops.asarray(cpu.parameters.gradients), cpu.parameters.reached
        norm = cpu.step()
        assert on_gpu.step()() == (None if kind == "not finite" else pytest.approx(norm, rel=1e-5))
        assert not store.gradients.any()
        for optim in (cpu, on_gpu):
            optim.optimizer.step_schedules()
    actual, expected = on_gpu.state_dict(), cpu.state_dict()
    assert actual.keys() == expected.keys()
    for name, array in actual.items():
        np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=1e-6, err_msg=name)
