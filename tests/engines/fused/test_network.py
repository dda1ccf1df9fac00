"""The fused engine against the generic one, and both against finite differences."""

from dataclasses import astuple

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from nlp_pretrain.engines.corrections import correct_gradients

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
            for step in (0.001, -0.001):
                values[...] = before + step * gradient / norm
                losses.append(engine.train(batch, 1.0).loss)
            values[...] = before
            assert (losses[0] - losses[1]) / 0.002 == pytest.approx(norm, rel=0.03), tensor.name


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


CHARACTERS = {"@architectures": "spacy.CharacterEmbed.v2", "width": 12, "rows": 50, "nM": 5, "nC": 6}
MISH = {"@architectures": "spacy.MishWindowEncoder.v2", "width": 12, "depth": 3, "window_size": 1}
VECTORS = {"include_static_vectors": True}
OTHER_NETWORKS = {
    "characters": {EMBED: CHARACTERS | {"include_static_vectors": False}},
    "characters and mish": {EMBED: CHARACTERS | VECTORS, ENCODE: MISH | {"window_size": 2}},
    "mish": {ENCODE: MISH, **OBJECTIVES[next(iter(OBJECTIVES))]},
    "v1": {f"{EMBED}.@architectures": "spacy.MultiHashEmbed.v1", f"{EMBED}.include_static_vectors": True},
    "v1 of characters and mish": {
        "components.tok2vec.model.@architectures": "spacy.Tok2Vec.v1",
        EMBED: CHARACTERS | VECTORS | {"@architectures": "spacy.CharacterEmbed.v1"},
        ENCODE: MISH | {"@architectures": "spacy.MishWindowEncoder.v1"},
    },
}


def assert_equals_the_generic_engine(project, vectors, name, **options):
    overrides = OTHER_NETWORKS[name] | {"paths.vectors": vectors["default"], "run.mask_rate": 0.6}
    with engine_of(project, overrides | {"run.engine": "generic"}) as built:
        expected_score, expected = train(*built)
    with engine_of(project, overrides | {"run.engine": "fused"}, **options) as (fused, store, batch):
        assert all(tensor.view(expected).any() for tensor in store.tensors)
        for _ in range(2):
            score, gradients = train(fused, store, batch)
            assert score.loss == pytest.approx(expected_score.loss, rel=1e-4)
            assert_same_gradients(store, gradients, expected)


@pytest.mark.parametrize("name", OTHER_NETWORKS)
def test_spacys_other_networks_on_a_cpu(project, vectors, name):
    assert_equals_the_generic_engine(project, vectors, name, threads=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["characters and mish", "v1"])
def test_spacys_other_networks_on_a_gpu(project, vectors, gpu, name):
    assert_equals_the_generic_engine(project, vectors, name, gpu_id=0)


def test_the_corrected_character_layer_gives_spacys_outputs_and_sums_every_tokens_gradient():
    docs = [spacy.blank("en")("aa aa é")]
    layer = spacy.registry.get("layers", "spacy.CharEmbed.v1")(nM=3, nC=4).initialize()
    layer.get_param("E")[...] = np.random.default_rng(0).random((4, 256, 3))
    (expected,), backprop = layer(docs, is_train=True)
    backprop([np.ones_like(expected)])
    assert layer.get_grad("E")[0, ord("a"), 0] == 1
    layer.get_grad("E").fill(0)
    correct_gradients(layer)
    (outputs,), backprop = layer(docs, is_train=True)
    backprop([np.ones_like(outputs)])
    assert (outputs.tolist(), layer.get_grad("E")[0, ord("a"), 0]) == (expected.tolist(), 2)
