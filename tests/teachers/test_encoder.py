import functools

import numpy as np
import pytest
import spacy
import torch
import transformers

from nlp_pretrain.huggingface import precision
from nlp_pretrain.huggingface.alignment import Passage
from nlp_pretrain.objectives.teacher import StateSettings
from nlp_pretrain.teachers.states import open_encoder

from ..support import make_texts
from .models import REAL, TEXT, save_tiny

pytestmark = pytest.mark.slow


@functools.cache
def english():
    return spacy.blank("en")


def passage(text):
    doc = english()(text)
    return doc, Passage.of([token.text for token in doc], np.array([bool(token.whitespace_) for token in doc]))


def open_teacher(model, passages, layer=None, wanted="fp32"):
    opened = open_encoder(StateSettings(model, layer, 8, wanted, None, 0.5), -1, 2)
    opened.calibrate(passages)
    return opened


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "sentencepiece"])
def test_states_are_the_whole_models_at_that_layer_aligned_by_characters(tmp_path, kind):
    folder = save_tiny(tmp_path, kind)
    docs, passages = zip(*map(passage, [TEXT[:46], "Hi", TEXT[-34:]]), strict=True)
    model = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    expected = []
    for doc in docs:
        inputs = tokenizer(doc.text, return_tensors="pt", return_offsets_mapping=True, split_special_tokens=True)
        spans = [set(range(*pair)) for pair in inputs.pop("offset_mapping")[0].tolist()]
        states = model(**inputs, output_hidden_states=True).hidden_states[2][0].detach().numpy()
        for token in doc:
            own = [index for index, span in enumerate(spans) if span & set(range(token.idx, token.idx + len(token)))]
            assert own or token.is_space
            expected.append(states[own].mean(axis=0) if own else np.zeros(16))
    np.testing.assert_allclose(open_teacher(folder, passages, layer=2).states(passages), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["bpe", "characters"])
def test_a_text_longer_than_the_model_takes_has_a_state_for_every_token(tmp_path, kind):
    doc, long = passage(" ".join(make_texts(40)))
    states = open_teacher(save_tiny(tmp_path, kind), [long]).states([long])
    assert len(states) == len(doc) and states.any(axis=1).all()


def test_the_real_model_keeps_its_result_in_the_fast_precision():
    passages = [passage(text)[1] for text in [TEXT, " ".join(make_texts(30)), *make_texts(20, seed=1)]]
    exact, fast = (open_teacher(REAL, passages[2:], wanted=wanted) for wanted in ("fp32", "auto"))
    assert (fast.layer, fast.depth) == (3, 6) and fast.precision != "fp32"
    reference = torch.from_numpy(exact.states(passages))
    assert precision.agreement(torch.from_numpy(fast.states(passages)), reference) > precision.MIN_AGREEMENT


def test_a_precision_that_loses_the_result_is_passed_over(tiny, monkeypatch):
    monkeypatch.setattr(precision, "MIN_AGREEMENT", 1.1)
    assert open_teacher(tiny, [passage(TEXT)[1]], wanted="auto").precision == "fp32"


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_gpu_gives_the_cpus_states():
    passages = [passage(text)[1] for text in make_texts(50)]
    on_gpu = open_encoder(StateSettings(REAL, None, 8, "auto", None, 0.5), 0, 1)
    on_gpu.calibrate(passages)
    states = (torch.from_numpy(each.states(passages)) for each in (on_gpu, open_teacher(REAL, passages)))
    assert precision.agreement(*states) > precision.MIN_AGREEMENT
