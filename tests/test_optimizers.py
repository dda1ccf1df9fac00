"""Our updaters against Thinc's optimizer, called as spaCy calls it."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from thinc.api import SGD, Adam, RAdam

from nlp_pretrain.jit.team import Team
from nlp_pretrain.training.adam import FusedAdam
from nlp_pretrain.training.optimizers import ThincUpdater, build_updater

from .support import fill_gradients, make_store, tensors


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
    expected = [tensor.of(store.values).copy() for tensor in store.tensors]
    with closing(Team(threads)) as team:
        updater = build_updater(Adam(**settings), store, team)
        assert isinstance(updater, FusedAdam)
        for step in range(steps):
            fill_gradients(store, step)
            for index, tensor in enumerate(store.tensors):
                expected[index], _ = reference((index, ""), expected[index], tensor.of(store.gradients).copy())
            reference.step_schedules()
            assert updater.update() is not None
            updater.advance_schedules()
            assert not store.gradients.any()
    averages = list(reference.averages.values()) if settings["use_averages"] else expected
    with updater.averaged():
        for tensor, average in zip(store.tensors, averages, strict=True):
            np.testing.assert_allclose(tensor.node.get_param(tensor.key), average, atol=2e-5, rtol=1e-3)
    for tensor, values in zip(store.tensors, expected, strict=True):
        np.testing.assert_allclose(tensor.node.get_param(tensor.key), values, atol=2e-5, rtol=1e-3)


@pytest.mark.parametrize("make", [Adam, RAdam, SGD])
def test_an_updater_goes_on_exactly_from_its_arrays(make):
    def run(updater, steps):
        for step in steps:
            fill_gradients(updater.parameters, step)
            updater.update()
        return updater.to_arrays()

    whole, first, second = (build_updater(make(0.01), make_store(), Team(1)) for _ in range(3))
    assert isinstance(whole, FusedAdam if make is Adam else ThincUpdater)
    second.from_arrays(run(first, range(4)))
    np.testing.assert_equal(run(second, range(4, 9)), run(whole, range(9)))


@pytest.mark.parametrize("make", [Adam, RAdam])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_changes_nothing(make, value):
    updater = build_updater(make(0.01), make_store(), Team(1))
    before = {name: array.copy() for name, array in updater.to_arrays().items()}
    fill_gradients(updater.parameters, 0)
    updater.parameters.gradients[7] = value
    assert updater.update() is None
    assert not updater.parameters.gradients.any()
    np.testing.assert_equal(updater.to_arrays(), before)


@pytest.mark.parametrize("make", [Adam, RAdam])
def test_a_tensor_that_no_gradient_reaches_is_left_alone(make):
    store = make_store()
    store.reached[0] = False
    updater, before = build_updater(make(0.1, L2=0.5), store, Team(1)), store.values.copy()
    updater.update()
    with updater.averaged():
        unchanged = [np.array_equal(tensor.of(store.values), tensor.of(before)) for tensor in store.tensors[::2]]
    assert unchanged == [True, False]


def test_moments_never_become_denormal():
    updater = build_updater(Adam(0.001, beta1=0.5, beta2=0.5), make_store(), Team(1))
    updater.parameters.gradients.fill(1)
    for _ in range(150):
        updater.update()
        for name, array in updater.to_arrays().items():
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
