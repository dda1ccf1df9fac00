"""A frozen encoder's heads, and runs with one."""

import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest
import spacy
import torch
from spacy.strings import get_string_id
from spacy.tokens import Doc

import nlp_pretrain
from nlp_pretrain.annotation import kind_named
from nlp_pretrain.commands.stored_run import open_run
from nlp_pretrain.config.schema import RunSettings, TeacherSettings
from nlp_pretrain.huggingface.loading import load_model
from nlp_pretrain.huggingface.sentences import SentenceEncoder, sentence_config
from nlp_pretrain.teachers.frozen.classifier import FrozenClassifier
from nlp_pretrain.teachers.frozen.head import fit_heads

from ..support import snapshot
from .models import REAL, save_tiny

normalize = torch.nn.functional.normalize


def test_labels_spread_to_the_raw_texts_around_them():
    torch.manual_seed(0)
    centres, classes = torch.randn(4, 32), torch.arange(1020) % 4
    features = normalize(centres[classes] + 1.9 * torch.randn(1020, 32))
    targets, accuracies = torch.eye(4)[classes[:20]], []
    for pool in (features[:0], features[20:520]):
        (head,) = fit_heads(features[:20], targets, pool, True, [20])
        accuracies.append((head.linear.logits(features[520:]).argmax(dim=1) == classes[520:]).float().mean())
    assert head.is_spread and accuracies[1] > accuracies[0] + 0.03


def test_a_rare_category_is_learned_and_its_probabilities_are_calibrated():
    torch.manual_seed(0)
    targets = (torch.rand(2200, 2) < torch.tensor([0.5, 0.04])).float()
    features = normalize(targets @ torch.randn(2, 16) + 0.7 * torch.randn(2200, 16))
    (head,) = fit_heads(features[:200], targets[:200], features[:0], False, [200])
    scores, truth = head.linear.logits(features[200:]).sigmoid()[:, 1], targets[200:, 1]
    chosen = scores >= head.threshold
    assert 2 * (chosen * truth).sum() / (chosen.sum() + truth.sum()) > 0.7
    assert abs(scores.mean() - truth.mean()) < 0.02


def test_a_sentence_encoders_own_pooling_and_prompt_are_used(tmp_path):
    name = save_tiny(tmp_path, "wordpiece")
    assert sentence_config(name) is None
    (tmp_path / "pool").mkdir()
    files = {
        "modules.json": [{"type": "models.Transformer", "path": ""}, {"type": "models.Pooling", "path": "pool"}],
        "pool/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
        "config_sentence_transformers.json": {"prompts": {"query": "the cafe: "}, "default_prompt_name": "query"},
    }
    for file, content in files.items():
        (tmp_path / file).write_text(json.dumps(content))
    loaded = load_model(name, 3)
    expected = loaded.model(**loaded.tokenizer("the cafe: pianos", return_tensors="pt"))[0][0, 0]
    found = SentenceEncoder(loaded, sentence_config(name), "fp32", -1, 1).encode(["pianos", "a longer text here"])
    np.testing.assert_allclose(found[0, 0], expected, atol=1e-5)


@pytest.mark.slow
def test_a_classifier_learns_words_that_only_its_teacher_knew(tmp_path):
    kinds = {
        "food": "pizza soup bread salad pasta cheese rice cake",
        "animal": "dog cat horse lion wolf bear fox tiger",
    }
    words = [(word, kind) for kind, each in kinds.items() for word in each.split()]
    frames = ["I like the {}.", "Here is a {}.", "That {} is mine."]
    rows = [{"text": frame.format(word), "label": kind} for word, kind in words[::2] for frame in frames]
    (tmp_path / "labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    choose = random.Random(0).choice
    texts = [choose(frames).format(choose(words)[0]) for _ in range(150)]
    texts += ["Zorblax paid to qx7319."] + [f"Quorvex number {number} is qx42." for number in range(5)]
    config = nlp_pretrain.init(tmp_path / "config.cfg", train=tmp_path / "labels.jsonl", teacher=REAL)
    overrides = {"run.max_words": 8000, "run.student.pretrain_words": 0, "run.cache_dir": tmp_path / "cache"}
    summary = nlp_pretrain.pretrain(config, out := tmp_path / "out", texts=texts, overrides=overrides)
    assert summary["pipeline"]["source"] == "student"
    nlp = spacy.load(out / "pipeline")
    assert sum(nlp(f"I like the {word}.").cats[kind] > 0.5 for word, kind in words[1::2]) >= 7

    assert nlp.meta["nlp_pretrain"]["vectors"]["name"] == REAL
    keys = nlp.vocab.vectors.key2row
    found = {word: get_string_id(word) in keys for word in ["tiger", "banana", "quorvex", "zorblax", "qx42"]}
    assert found == {"tiger": True, "banana": True, "quorvex": True, "zorblax": False, "qx42": False}
    before = snapshot(out / "pipeline")
    for folder in ("pipeline", "vectors"):
        assert not any(b"quorvex" in content.lower() for content in snapshot(out / folder).values())
    assert spacy.util.load_config(out / "train.cfg", interpolate=True)["initialize"]["vectors"] == str(out / "vectors")

    nlp_pretrain.pretrain(config, out, texts=texts, overrides=overrides)
    assert snapshot(out / "pipeline") == before
    with open_run(out, {"run.cache_dir": str(tmp_path / "cache")}).teacher(-1) as teacher:
        assert teacher.annotate([nlp.make_doc("Here is a zebra.")])[0].cats["animal"] > 0.5


@pytest.mark.slow
def test_words_are_features_where_the_encoder_misses_them(tmp_path):
    """The encoder has random weights, and takes every one of these words for unknown."""
    choose, vocab = random.Random(0).choice, spacy.blank("xx").vocab
    docs = [Doc(vocab, [choose("αβ"), *(choose("γδεζηθ") for _ in range(5))]) for _ in range(60)]
    for doc in docs:
        doc.cats = {name: float(doc[0].text == name) for name in "αβ"}
    kind = replace(kind_named("textcat"), categories=("α", "β"))
    run = RunSettings(teacher=TeacherSettings(model=save_tiny(tmp_path, "wordpiece"), precision="fp32"))
    trained, loaded = (FrozenClassifier.of(run, [kind], is_cached=False, gpu_id=-1, threads=1) for _ in range(2))
    loaded.load(trained.train(docs[:40], [], [], math.inf, lambda done: None), docs[:40])
    assert all(doc.cats[doc[0].text] > 0.5 for doc in loaded.annotate(docs[40:]))
