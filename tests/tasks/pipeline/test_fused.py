"""The fused components against spaCy's own `update`, on random annotation."""

import zipfile
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from nlp_pretrain import ConfigError
from nlp_pretrain.engines.fused.cpu import packer
from nlp_pretrain.engines.fused.cpu.components import transitions

from . import toy
from .trial import MISH, ensemble

pytestmark = pytest.mark.usefixtures("no_hidden_dropout")


@contextmanager
def corrected_padding(student):
    """For a missing context token, spaCy adds the batch's last token to the weights' gradient. Make that a zero."""
    nodes = {tensor.node for tensor in student.parameters.tensors if tensor.key == "pad"}

    def padded(forward, model, inputs, is_train):
        return forward(model, np.pad(inputs, ((0, 1), (0, 0))), is_train)

    with pytest.MonkeyPatch.context() as patch:
        for node in nodes:
            patch.setattr(node, "_func", partial(padded, node._func))
        yield


def assert_equal_to_spacy(each, fused):
    with corrected_padding(each.student):
        expected, actual = (list(each.outcomes(backward)) for backward in (each.backward("generic"), fused))
    each.assert_same(actual, expected)


def configured(name, model=None, **settings):
    config = toy.config([name])
    block = config["components"][name]
    block |= settings
    block["model"] = block["model"] | (model or {})
    return config


def classifier(name, model):
    config = toy.config([name])
    config["components"][name]["model"] = model
    return config


CASES = {
    "tagger": lambda: configured("tagger", label_smoothing=0.1),
    "morphologizer": lambda: configured("morphologizer"),
    "lemmatizer": lambda: configured("trainable_lemmatizer", min_tree_freq=20),
    "senter": lambda: configured("senter"),
    "parser": lambda: configured("parser", min_action_freq=5),
    "parser with extra tokens": lambda: configured("parser", {"extra_state_tokens": True, "hidden_width": 40}),
    "parser with one piece": lambda: configured("parser", {"maxout_pieces": 1}),
    "parser with no upper layer": lambda: configured("parser", {"use_upper": False}),
    "ner": lambda: configured("ner", {"maxout_pieces": 3}),
    "ner with extra tokens": lambda: configured("ner", {"extra_state_tokens": True, "use_upper": False}),
    "spancat": lambda: configured("spancat", suggester={"@misc": "spacy.ngram_suggester.v1", "sizes": [4, 1, 2]}),
    "spancat with one label": lambda: configured(
        "spancat", {"scorer": {"@layers": "Softmax.v2"}}, factory="spancat_singlelabel", negative_weight=0.5
    ),
    "pooled classifier": lambda: configured("textcat"),
    "ensemble": lambda: classifier("textcat", ensemble(is_exclusive=True, ngram_size=1)),
    "multilabel ensemble": lambda: classifier("textcat_multilabel", ensemble(is_exclusive=False, ngram_size=3)),
    "all": lambda: toy.config(list(toy.MODELS), own=["ner", "textcat"]),
}


@pytest.mark.parametrize(("seed", "case"), list(enumerate(CASES)))
def test_the_loss_and_gradients_are_spacys(trial, seed, case):
    each = trial(CASES[case](), seed=seed)
    assert_equal_to_spacy(each, each.backward("fused"))


def test_no_two_tasks_add_to_one_gradient(trial, monkeypatch):
    """The threads would race. A parser's upper layer is packed twice."""
    each = trial(toy.config(["ner"]))
    add, written = packer._add_vector_gradients, {}

    def noted(store, sources, destinations, shares, by_shard):
        if store is each.parameters.gradients:
            written[by_shard.ctypes.data] = sources
        return add(store, sources, destinations, shares, by_shard)

    monkeypatch.setattr(packer, "_add_vector_gradients", noted)
    each.backward("fused")
    assert np.bincount(np.concatenate(list(written.values()))).max() == 1


def test_a_component_that_is_not_fused_trains_beside_those_that_are(trial):
    config = toy.config(["tagger", "spancat", "parser", "ner"], own=["ner"])
    components = config["components"]
    components["parser"]["learn_tokens"] = True
    embed = components["tok2vec"]["model"]["embed"]
    components["ner"]["model"]["tok2vec"] = {"@architectures": "spacy.Tok2Vec.v2", "embed": embed, "encode": MISH}
    each = trial(config)
    mixed = each.backward("auto")
    assert mixed.engine == "fused"
    assert mixed.fallback_reason.startswith("parser trains through spaCy, since it learns tokens; ner trains through")
    assert_equal_to_spacy(each, mixed)
    with pytest.raises(ConfigError, match="learns tokens"):
        each.backward("fused")


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_a_lower_precision_points_the_same_way(trial, precision):
    each = trial(toy.config(["tagger", "parser", "ner", "spancat"]))
    exact, rounded = (
        sum(gradients for _, gradients in each.outcomes(each.backward("fused", name))) for name in ("fp32", precision)
    )
    assert exact @ rounded / np.linalg.norm(exact) / np.linalg.norm(rounded) > 0.95


@pytest.mark.slow
def test_sampling_a_parsers_small_gradients_keeps_their_mean(trial, monkeypatch):
    each = trial(toy.config(["parser"]))

    def mean_gradient(n_seeds):
        backward = each.backward("fused")
        with each.parameters.discarding_gradients():
            for seed in range(n_seeds):
                backward(replace(each.sampler.first, seed=seed))
            return each.parameters.gradients / n_seeds

    exact = mean_gradient(1)
    # No state's gradient is so large, so all are sampled.
    monkeypatch.setattr(transitions, "_SAMPLED_NORM_IN_FP32", 3.0)
    single, mean = (np.linalg.norm(mean_gradient(n_seeds) - exact) / np.linalg.norm(exact) for n_seeds in (1, 400))
    assert mean < single / 10
    assert mean < 0.03


def test_an_adapted_tok2vec_learns_the_cloze_loss_in_the_same_pass(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.tasks.pipeline.training.backward.GenericEngine", None)
    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained), docs=[])
    project.run({"run.engine": "fused", "run.precision": "fp32", "run.threads": 2})
    with zipfile.ZipFile(max((project.out / "state").glob("save-*.zip"))) as state:
        # It starts at zero.
        assert np.load(state.open("values/cloze.linear0.W.npy")).any()
    scores = toy.evaluate(project.pipeline)
    assert min(scores["tag_acc"], scores["dep_las"], scores["ents_f"]) > 0.95
