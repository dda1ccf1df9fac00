"""A student with random weights, and random annotation to compare the engines on."""

import random
from contextlib import closing

import numpy as np
import pytest
import spacy
from spacy.tokens import Doc, Span
from spacy.training import Example

from nlp_pretrain.config.load import load_settings
from nlp_pretrain.config.pipeline import build_nlp
from nlp_pretrain.data.cache import Cache
from nlp_pretrain.data.sampler import Partition
from nlp_pretrain.distributed.communicator import Communicator
from nlp_pretrain.engines.device import use_device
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
    """It may lack some kinds, lack some tokens' labels, and be tokenised otherwise than its reference."""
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


class Trial:
    def __init__(self, config, folder, resources, seed=0, gpu_id=-1):
        for block in config["components"].values():
            if block["factory"] in ("parser", "ner"):
                block["update_with_oracle_cut_size"] = 0
        config["run"]["student"] |= {"mask_rate": 0.0}
        self.settings = load_settings(config, {})
        self.gpu_id = gpu_id
        if gpu_id >= 0:
            resources.enter_context(use_device(gpu_id, None))
        nlp = build_nlp(self.settings.config)
        components = Components(nlp, self.settings)
        rng = random.Random(seed)
        examples = [random_example(nlp.vocab, rng) for _ in range(60)]
        self.labels = Labels(train=examples, valid=[], valid_source=None, augmenter=None)
        roles = assign_roles(components, components.learners, has_raw_text=False, emit=ignore)
        self.student = build_student(self.settings, roles, examples, nlp.vocab)
        self.parameters = self.student.parameters
        # Output kinds start at zero, and would pass no gradient down.
        noise = np.random.default_rng(seed).normal(0, 0.2, self.parameters.size).astype("f")
        self.set_values(self.values() + noise)
        self.sampler = ExampleSampler(self.labels, None, list(filter(None, roles.kinds.values())), self.settings)
        self.cache = resources.enter_context(closing(Cache(str(folder), ignore)))
        self.pool = resources.enter_context(closing(ThreadPool(2)))

    def values(self):
        return self.parameters.ops.to_numpy(self.parameters.values).copy()

    def set_values(self, values):
        self.parameters.values[...] = self.parameters.ops.asarray(values)
        self.parameters.update_host_layers()

    def backward(self, engine, precision="fp32", dropout=0.0, emit=ignore):
        settings = self.settings.with_run(engine=engine, precision=precision)
        runtime = Runtime(comm=Communicator(), gpu_id=self.gpu_id, started_at=0.0, emit=emit)
        found = Backward(
            self.student, self.labels, None, self.sampler, settings, runtime, dropout=dropout, objective=None
        )
        found.setup(self.pool, self.cache)
        return found

    def outcomes(self, backward):
        """For each batch of an epoch."""
        for step in self.sampler.steps(0, 0, Partition()):
            with self.parameters.discarding_gradients():
                yield backward(*step.own_batches), self.parameters.ops.to_numpy(self.parameters.gradients).copy()

    def assert_same(self, actual, expected):
        """Both are lists of outcomes."""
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


def ensemble(*, is_exclusive, ngram_size):
    bag = BAG | {"exclusive_classes": is_exclusive, "ngram_size": ngram_size}
    return {"@architectures": "spacy.TextCatEnsemble.v2", "tok2vec": toy.LISTENER, "linear_model": bag}
