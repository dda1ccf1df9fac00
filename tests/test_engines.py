"""The fused engine against the generic one, and both against finite differences."""

import tempfile
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from thinc.api import Model

from nlp_pretrain.engines.build import build_engine
from nlp_pretrain.engines.fused import cpu_ops
from nlp_pretrain.engines.fused.cone import receptive_cone
from nlp_pretrain.engines.fused.recognise import Unrecognised, recognise
from nlp_pretrain.notices import ignore
from nlp_pretrain.threads import Team

from .support import EMBED, ENCODE, VECTORS_OBJECTIVE, Project, json_lines, make_texts, mix
from .support import objective as named

ATTRIBUTES = [
    "NORM",
    "ORTH",
    "LOWER",
    "PREFIX",
    "SUFFIX",
    "SHAPE",
    "SPACY",
    "SENT_START",
    "IDX",
    "ID",
    "IS_DIGIT",
    "TAG",
]
OBJECTIVES = {
    "characters": {},
    "cosine": VECTORS_OBJECTIVE,
    "L2": {**VECTORS_OBJECTIVE, "pretraining.objective.loss": "L2"},
    "words, linear head": named("Words", n_words=20, n_endings=5, hidden_size=0),
    "contexts and words": mix(a=("Contexts", {"width": 5}), b=("Words", {"n_words": 20, "n_endings": 5})),
    "mix": mix({"a": 0.5, "b": 3}, a=("CodePoints", {"alphabet_size": 20}), b=("CentredVectors", {}))
    | {"pretraining.objective.hidden_size": 9},
}


@contextmanager
def engines(project, overrides, threads=2):
    """Both engines over one store, with every parameter random, and a batch."""
    base = {"pretraining.dropout": 0.0, "run.valid_share": 0.0, "pretraining.batcher.size": 2000}
    with project.parts(base | overrides) as parts, closing(Team(threads)) as team:
        store = parts.learner.parameters
        store.values += np.random.default_rng(0).normal(scale=0.2, size=store.size).astype("f")
        built = {}
        for name in ("fused", "generic"):
            settings = replace(parts.settings, run=parts.settings.run.model_copy(update={"engine": name}))
            built[name] = build_engine(parts.learner, settings, parts.material, team, parts.batches.first, ignore)
            assert built[name].name == name
        yield built, store, next(parts.batches.epoch(0))


def train(engine, store, batch):
    store.gradients.fill(0)
    return engine.train(batch, 0.1), store.gradients.copy()


def assert_same_gradients(store, actual, expected):
    for tensor in store.tensors:
        tolerance = 2e-4 * np.abs(tensor.of(expected)).max() + 1e-6
        np.testing.assert_allclose(tensor.of(actual), tensor.of(expected), atol=tolerance, err_msg=tensor.name)


@given(
    width=st.sampled_from([4, 7, 16, 33]),
    depth=st.integers(1, 4),
    window=st.integers(0, 3),
    pieces=st.integers(1, 4),
    head_pieces=st.integers(1, 3),
    attributes=st.lists(st.sampled_from(ATTRIBUTES), min_size=1, max_size=4, unique=True),
    has_static_vectors=st.booleans(),
    table=st.sampled_from(["default", "floret"]),
    objective=st.sampled_from(list(OBJECTIVES)),
    lengths=st.lists(st.sampled_from([1, 1, 2, 3, 9, 40, 150]), min_size=1, max_size=8),
    mask_rate=st.sampled_from([0.02, 0.15, 0.5, 1.0]),
    threads=st.integers(1, 5),
)
def test_fused_equals_generic(
    vectors,
    width,
    depth,
    window,
    pieces,
    head_pieces,
    attributes,
    has_static_vectors,
    table,
    objective,
    lengths,
    mask_rate,
    threads,
):
    words = iter(" ".join(make_texts(200)).split())
    texts = [" ".join(next(words) for _ in range(length)) if length > 1 else "cook" for length in lengths]
    overrides = OBJECTIVES[objective] | {
        f"{ENCODE}.width": width,
        f"{ENCODE}.depth": depth,
        f"{ENCODE}.window_size": window,
        f"{ENCODE}.maxout_pieces": pieces,
        f"{EMBED}.attrs": attributes,
        f"{EMBED}.rows": [11 + 20 * index for index in range(len(attributes))],
        f"{EMBED}.include_static_vectors": has_static_vectors,
        "pretraining.objective.maxout_pieces": head_pieces,
        "paths.vectors": vectors[table],
        "run.mask_rate": mask_rate,
    }
    with tempfile.TemporaryDirectory() as folder, engines(Project(Path(folder), texts), overrides, threads) as built:
        both, store, batch = built
        expected_score, expected = train(both["generic"], store, batch)
        # Twice, since the second pass finds the buffers used.
        for _ in range(2):
            score, gradients = train(both["fused"], store, batch)
            assert score.tokens == expected_score.tokens == both["fused"].count(batch)
            assert score.loss == pytest.approx(expected_score.loss, rel=1e-4)
            assert_same_gradients(store, gradients, expected)
        assert both["fused"].evaluate(batch).loss == pytest.approx(both["generic"].evaluate(batch).loss, rel=1e-4)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("engine", ["fused", "generic"])
def test_gradients_match_finite_differences_under_dropout(project, vectors, engine, objective):
    # With one piece, a maxout has no kinks for a difference to step over.
    overrides = OBJECTIVES[objective] | {
        "pretraining.dropout": 0.3,
        "paths.vectors": vectors["default"],
        f"{EMBED}.include_static_vectors": True,
        f"{ENCODE}.maxout_pieces": 1,
        "pretraining.objective.maxout_pieces": 1,
        "run.mask_rate": 0.4,
    }
    with engines(project, overrides) as (both, store, batch):
        _, gradients = train(both[engine], store, batch)
        for tensor in store.tensors:
            values, gradient = tensor.of(store.values), tensor.of(gradients) / 0.1
            norm, before, losses = np.linalg.norm(gradient), values.copy(), []
            for step in (0.004, -0.004):
                values[...] = before + step * gradient / norm
                losses.append(both[engine].train(batch, 1.0).loss)
            values[...] = before
            assert (losses[0] - losses[1]) / 0.008 == pytest.approx(norm, rel=0.03), tensor.name


def test_dropout_does_not_depend_on_the_sharding(project):
    results = []
    for threads in (1, 4):
        with engines(project, {"pretraining.dropout": 0.3}, threads) as (both, store, batch):
            results.append(train(both["fused"], store, batch))
            assert both["fused"].evaluate(batch).loss != pytest.approx(results[-1][0].loss, rel=1e-3)
    assert_same_gradients(store, results[0][1], results[1][1])


def test_gradients_accumulate(project):
    with engines(project, {}) as (both, store, batch):
        for engine in both.values():
            _, once = train(engine, store, batch)
            engine.train(batch, 0.1)
            assert_same_gradients(store, store.gradients, 2 * once)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_are_fair_and_independent(rate):
    def mask(key):
        out = np.empty((4000, 96), "f")
        cpu_ops.spread(np.ones((1, 96), "f"), np.zeros(4000, np.int64), np.arange(4000), key, rate, out)
        return out

    first, second = mask(1), mask(2)
    assert np.unique(first) == pytest.approx([0, 1 / (1 - rate)])
    assert (first == 0).mean(axis=0) == pytest.approx(rate, abs=0.035)
    for one, other in [(first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]:
        assert abs(np.corrcoef(one.ravel(), other.ravel())[0, 1]) < 0.01


@given(st.sets(st.integers(20, 90), min_size=1), st.integers(0, 3), st.integers(1, 5))
def test_the_cone_holds_just_the_rows_that_reach_a_scored_one(scored, window, depth):
    cone, needed = receptive_cone(np.array(sorted(scored)), window, depth), scored
    for rows in reversed(cone.rows):
        assert rows.tolist() == sorted(needed)
        needed = {row + offset for row in needed for offset in range(-window, window + 1)}


def test_a_layer_that_only_has_a_stock_name_is_not_fused(project):
    with project.parts() as parts:
        tok2vec, head = parts.learner.pipeline.tok2vec, parts.learner.head
        assert len(recognise(tok2vec, head).layers) == 2
        norm = next(node for node in tok2vec.walk() if node.name == "layernorm")
        tok2vec.replace_node(norm, Model("layernorm", lambda model, rows, is_train: (rows, lambda d: d)))
        with pytest.raises(Unrecognised, match="layernorm"):
            recognise(tok2vec, head)


def test_shared_layers_and_other_padding_are_not_fused(project):
    with project.parts() as parts:
        tok2vec, head = parts.learner.pipeline.tok2vec, parts.learner.head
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
        assert project.run({"run.engine": engine, "pretraining.dropout": 0}, overwrite=True)["engine"] == engine
        logs.append([entry[key] for entry in project.log for key in ("epoch_loss", "valid_loss")])
    assert logs[0] == pytest.approx(logs[1], rel=1e-3)
    assert logs[0][-1] < logs[0][1] < 2 * np.log(256)
