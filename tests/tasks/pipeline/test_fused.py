"""The fused components against spaCy's own `update`, on random annotation."""

import random
import zipfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import spacy.ml.tb_framework
from spacy.tokens import Doc, Span
from spacy.training import Example

from nlp_pretrain import ConfigError
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.config.pipeline import build_nlp
from nlp_pretrain.data.cache import Cache
from nlp_pretrain.data.sampler import Partition
from nlp_pretrain.distributed.communicator import Communicator
from nlp_pretrain.engines.fused.cpu.components import transitions
from nlp_pretrain.events import ignore
from nlp_pretrain.jit.thread_pool import ThreadPool
from nlp_pretrain.tasks.pipeline.labels import Labels
from nlp_pretrain.tasks.pipeline.roles import Components, assign_roles
from nlp_pretrain.tasks.pipeline.student import build_student
from nlp_pretrain.tasks.pipeline.training.backward import Backward
from nlp_pretrain.tasks.pipeline.training.sampler import ExampleSampler
from nlp_pretrain.training.task import Runtime

from . import toy

WORDS = ["a", "bees", "Cod", "dug", "e-mail", "fly", "gnus", ".", ",", "12"]
BAG = {"@architectures": "spacy.TextCatBOW.v3", "length": 256, "no_output_layer": False}
MISH = {"@architectures": "spacy.MishWindowEncoder.v2", "width": 12, "depth": 1, "window_size": 1}


def random_heads(rng, start, stop, moved_share):
    """A tree that is projective, but for a few arcs that are moved to the root."""
    heads = {}

    def attach(first, last, head):
        while first < last:
            end = rng.randint(first + 1, last)
            token = rng.randrange(first, end)
            heads[token] = head
            attach(first, token, token)
            attach(token + 1, end, token)
            first = end

    root = rng.randrange(start, stop)
    heads[root] = root
    attach(start, root, root)
    attach(root + 1, stop, root)
    return [root if rng.random() < moved_share else heads[token] for token in range(start, stop)]


def random_example(vocab, rng):
    """It may lack some layers, lack some tokens' labels, and be tokenised otherwise than its reference."""
    heads = []
    n_sentences = rng.choice([1, 1, 2, 3])
    for _ in range(n_sentences):
        # Lone sentences are joined, and then spaCy's path can't make a tree projective beside a partial one.
        heads += random_heads(rng, len(heads), len(heads) + rng.randint(1, 12), 0.1 if n_sentences > 1 else 0)
    size = len(heads)
    words = ["\n" if 0 < i < size - 1 and rng.random() < 0.03 else rng.choice(WORDS) for i in range(size)]
    is_partial = rng.random() < 0.25

    def column(values):
        return None if rng.random() < 0.15 else [None if is_partial and rng.random() < 0.3 else v for v in values]

    def choices(*values):
        return column(rng.choices(values, k=size))

    def strings(values):
        return values and [value or "" for value in values]

    relations = rng.choices(["x", "y", "z", "rare"], [9, 9, 9, 0.2], k=size)
    deps = column(["ROOT" if head == i else relations[i] for i, head in enumerate(heads)])
    doc = Doc(
        vocab,
        words,
        tags=strings(choices("T", "U", "V")),
        pos=strings(choices("NOUN", "VERB")),
        lemmas=strings(column([rng.choice([word, word[:-1] or word, word + "s"]) for word in words])),
        heads=deps and [head if dep else None for head, dep in zip(heads, deps, strict=True)],
        deps=deps,
    )
    for token, morph in zip(doc, choices("A=b", "A=c|D=e") or [], strict=False):
        token.set_morph(morph)
    spans = [
        Span(doc, start, min(size, start + rng.randint(1, 7)), rng.choice("PQ"))
        for start in range(size)
        if rng.random() < 0.3
    ]
    if rng.random() < 0.85:
        entities = [span for span in spacy.util.filter_spans(spans) if not span[0].is_space]
        doc.set_ents(entities, default="missing" if is_partial else "outside")
    if rng.random() < 0.85:
        doc.spans["sc"] = spans
    if rng.random() < 0.85:
        share = rng.choice([0.0, 1.0])
        doc.cats = {"good": share} if is_partial else {"good": share, "bad": 1 - share}
    predicted = Doc(vocab, words)
    if size > 2 and rng.random() < 0.3:
        with predicted.retokenize() as retokenizer:
            start = rng.randrange(size - 1)
            retokenizer.merge(predicted[start : start + 2])
        predicted = Doc(vocab, [token.text for token in predicted])
    return Example(predicted, doc)


@pytest.fixture(autouse=True)
def no_hidden_dropout(monkeypatch):
    """spaCy's parser has a fixed rate of its own."""
    step_model = partial(spacy.ml.tb_framework.ParserStepModel, dropout=0.0)
    monkeypatch.setattr(spacy.ml.tb_framework, "ParserStepModel", step_model)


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


class Trial:
    def __init__(self, config, folder, resources, seed=0):
        for block in config["components"].values():
            if block["factory"] in ("parser", "ner"):
                block["update_with_oracle_cut_size"] = 0
        config["run"]["student"] |= {"mask_rate": 0.0}
        self.settings = load_settings(config, {})
        nlp = build_nlp(self.settings.config)
        components = Components(nlp, self.settings)
        rng = random.Random(seed)
        examples = [random_example(nlp.vocab, rng) for _ in range(60)]
        self.labels = Labels(train=examples, valid=[], valid_source=None, augmenter=None)
        roles = assign_roles(components, components.learners, has_raw_text=False, emit=ignore)
        self.student = build_student(self.settings, roles, examples, nlp.vocab)
        self.parameters = self.student.parameters
        # Output layers start at zero, and would pass no gradient down.
        self.parameters.values += np.random.default_rng(seed).normal(0, 0.2, self.parameters.size).astype("f")
        self.sampler = ExampleSampler(self.labels, None, list(filter(None, roles.layers.values())), self.settings)
        self.cache = resources.enter_context(closing(Cache(str(folder), ignore)))
        self.pool = resources.enter_context(closing(ThreadPool(2)))

    def backward(self, engine, precision="fp32"):
        settings = self.settings.with_run(engine=engine, precision=precision)
        runtime = Runtime(comm=Communicator(), gpu_id=-1, started_at=0.0, emit=ignore)
        found = Backward(self.student, self.labels, None, self.sampler, settings, runtime, dropout=0.0, objective=None)
        found.setup(self.pool, self.cache)
        return found

    def outcomes(self, backward):
        """For each batch of an epoch."""
        for step in self.sampler.steps(0, 0, Partition()):
            with self.parameters.discarding_gradients():
                yield backward(*step.own_batches), self.parameters.gradients.copy()

    def assert_equal_to_spacy(self, fused):
        with corrected_padding(self.student):
            expected, actual = (list(self.outcomes(each)) for each in (self.backward("generic"), fused))
        assert len(expected) > 3
        for (loss, gradients), (true_loss, true_gradients) in zip(actual, expected, strict=True):
            assert loss == pytest.approx(true_loss, rel=1e-3)
            floor = 1e-4 * np.linalg.norm(true_gradients)
            for tensor in self.parameters.tensors:
                truth = tensor.view(true_gradients)
                assert np.linalg.norm(tensor.view(gradients) - truth) <= 2e-3 * np.linalg.norm(truth) + floor, (
                    tensor.name
                )
        total = sum(np.abs(gradients) for _, gradients in expected)
        assert all(tensor.view(total).any() for tensor in self.parameters.tensors if tensor.key == "W")


@pytest.fixture
def trial(tmp_path):
    with ExitStack() as resources:
        yield partial(Trial, folder=tmp_path, resources=resources)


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


def ensemble(*, is_exclusive, ngram_size):
    bag = BAG | {"exclusive_classes": is_exclusive, "ngram_size": ngram_size}
    return {"@architectures": "spacy.TextCatEnsemble.v2", "tok2vec": toy.LISTENER, "linear_model": bag}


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
    each.assert_equal_to_spacy(each.backward("fused"))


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
    each.assert_equal_to_spacy(mixed)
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
