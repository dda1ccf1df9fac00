"""The fused engine against the generic one, and both against finite differences."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ...support import (
    EMBED,
    ENCODE,
)
from ..networks import (
    OBJECTIVES,
    assert_same_gradients,
    cases,
    engine_of,
    project_of,
    train,
    two_heads,
)


@given(cases(), st.integers(1, 5))
@pytest.mark.slow
def test_fused_equals_generic(vectors, case, threads):
    with project_of(case, vectors) as (project, overrides):
        with engine_of(project, overrides | {"run.engine": "generic"}) as (generic, store, batch):
            (expected_score, expected), evaluated = train(generic, store, batch), generic.evaluate(batch)
        with engine_of(project, overrides, threads) as (fused, store, batch):
            assert (fused.name, generic.name) == ("fused", "generic")
            # Twice, since the second pass finds the buffers used.
            for _ in range(2):
                score, gradients = train(fused, store, batch)
                assert score.tokens == expected_score.tokens == fused.count(batch)
                assert score.loss == pytest.approx(expected_score.loss, rel=1e-4)
                assert_same_gradients(store, gradients, expected)
            assert fused.evaluate(batch).loss == pytest.approx(evaluated.loss, rel=1e-4)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("name", ["fused", "generic"])
@pytest.mark.slow
def test_gradients_match_finite_differences_under_dropout(project, vectors, name, objective):
    # With one piece, a maxout has no kinks for a difference to step over.
    overrides = OBJECTIVES[objective] | {
        "pretraining.dropout": 0.3,
        "paths.vectors": vectors["default"],
        f"{EMBED}.include_static_vectors": True,
        f"{ENCODE}.maxout_pieces": 1,
        "pretraining.objective.maxout_pieces": 1,
        "run.mask_rate": 0.4,
    }
    with engine_of(project, overrides | {"run.engine": name}) as (engine, store, batch):
        _, gradients = train(engine, store, batch)
        for tensor in store.tensors:
            values, gradient = tensor.view(store.values), tensor.view(gradients) / 0.1
            norm, before, losses = np.linalg.norm(gradient), values.copy(), []
            for step in (0.004, -0.004):
                values[...] = before + step * gradient / norm
                losses.append(engine.train(batch, 1.0).loss)
            values[...] = before
            assert (losses[0] - losses[1]) / 0.008 == pytest.approx(norm, rel=0.03), tensor.name


def test_dropout_does_not_depend_on_the_sharding(project):
    with engine_of(project, {}) as built:
        (plain_score, plain), results = train(*built), []
    for threads in (1, 4):
        with engine_of(project, {"pretraining.dropout": 0.3}, threads) as (engine, store, batch):
            results.append(train(engine, store, batch))
            assert engine.evaluate(batch).loss == pytest.approx(plain_score.loss, rel=1e-6)
            assert np.linalg.norm(results[-1][1] - plain) > 0.2 * np.linalg.norm(plain)
    assert_same_gradients(store, results[0][1], results[1][1])


def test_gradients_accumulate(project):
    for name in ("fused", "generic"):
        with engine_of(project, {"run.engine": name}) as (engine, store, batch):
            _, once = train(engine, store, batch)
            engine.train(batch, 0.1)
            assert_same_gradients(store, store.gradients, 2 * once)


def assert_two_heads_equal_the_generic_engines(project, **options):
    with engine_of(project, {"run.engine": "generic"}, heads=two_heads) as (generic, store, batch):
        expected_score, expected = train(generic, store, batch)
        evaluated = generic.evaluate(batch)
    assert {tensor.name.partition(".")[0] for tensor in store.tensors} == {"tok2vec", "cloze", "tagger"}
    assert all(tensor.view(expected).any() for tensor in store.tensors)
    with engine_of(project, {}, heads=two_heads, **options) as (fused, store, batch):
        score, gradients = train(fused, store, batch)
        assert score.tokens == expected_score.tokens == len(batch)
        assert score.loss == pytest.approx(expected_score.loss, rel=1e-4)
        assert_same_gradients(store, gradients, expected)
        assert astuple(fused.evaluate(batch)) == pytest.approx(astuple(evaluated), rel=1e-4)


def test_named_heads_share_one_encoder_pass_on_a_cpu(project):
    assert_two_heads_equal_the_generic_engines(project, threads=3)


@pytest.mark.slow
def test_named_heads_share_one_encoder_pass_on_a_gpu(project, gpu):
    assert_two_heads_equal_the_generic_engines(project, gpu_id=0)


def test_the_gradient_under_two_heads_is_the_sum_of_their_own(project):
    def encoder_gradient(names):
        def heads(parts):
            return [{name: each[name] for name in names} for each in two_heads(parts)]

        with engine_of(project, {"run.engine": "generic"}, heads=heads) as (engine, store, batch):
            for tensor in store.tensors:
                seed = list(tensor.name.encode())
                tensor.view(store.values)[...] = np.random.default_rng(seed).normal(0, 0.3, tensor.shape)
            return store.tensors[0].view(train(engine, store, batch)[1])

    expected = encoder_gradient(["cloze"]) + encoder_gradient(["tagger"])
    np.testing.assert_allclose(encoder_gradient(["cloze", "tagger"]), expected, atol=1e-4 * np.abs(expected).max())
