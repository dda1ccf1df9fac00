"""Our optimizers against Thinc's optimizer, called as spaCy calls it."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from thinc.api import SGD, Adam, RAdam

from nlp_pretrain.engines.parameters import Parameters
from nlp_pretrain.jit.thread_pool import ThreadPool
from nlp_pretrain.optim.build import build_optimizer
from nlp_pretrain.optim.cpu_adam import CpuAdam
from nlp_pretrain.optim.registered import create_adamw, create_sgd
from nlp_pretrain.optim.thinc import ThincOptimizer

from ..support import fill_gradients, make_store, tensors


@given(
    settings=st.fixed_dictionaries(
        {
            "learn_rate": st.sampled_from([0.001, 0.05, [0.01, 0.03, 0.002]]),
            "L2": st.sampled_from([0.0, 0.1]),
            "L2_is_weight_decay": st.booleans(),
            "beta1": st.sampled_from([0.5, 0.9]),
            "beta2": st.sampled_from([0.9, 0.999]),
            "eps": st.sampled_from([1e-8, 1e-4]),
            "grad_clip": st.sampled_from([0.0, 0.5]),
            "use_averages": st.booleans(),
        }
    ),
    threads=st.integers(1, 4),
    steps=st.integers(1, 15),
)
def test_adam_and_its_averages_follow_thincs(settings, threads, steps):
    store, reference = make_store(), Adam(**settings)
    expected = [tensor.view(store.values).copy() for tensor in store.tensors]
    with closing(ThreadPool(threads)) as pool:
        optim = build_optimizer(Adam(**settings), store, pool)
        assert isinstance(optim, CpuAdam)
        for step in range(steps):
            fill_gradients(store, step)
            for index, tensor in enumerate(store.tensors):
                expected[index], _ = reference((index, ""), expected[index], tensor.view(store.gradients).copy())
            reference.step_schedules()
            assert optim.step() is not None
            optim.optimizer.step_schedules()
            assert not store.gradients.any()
    averages = list(reference.averages.values()) if settings["use_averages"] else expected
    with optim.averaged():
        for tensor, average in zip(store.tensors, averages, strict=True):
            np.testing.assert_allclose(tensor.node.get_param(tensor.key), average, atol=2e-5, rtol=1e-3)
    for tensor, values in zip(store.tensors, expected, strict=True):
        np.testing.assert_allclose(tensor.node.get_param(tensor.key), values, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("make", [Adam, RAdam, SGD])
def test_an_optimizer_resumes_exactly_from_its_state_dict(make):
    def run(optim, steps):
        for step in steps:
            fill_gradients(optim.parameters, step)
            optim.step()
        return optim.state_dict()

    whole, first, second = (build_optimizer(make(0.01), make_store(), ThreadPool(1)) for _ in range(3))
    assert isinstance(whole, CpuAdam if make is Adam else ThincOptimizer)
    second.load_state_dict(run(first, range(4)))
    np.testing.assert_equal(run(second, range(4, 9)), run(whole, range(9)))


def test_deferring_the_averages_changes_no_bit():
    """Reading the state brings them up to date. The first tensor is skipped in some steps."""
    results = []
    for reads_each_step in (False, True):
        optim = build_optimizer(Adam(0.01), make_store(), ThreadPool(1))
        for step in range(9):
            fill_gradients(optim.parameters, step)
            optim.parameters.reached[0] = step % 3 != 1
            optim.step()
            if reads_each_step:
                optim.state_dict()
        results.append(optim.state_dict())
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("make", [Adam, RAdam])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(make, value):
    optim = build_optimizer(make(0.01), make_store(), ThreadPool(1))
    before = {name: array.copy() for name, array in optim.state_dict().items()}
    fill_gradients(optim.parameters, 0)
    optim.parameters.gradients[7] = value
    assert optim.step() is None
    assert not optim.parameters.gradients.any()
    np.testing.assert_equal(optim.state_dict(), before)


@pytest.mark.parametrize("make", [Adam, RAdam])
def test_a_tensor_that_no_gradient_reaches_is_left_alone(make):
    store = make_store()
    store.reached[0] = False
    optim, before = build_optimizer(make(0.1, L2=0.5), store, ThreadPool(1)), store.values.copy()
    optim.step()
    with optim.averaged():
        unchanged = [np.array_equal(tensor.view(store.values), tensor.view(before)) for tensor in store.tensors[::2]]
    assert unchanged == [True, False]


def test_moments_never_become_denormal():
    optim = build_optimizer(Adam(0.001, beta1=0.5, beta2=0.5), make_store(), ThreadPool(1))
    optim.parameters.gradients.fill(1)
    for _ in range(150):
        optim.step()
        for name, array in optim.state_dict().items():
            if name.startswith("mom"):
                assert ((array == 0) | (np.abs(array) >= np.finfo("f").tiny)).all()


@pytest.mark.parametrize("use_averages", [True, False])
def test_saved_weights_are_the_averages_where_there_are_any(project, use_averages):
    project.run({"pretraining.optimizer.use_averages": use_averages})
    with np.load(max((project.out / "state").iterdir())) as state:
        assert any(name.startswith("averages/") for name in state) == use_averages
        expected = state[f"{'averages' if use_averages else 'values'}/tok2vec.hashembed0.E"]
    assert any(np.array_equal(array, expected) for array in tensors(project.weights()))


def test_schedules_advance(project):
    rate = "pretraining.optimizer.learn_rate"
    project.run({f"{rate}.@schedules": "decaying.v1", f"{rate}.base_rate": 0.01, f"{rate}.decay": 0.1})
    assert [entry["learn_rate"] for entry in project.log] == pytest.approx(
        [0.01 / (1 + 0.1 * (entry["step"] - 1)) for entry in project.log]
    )


@pytest.mark.parametrize("max_norm", [None, 0.3])
def test_adamw_and_global_clipping_are_the_same_fused_or_not(max_norm):
    def make():
        return create_adamw(0.01, weight_decay=0.5, embed_rate_factor=3.0, grad_clip=0.2)

    with closing(ThreadPool(2)) as pool:
        both = (
            CpuAdam(make(), make_store(), max_norm, pool=pool),
            ThincOptimizer(make(), make_store(), max_norm),
        )
        for step in range(6):
            for optim in both:
                fill_gradients(optim.parameters, step)
                expected = np.linalg.norm(optim.parameters.gradients)
                assert optim.step() == pytest.approx(expected, rel=1e-4)
    for name, array in both[0].state_dict().items():
        np.testing.assert_allclose(array, both[1].state_dict()[name], rtol=1e-3, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("is_fused", [True, False])
def test_adamw_spares_biases_and_norms_and_has_a_rate_for_embeddings(project, is_fused):
    with project.parts() as parts:
        store = Parameters(parts.model.pipeline.tok2vec, {"head": parts.model.head})
    store.reached[:] = True
    optimizer = create_adamw(0.01, weight_decay=0.5, embed_rate_factor=3.0, grad_clip=0.0)
    optim = CpuAdam(optimizer, store, None, pool=ThreadPool(1)) if is_fused else ThincOptimizer(optimizer, store, None)
    store.values.fill(1)
    store.gradients.fill(1)
    optim.step()
    # Adam's first step is the rate itself.
    expected = {"E": 0.97 * (1 - 0.015), "W": 0.99 * (1 - 0.005), "b": 0.99, "G": 0.99}
    for tensor in store.tensors:
        np.testing.assert_allclose(tensor.view(store.values), expected[tensor.key], rtol=1e-5, err_msg=tensor.name)


@pytest.mark.parametrize("nesterov", [True, False])
def test_sgd_with_momentum_and_a_global_clip(nesterov):
    store = make_store()
    optim = build_optimizer(create_sgd(0.1, 0.8, nesterov, grad_clip=0.0), store, ThreadPool(1), max_norm=2.0)
    expected, velocity = store.values.copy(), 0
    for step in range(5):
        fill_gradients(store, step)
        gradient = store.gradients * 2 / max(2, np.linalg.norm(store.gradients))
        velocity = 0.8 * velocity + gradient
        expected -= 0.1 * (gradient + 0.8 * velocity if nesterov else velocity)
        optim.step()
    np.testing.assert_allclose(store.values, expected, atol=1e-6)
