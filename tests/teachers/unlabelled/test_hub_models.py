"""A fine-tuned model's own head, and classifying by the labels' names."""

import random

import numpy as np
import pytest
import spacy
import srsly
import torch
import transformers

import nlp_pretrain
from nlp_pretrain import ConfigError
from nlp_pretrain.commands.stored_run import open_run
from nlp_pretrain.teachers.frozen.head import head_from_names

from ...support import make_texts
from ..models import REAL, save_tiny

FP32 = {"run.teacher.precision": "fp32"}
TEXTS = make_texts(4)


@pytest.fixture
def with_head(tiny, tmp_path):
    def save(task, labels, **config):
        transformers.set_seed(0)
        kind = getattr(transformers, f"AutoModelFor{task}Classification")
        config |= {"id2label": dict(enumerate(labels)), "label2id": {name: n for n, name in enumerate(labels)}}
        model = kind.from_pretrained(tiny, **config)
        for name, weights in model.named_parameters():
            if weights.ndim > 1:
                torch.nn.init.normal_(weights, std=1 if "embeddings" in name else 0.4)
        folder = tmp_path / f"{task}{len(labels)}"
        model.save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(tiny).save_pretrained(folder)
        return str(folder)

    return save


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_a_classifier_gives_its_own_probabilities(apply, with_head, problem):
    model = with_head("Sequence", ["NEGATIVE", "POSITIVE"], problem_type=problem)
    texts = [text[:40] for text in TEXTS]
    expected = transformers.pipeline("text-classification", model, top_k=None)(texts)
    for record, scores in zip(apply(model, texts, FP32, labels="pos,neg"), expected, strict=True):
        assert record["cats"] == pytest.approx({each["label"][:3].lower(): each["score"] for each in scores}, abs=1e-4)
        assert isinstance(record["label"], list) == bool(problem)
    exact, rounded = (apply(model, texts, {"run.precision": each}) for each in ("fp32", "bf16"))
    assert exact == apply(model, texts, FP32) != rounded
    start = " ".join(TEXTS * 3)
    first, second = apply(model, [f"{start} {TEXTS[0] * 3}", f"{start} {'zzz ' * 90}"], FP32)
    assert problem or first["cats"] != second["cats"]
    with pytest.raises(ConfigError, match="has no label 'good'"):
        apply(model, texts, labels="good,bad")


def test_a_recognizer_gives_its_own_entities_to_the_end_of_a_long_text(apply, with_head):
    model = with_head("Token", ["O", "B-A", "I-A", "B-B"])
    texts = [" ".join(word for word in text.split()[:7] if word.isalpha()) for text in TEXTS]
    expected = transformers.pipeline("ner", model, aggregation_strategy="first")(texts)
    *records, long = apply(model, [*texts, " ".join(texts * 20)], FP32)
    for record, entities in zip(records, expected, strict=True):
        assert [(each["start"], each["end"], each["label"]) for each in record["spans"]] == [
            (each["start"], each["end"], each["entity_group"]) for each in entities
        ]
    assert any(expected) and long["spans"][-1]["end"] > 0.95 * len(long["text"])


def test_an_nli_model_judges_as_transformers_pipeline_does_and_teaches(apply, with_head, distil):
    model, texts = with_head("Sequence", ["contradiction", "neutral", "entailment"]), [text[:30] for text in TEXTS]
    expected = transformers.pipeline("zero-shot-classification", model)(texts, ["the cat", "a piano"])
    for record, scores in zip(apply(model, texts, FP32, labels="the_cat,a piano"), expected, strict=True):
        assert record["cats"]["the_cat"] == pytest.approx(scores["scores"][scores["labels"].index("the cat")], abs=1e-4)
    summary = distil(make_texts(20), FP32 | {"run.max_words": 300}, teacher=model, labels="cat,piano", vectors="none")
    assert summary["pipeline"]["model_labelled_words"] > 0 == summary["pipeline"]["human_labelled_words"]


def test_init_takes_the_components_from_the_head_unless_others_are_wanted(with_head, tmp_path, distil):
    model = with_head("Token", ["O", "B-A", "I-A"])

    def init(**options):
        config = nlp_pretrain.init(tmp_path / "a.cfg", overwrite=True, **{"teacher": model} | options)
        return config["run"].get("task"), config["nlp"]["pipeline"][1:]

    srsly.write_jsonl(
        train := tmp_path / "cats.jsonl", [{"text": text, "label": "ab"[n % 2]} for n, text in enumerate(TEXTS)]
    )
    assert init() == ("pipeline", ["ner"])
    assert init(pipeline="tagger") == (None, ["tagger"])
    assert init(train=train) == ("pipeline", ["textcat"])
    with pytest.raises(ConfigError, match="can't label texts by the names"):
        init(teacher=save_tiny(tmp_path / "plain", "wordpiece"), labels="a,b")
    distil(make_texts(20), FP32 | {"run.max_words": 300}, teacher=model, vectors="none")
    assert spacy.load(tmp_path / "out" / "pipeline").pipe_labels["ner"] == ["A"]


def test_the_names_in_another_order_give_other_annotations(with_head, distil, tmp_path):
    model, shares = with_head("Sequence", ["LABEL_0", "LABEL_1"]), []
    for labels in ("a,b", "b,a"):
        distil(TEXTS, FP32 | {"run.max_words": 50}, teacher=model, labels=labels, vectors="none")
        with open_run(tmp_path / "out").annotations() as annotated:
            shares.append(annotated.sample[0].cats["a"])
    assert shares[0] == pytest.approx(1 - shares[1], abs=1e-5) != shares[1]


def test_vague_names_are_sharpened_by_the_texts_and_by_examples():
    torch.manual_seed(0)
    normalize = torch.nn.functional.normalize
    centres, classes = torch.randn(6, 32), torch.arange(1200) % 6
    texts, names = (
        normalize(centres[classes] + 1.3 * torch.randn(1200, 32)),
        normalize(centres + 2 * torch.randn(6, 32)),
    )

    def accuracy(n_examples, n_raw):
        head = head_from_names(
            names, texts[:n_examples], torch.eye(6)[classes[:n_examples]], texts[20 : 20 + n_raw], True
        )
        return (head.logits(texts[700:]).argmax(dim=1) == classes[700:]).float().mean()

    assert min(accuracy(0, 600), accuracy(12, 0)) > accuracy(0, 0) + 0.1


@pytest.mark.slow
def test_a_sentence_encoder_teaches_from_the_names_alone(distil, tmp_path):
    choose = random.Random(0).choice
    words = {"wild_animals": ["lion", "zebra", "wolf", "bear"], "music": ["piano", "guitar", "song", "concert"]}
    texts = [
        f"{choose(['I saw', 'We like', 'Tell me of'])} the {choose(words[choose(list(words))])}" for _ in range(300)
    ]
    distil(texts, {"run.max_words": 3000}, teacher=REAL, labels=list(words), vectors="none")
    nlp = spacy.load(tmp_path / "out" / "pipeline")
    assert np.min([nlp(f"We like the {word}").cats[name] for name, own in words.items() for word in own]) > 0.5
    assert nlp.meta["nlp_pretrain"]["teacher"]["license"] == "apache-2.0"
