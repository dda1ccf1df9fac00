"""The fused engine against the generic one, and both against finite differences."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from thinc.api import Model

from nlp_pretrain.engines.fused.cpu import embedding
from nlp_pretrain.engines.fused.cpu.shards import Layout, Lists, divide
from nlp_pretrain.engines.fused.dropout import Drop
from nlp_pretrain.engines.fused.recognise import Unrecognised, recognise
from nlp_pretrain.jit.calls import Task

from ..support import EMBED, ENCODE, json_lines, make_texts
from .networks import OBJECTIVES, assert_same_gradients, cases, engine_of, project_of, train


@given(cases(), st.integers(1, 5))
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
            values, gradient = tensor.of(store.values), tensor.of(gradients) / 0.1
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


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_are_fair_and_independent(rate):
    def mask(key):
        out = np.empty((4000, 96), "f")
        drop = Drop(np.array([4000, *range(4000)]), np.array([key, rate]))
        Task([embedding.spread(np.ones((1, 96), "f"), np.zeros(4000, np.int64), drop, out)]).run()
        return out

    first, second = mask(1), mask(2)
    assert np.unique(first) == pytest.approx([0, 1 / (1 - rate)])
    assert (first == 0).mean(axis=0) == pytest.approx(rate, abs=0.035)
    for one, other in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.01


@given(st.sets(st.integers(20, 90), min_size=1), st.integers(0, 3), st.integers(1, 5))
def test_the_cone_holds_just_the_rows_that_reach_a_scored_one(scored, window, depth):
    net = SimpleNamespace(window=window, layers=range(depth), embeddings=[None], tables=[None])
    lists, tokens, needed = Lists(net, 110, len(scored)), np.arange(110), scored
    lists.fill(Layout(*[tokens] * 4, np.zeros((110, 1, 2), np.int64)), np.array(sorted(scored)))
    for count, *rows in reversed(lists.shard.cone.rows):
        assert rows[:count] == sorted(needed)
        needed = {row + offset for row in needed for offset in range(-window, window + 1)}


@given(st.sets(st.integers(0, 300), min_size=1), st.integers(0, 8), st.integers(1, 20))
def test_shards_share_out_every_scored_token_once(scored, reach, n_shards):
    positions, n_shards = np.array(sorted(scored)), min(n_shards, len(scored))
    shares = divide(positions, Layout(*[np.arange(301)] * 5), reach, n_shards)
    assert len(shares) <= n_shards and all(map(len, shares))
    assert np.concatenate(shares).tolist() == positions.tolist()


def test_a_layer_that_only_has_a_stock_name_is_not_fused(project):
    with project.parts() as parts:
        tok2vec, head = parts.model.pipeline.tok2vec, parts.model.head
        assert len(recognise(tok2vec, head).layers) == 2
        norm = next(node for node in tok2vec.walk() if node.name == "layernorm")
        tok2vec.replace_node(norm, Model("layernorm", lambda model, rows, is_train: (rows, lambda d: d)))
        with pytest.raises(Unrecognised, match="layernorm"):
            recognise(tok2vec, head)


def test_shared_layers_and_other_padding_are_not_fused(project):
    with project.parts() as parts:
        tok2vec, head = parts.model.pipeline.tok2vec, parts.model.head
        encoder = tok2vec.get_ref("encode")
        encoder.attrs["pad"] = 0
        with pytest.raises(Unrecognised, match="padding"):
            recognise(tok2vec, head)
        encoder.layers[0].layers[1] = encoder.layers[0].layers[0]
        with pytest.raises(Unrecognised, match="share"):
            recognise(tok2vec, head)


def test_whole_runs_agree_between_the_engines(project):
    project.write("corpus.jsonl", json_lines(make_texts(200)))
    logs = []
    for engine in ("fused", "generic"):
        assert (
            project.run({"run.engine": engine, "pretraining.dropout": 0, "run.precision": "fp32"}, overwrite=True)[
                "engine"
            ]
            == engine
        )
        logs.append([entry[key] for entry in project.log for key in ("epoch_loss", "valid_loss")])
    assert logs[0] == pytest.approx(logs[1], rel=1e-3)
    assert logs[0][-1] < logs[0][1] < 2 * np.log(256)
