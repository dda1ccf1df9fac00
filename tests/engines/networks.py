"""The networks, objectives and batches on which engines are held to each other."""

import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from nlp_pretrain.engines.build import build_engine, build_network
from nlp_pretrain.events import ignore
from nlp_pretrain.jit import compiling
from nlp_pretrain.jit.thread_pool import ThreadPool
from nlp_pretrain.objectives.characters import create_characters
from nlp_pretrain.objectives.contexts import create_contexts
from nlp_pretrain.objectives.mix import create_mix
from nlp_pretrain.objectives.words import create_words

from ..support import EMBED, ENCODE, VECTORS_OBJECTIVE, Project, make_texts, mix
from ..support import objective as named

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


@st.composite
def cases(draw):
    """Some texts, the kind of vectors, and overrides."""
    words = iter(" ".join(make_texts(200)).split())
    lengths = draw(st.lists(st.sampled_from([1, 1, 2, 3, 9, 40, 150]), min_size=1, max_size=8))
    texts = [" ".join(next(words) for _ in range(length)) if length > 1 else "cook" for length in lengths]
    attributes = draw(st.lists(st.sampled_from(ATTRIBUTES), min_size=1, max_size=4, unique=True))
    overrides = OBJECTIVES[draw(st.sampled_from(list(OBJECTIVES)))] | {
        f"{ENCODE}.width": draw(st.sampled_from([4, 7, 16, 33])),
        f"{ENCODE}.depth": draw(st.integers(1, 4)),
        f"{ENCODE}.window_size": draw(st.integers(0, 3)),
        f"{ENCODE}.maxout_pieces": draw(st.integers(1, 4)),
        f"{EMBED}.attrs": attributes,
        f"{EMBED}.rows": [11 + 20 * index for index in range(len(attributes))],
        f"{EMBED}.include_static_vectors": draw(st.booleans()),
        "pretraining.objective.maxout_pieces": draw(st.integers(1, 3)),
        "run.mask_rate": draw(st.sampled_from([0.02, 0.15, 0.5, 1.0])),
    }
    return texts, draw(st.sampled_from(["default", "floret"])), overrides


@contextmanager
def project_of(case, vectors):
    texts, table, overrides = case
    with tempfile.TemporaryDirectory() as folder:
        yield Project(Path(folder), texts), overrides | {"paths.vectors": vectors[table]}


@contextmanager
def engine_of(project, overrides, threads=2, gpu_id=-1, emit=ignore, heads=None):
    """An engine, its store with the same random parameters on every device, and a batch.

    `heads` gives heads and their targets, by name, to use in place of the config's.
    """
    base = {"pretraining.dropout": 0.0, "run.valid_share": 0.0, "pretraining.batcher.size": 2000}
    base |= {"run.engine": "fused", "run.precision": "fp32"}
    with (
        project.parts(base | overrides, gpu_id=gpu_id) as parts,
        closing(ThreadPool(threads)) as pool,
        threadpool_limits(1),
    ):
        network = parts.model.network
        if heads:
            models, targets = heads(parts)
            network = build_network(network.encoder, models, parts.settings)
        else:
            targets = parts.model.targets(parts.data)
        store = network.parameters
        random = np.random.default_rng(0)
        engine = build_engine(
            network, targets, parts.data, parts.settings, pool=pool, probe=parts.batches.first, emit=emit
        )
        for tensor in store.tensors:
            values = random.normal(tensor.key == "G", 0.2, tensor.shape).astype("f")
            tensor.view(store.values)[...] = store.ops.asarray(values)
        yield engine, store, parts.batches.first


def train(engine, store, batch):
    store.gradients.fill(0)
    return engine.train(batch, 0.1), store.ops.to_numpy(store.gradients).copy()


def assert_same_gradients(store, actual, expected):
    for tensor in store.tensors:
        tolerance = 2e-4 * np.abs(tensor.view(expected)).max() + 1e-6
        np.testing.assert_allclose(tensor.view(actual), tensor.view(expected), atol=tolerance, err_msg=tensor.name)


def two_heads(parts):
    """One with a hidden layer on the masked tokens, and a linear one whose mix also scores the others."""
    objectives = {
        "cloze": create_characters(hidden_size=9, n_characters=2),
        "tagger": create_mix({"a": create_contexts(width=5), "b": create_words(n_words=20, n_endings=5)}),
    }
    width = parts.model.pipeline.tok2vec.get_dim("nO")
    models = {name: each.head(width, each.output_width(parts.nlp.vocab)) for name, each in objectives.items()}
    return models, {name: each.targets(parts.data) for name, each in objectives.items()}


def forget_passed_checks(monkeypatch):
    """As after upgrading Numba, but without compiling again."""
    monkeypatch.setattr(compiling, "VERSIONS", (uuid.uuid4().hex,))


def raising(error):
    def fail(*arguments):
        raise error

    return fail
