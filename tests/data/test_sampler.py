from collections import Counter

import numpy as np
import pytest

from nlp_pretrain import ConfigError
from nlp_pretrain.data import mix, sampler
from nlp_pretrain.data.lexicon import MASK_WORD

from ..support import json_lines, make_texts, texts_in

SIZE = "pretraining.batcher.size"


def contents(batches):
    names = "lengths", "words", "inputs", "spaces", "masked", "seed"
    return [[*(getattr(each, name) for name in names), [span.start for span in each.spans]] for each in batches]


@pytest.mark.slow
def test_masking_is_80_10_10_with_replacements_from_the_corpus(project):
    texts = [" ".join(f"w{text}x{word}" if word % 4 else "the" for word in range(400)) for text in range(200)]
    project.write("corpus.jsonl", json_lines(texts))
    with project.parts({SIZE: 100_000, "run.valid_share": 0}) as parts:
        (batch,) = parts.batches.epoch(0)
        rare = batch.masked & (batch.words != batch.words[0])
        shown = batch.inputs[rare]
        written = batch.words[rare]
        replacements = Counter(token.text for token in parts.corpus.lexicon.doc(shown[shown != written]))
    assert batch.masked.mean() == pytest.approx(0.15, abs=0.005)
    assert (batch.inputs == batch.words)[~batch.masked].all()
    assert (shown == MASK_WORD).mean() == pytest.approx(0.8, abs=0.015)
    assert (shown == written).mean() == pytest.approx(0.1, abs=0.015)
    assert replacements.pop("[MASK]") == (shown == MASK_WORD).sum()
    assert set(replacements) <= set(" ".join(texts).split())
    assert replacements["the"] / replacements.total() == pytest.approx(0.25, abs=0.05)


def test_each_epoch_has_every_training_text_once_in_a_new_order(project):
    with project.parts() as parts:
        first, second = (texts_in(parts, parts.batches.epoch(epoch)) for epoch in range(2))
        held_out = texts_in(parts, parts.batches.validation())
        assert all(len(batch) <= 240 for batch in parts.batches.epoch(2))
    assert len(held_out) == 6
    assert sorted(first + held_out) == sorted(second + held_out) == sorted(project.texts)
    assert first != second


def test_without_shuffling_the_order_is_the_files(project):
    with project.parts({"run.shuffle": False, "run.valid_share": 0}) as parts:
        assert texts_in(parts, parts.batches.epoch(1)) == project.texts
        assert not list(parts.batches.validation())


def test_validation_masks_are_fixed_and_training_masks_are_not(project):
    with project.parts({"run.shuffle": False}) as parts:
        once, again = (next(parts.batches.validation()) for _ in range(2))
        first, second = (next(parts.batches.epoch(epoch)) for epoch in range(2))
    np.testing.assert_equal(vars(once), vars(again))
    assert first.words.tolist() == second.words.tolist()
    assert first.masked.tolist() != second.masked.tolist()


def test_the_held_out_words_are_capped(project, monkeypatch):
    monkeypatch.setattr(mix, "MAX_VALID_WORDS", 100)
    project.write("corpus.jsonl", json_lines(make_texts(300)))
    with project.parts({"run.valid_share": 0.5}) as parts:
        assert 80 < parts.batches.valid_words == sum(map(len, parts.batches.validation())) <= 100


def test_a_batch_size_schedule_runs_on_across_epochs_and_can_be_sought(project):
    growing = {
        f"{SIZE}.@schedules": "compounding.v1",
        f"{SIZE}.start": 30,
        f"{SIZE}.stop": 300,
        f"{SIZE}.compound": 1.1,
    }
    with project.parts(growing) as parts:
        epochs = [list(parts.batches.epoch(epoch)) for epoch in range(3)]
    assert len(epochs[0]) > len(epochs[1]) > len(epochs[2])
    with project.parts(growing) as parts:
        np.testing.assert_equal(contents(parts.batches.epoch(2, 1)), contents(epochs[2][1:]))


@pytest.mark.parametrize(
    "batcher",
    [{"@batchers": "spacy.batch_by_sequence.v1", "size": 7}, {"@batchers": "spacy.batch_by_padded.v1", "buffer": 20}],
)
def test_the_other_stock_batchers(project, batcher):
    summary = project.run({f"pretraining.batcher.{key}": value for key, value in batcher.items()})
    assert summary["words"] == 3 * (summary["corpus"]["words"] - summary["corpus"]["valid_words"])


def test_a_batcher_that_drops_every_text_is_refused(project):
    with pytest.raises(ConfigError, match="no batches"):
        project.run({SIZE: 2, "pretraining.batcher.discard_oversize": True})
    assert not project.out.exists()


def test_a_samplers_failure_surfaces(project, monkeypatch):
    monkeypatch.setattr(sampler, "mask_batch", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.run()


@pytest.mark.parametrize("batcher", ["spacy.batch_by_words.v1", "spacy.batch_by_padded.v1"])
def test_texts_that_the_batcher_discards_are_counted_and_named(project, batcher):
    project.write("corpus.jsonl", json_lines(["a short text"] * 50 + ["word " * 400] * 2))
    block = {"@batchers": batcher, "size": 200, "discard_oversize": True}
    block |= {"tolerance": 0.2} if "words" in batcher else {"buffer": 16}
    overrides = {"pretraining.batcher": block, "run.valid_share": 0, "run.max_steps": 1}
    assert project.run(overrides)["corpus"]["skipped"] == {"discard_oversize": 2}
    assert "leaves out 2 texts" in project.warnings
    assert "None left out" not in (project.out / "run.log").read_text(encoding="utf-8")
