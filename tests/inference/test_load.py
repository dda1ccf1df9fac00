"""`nlp_pretrain.load`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import spacy
from spacy.lang.en import English
from spacy.pipeline import Tagger
from spacy.tokens import DocBin
from thinc.api import Adam, CupyOps, use_ops

import nlp_pretrain
from nlp_pretrain import ConfigError
from nlp_pretrain.engines.inference import embeddings

from ..tasks.pipeline import toy
from .networks import assert_same, encoder, random_pipeline, random_texts

TEXTS = [*toy.paragraphs(20), *random_texts([9, 30]), ""]


@pytest.fixture(scope="module")
def expected(trained):
    return list(map(spacy.load(trained), TEXTS))


def test_it_is_an_ordinary_pipeline_whose_docs_have_scores(trained, expected, tmp_path):
    nlp = nlp_pretrain.load(trained, precision="fp32")
    assert isinstance(nlp, English) and isinstance(nlp.get_pipe("tagger"), Tagger)
    assert_same(map(nlp, TEXTS), expected)
    docs, numbers = zip(*nlp.pipe(((text, n) for n, text in enumerate(TEXTS)), as_tuples=True), strict=True)
    assert_same(docs, expected)
    assert numbers == tuple(range(len(TEXTS)))
    assert_same(nlp.pipe(TEXTS[:-1], n_process=2, batch_size=8), expected[:-1])
    assert not nlp(TEXTS[0], disable=["ner"]).ents and not next(nlp.pipe(TEXTS, disable=["ner"])).ents

    (stored,) = DocBin().from_bytes(DocBin(docs=docs[:1], store_user_data=True).to_bytes()).get_docs(nlp.vocab)
    scores = [span._.score for span in stored.ents]
    assert len(scores) == 3 and all(0.5 < score < 1 for score in scores)
    # As stock spaCy reads an extension that has a default.
    assert [stored.user_data["._.", "score", span.start_char, span.end_char] for span in stored.ents] == scores
    nlp.to_disk(tmp_path)
    assert_same(map(spacy.load(tmp_path), TEXTS), expected)


def test_threads_share_it_and_pickles_carry_it(trained, expected, monkeypatch):
    # The table of embeddings is replaced again and again.
    monkeypatch.setattr(embeddings, "_TABLE_FLOATS", 12 * 20)
    nlp = pickle.loads(pickle.dumps(nlp_pretrain.load(trained, precision="fp32", threads=2)))
    with ThreadPoolExecutor(6) as threads:
        docs = list(threads.map(nlp, TEXTS * 5))
    assert_same(docs, expected * 5)
    assert docs[0].ents[0]._.score


def test_it_follows_its_weights_as_they_are_trained(tmp_path):
    random_pipeline([("tagger", {}, {})], encoder()).to_disk(tmp_path)
    nlp = nlp_pretrain.load(tmp_path, precision="fp32")
    before = nlp(TEXTS[0])
    for _ in range(2):
        nlp.update(toy.examples(nlp, toy.sentences(4, vocab=nlp.vocab)), sgd=Adam(0.1))
    assert abs(nlp(TEXTS[0]).tensor - before.tensor).max() > 0.1
    assert_same([nlp(TEXTS[0])], [English.__call__(nlp, TEXTS[0])])


@pytest.mark.slow
def test_after_require_gpu_it_runs_there(trained, expected, gpu):
    with use_ops("numpy"):
        spacy.require_gpu()
        nlp = nlp_pretrain.load(trained, precision="fp32")
        docs = list(nlp.pipe(TEXTS[-5:]))
    assert isinstance(nlp.get_pipe("tok2vec").model.ops, CupyOps) and isinstance(docs[0].tensor, gpu.ndarray)
    assert_same(docs, expected[-5:])
    assert docs[0].ents[0]._.score


def test_bad_arguments_are_named(trained):
    with pytest.raises(ConfigError, match="precision = 'int4'"):
        nlp_pretrain.load(trained, precision="int4")
    with pytest.raises(ConfigError, match="is for GPUs"):
        nlp_pretrain.load(trained, precision="fp16")
    with pytest.raises(ConfigError, match="the folder inside it"):
        nlp_pretrain.load(trained.parent / "out")
    # It has the form of a name on the Hugging Face hub.
    with pytest.raises(ConfigError, match="no such folder"):
        nlp_pretrain.load("misspelt/pipeline")
