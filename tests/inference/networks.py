"""Pipelines with random weights, and comparing two pipelines' Docs."""

import random

import numpy as np
import spacy
from spacy.tokens import Doc
from spacy.vectors import Vectors
from thinc.api import to_numpy

from ..tasks.pipeline import toy

WORDS = [*toy.NAMES, *toy.VERBS, *toy.NOUNS, "the", ".", ",", "17", "Zürich", "\n", "a-b"]
ATTRIBUTES = ["ORTH", "TAG", "POS", "MORPH", "LEMMA", "HEAD", "DEP", "SENT_START", "ENT_IOB", "ENT_TYPE"]


def encoder(width=12, depth=2, window=1, pieces=2, attrs=("NORM", "SHAPE", "SPACY"), vectors=False, characters=False):
    embed = {"@architectures": "spacy.MultiHashEmbed.v2", "attrs": list(attrs), "rows": [40] * len(attrs)}
    if characters:
        embed = {"@architectures": "spacy.CharacterEmbed.v2", "rows": 40, "nM": 3, "nC": 4}
    encode = {"@architectures": "spacy.MaxoutWindowEncoder.v2", "window_size": window, "maxout_pieces": pieces}
    return {
        "@architectures": "spacy.Tok2Vec.v2",
        "embed": embed | {"width": width, "include_static_vectors": vectors},
        "encode": encode | {"width": width, "depth": depth},
    }


def random_pipeline(components, tok2vec, seed=0, vectors="default"):
    """`components` are (factory, changes to its model, its settings). A model listens by default."""
    nlp = spacy.blank("en")
    draws = np.random.default_rng(seed)
    table = draws.standard_normal((9, 5), np.float32)
    if vectors == "floret":
        nlp.vocab.vectors = Vectors(strings=nlp.vocab.strings, data=table, mode="floret", minn=2, maxn=3, hash_count=2)
    else:
        nlp.vocab.vectors = Vectors(
            strings=nlp.vocab.strings, data=table, keys=[nlp.vocab.strings.add(word) for word in WORDS[:9]]
        )
    nlp.add_pipe("tok2vec", config={"model": tok2vec})
    listener = toy.LISTENER | {"width": tok2vec["encode"]["width"]}
    for factory, model, settings in components:
        if factory in toy.MODELS and "@architectures" not in model:
            model = toy.MODELS[factory] | {"tok2vec": listener} | model
        nlp.add_pipe(factory, config=settings | ({"model": model} if model else {}))
    docs = toy.sentences(8, vocab=nlp.vocab)
    # Its tree is not projective, so the parser gets a class for a lifted arc.
    docs.append(Doc(nlp.vocab, list("abcd"), heads=[2, 3, 2, 2], deps=["det", "obj", "ROOT", "nsubj"]))
    nlp.initialize(lambda: toy.examples(nlp, docs))
    for _, pipe in nlp.pipeline:
        for node in pipe.model.walk() if hasattr(pipe, "model") else ():
            for name in filter(node.has_param, node.param_names):
                shape = node.get_param(name).shape
                scale = shape[-1] ** -0.5 if name == "W" and len(shape) > 1 else 0.3
                node.set_param(name, node.ops.asarray(draws.normal(name == "G", scale, shape).astype(np.float32)))
    return nlp


def random_texts(lengths, seed=0):
    choose = random.Random(seed).choice
    return ["".join(choose(WORDS) + choose([" ", " ", " ", ""]) for _ in range(length)) for length in lengths]


def assert_same(actual, expected, *, tolerance=1e-3):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours.to_array(ATTRIBUTES), theirs.to_array(ATTRIBUTES))
        if len(theirs):
            np.testing.assert_allclose(*(to_numpy(doc.tensor) for doc in (ours, theirs)), atol=tolerance)
        assert list(ours.cats) == list(theirs.cats)
        np.testing.assert_allclose(list(ours.cats.values()), list(theirs.cats.values()), atol=tolerance)
        assert ours.spans.keys() == theirs.spans.keys()
        for key, group in theirs.spans.items():
            assert [(s.start, s.end, s.label_) for s in ours.spans[key]] == [(s.start, s.end, s.label_) for s in group]
            scores = (np.ravel(each.attrs.get("scores", [])) for each in (ours.spans[key], group))
            np.testing.assert_allclose(*scores, atol=tolerance)
