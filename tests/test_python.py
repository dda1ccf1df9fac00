"""The functions beside `pretrain`, and what it takes only from Python."""

import itertools
import logging
import signal
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import spacy
import threadpoolctl
from spacy.tokens import Doc

import nlp_pretrain
from nlp_pretrain import ConfigError, InputError, Interrupted
from nlp_pretrain.data import in_memory
from nlp_pretrain.training.trainer import Trainer

from .support import snapshot


def pretrain(project, config=None, name="python", more=None, **options):
    overrides = {"run.cache_dir": project.cache, "run.max_steps": 2, "run.engine": "generic"} | (more or {})
    return nlp_pretrain.pretrain(config or project.config, project.folder / name, overrides=overrides, **options)


def test_texts_give_what_their_file_gives(project):
    project.run({"run.max_steps": 2, "run.engine": "generic"})
    forms = {"list": project.texts, "iterator": iter(project.texts), "docs": spacy.blank("en").pipe(project.texts)}
    for name, texts in forms.items():
        pretrain(project, name=name, texts=texts)
        assert (project.folder / name / "model-last.bin").read_bytes() == project.weights()
    tokens = [Doc(spacy.blank("en").vocab, ["don't", "split", "these."])] * 9
    assert pretrain(project, texts=tokens)["corpus"]["words"] == 27


def test_wrong_texts_are_refused(project):
    for texts, message in [("corpus.jsonl", "paths.raw_text"), (["a", None], "Item 2 of texts"), ([], "no text")]:
        with pytest.raises(InputError, match=message):
            pretrain(project, texts=texts)
    with pytest.raises(ConfigError, match="either"):
        pretrain(project, texts=["a"], more={"paths.raw_text": project.corpus})


def test_endless_texts_are_read_for_the_budget_and_a_longer_run_continues(project, monkeypatch, caplog):
    monkeypatch.setattr(in_memory, "_MIN_WORDS", 0)
    first, second = (
        pretrain(project, texts=itertools.cycle(project.texts), more={"run.max_words": words, "run.max_steps": None})
        for words in (300, 500)
    )
    assert (first["run"], first["corpus"]) == (second["run"], second["corpus"])
    assert f"only the first {first['corpus']['texts']} texts" in caplog.text


def test_a_new_language_gets_the_recipe_and_keeps_its_tokenizer(project):
    nlp = spacy.blank("en")
    nlp.add_pipe("tagger")
    nlp.tokenizer.add_special_case("gimme", [{"ORTH": "g"}, {"ORTH": "imm"}, {"ORTH": "e"}])
    before = nlp.config.to_str()
    assert pretrain(project, nlp, texts=["gimme"] * 9)["corpus"]["words"] == 27
    assert nlp.config.to_str() == before
    assert "nlp_pretrain.Contexts" in (project.folder / "python/config.cfg").read_text(encoding="utf-8")


def test_a_trained_language_goes_on_from_its_weights_and_is_not_changed(project, trained, caplog):
    nlp = spacy.load(trained)
    tok2vec = nlp.get_pipe("tok2vec").model
    (table, *_) = (node for node in tok2vec.walk() if node.name == "hashembed")
    before = table.get_param("E").copy()
    runs = [pretrain(project, nlp, texts=project.texts, more={"run.max_steps": steps})["run"] for steps in (1, 2)]
    assert runs[0] == runs[1]
    assert "tagger (sourced)" in caplog.text and "other files" not in caplog.text
    np.testing.assert_array_equal(table.get_param("E"), before)
    tok2vec.from_bytes((project.folder / "python/model-last.bin").read_bytes())
    assert 0 < np.abs(table.get_param("E") - before).max() < 0.1


def test_in_a_notebook_progress_shows_an_interrupt_saves_and_nothing_is_left_changed(project, monkeypatch, capsys):
    def state():
        loggers = [logging.getLogger(name) for name in (None, "spacy", "nlp_pretrain")]
        threads = [each["num_threads"] for each in threadpoolctl.threadpool_info()]
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, set(threading.enumerate()), max(threads), [(each.level, [*each.handlers]) for each in loggers]

    def step_and_interrupt(trainer, step, train_step=Trainer.train_step):
        signal.raise_signal(signal.SIGINT)
        return train_step(trainer, step)

    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None)))
    assert callable(nlp_pretrain.pretrain)
    before = state()
    with monkeypatch.context() as patch, pytest.raises(Interrupted, match="is saved"):
        patch.setattr(Trainer, "train_step", step_and_interrupt)
        pretrain(project, texts=project.texts, more={"run.engine": "fused"})
    pretrain(project, texts=project.texts, more={"run.engine": "fused"})
    assert "Continuing the run" in (output := capsys.readouterr().out) and "Total loss" in output
    assert state() == before
    pretrain(project, texts=project.texts, progress=False)
    assert not capsys.readouterr().out


def test_init_check_and_report(project):
    path = project.folder / "new" / "config.cfg"
    config = nlp_pretrain.init(path, lang="en", pipeline="tagger, ner")
    assert config["nlp"]["pipeline"] == ["tok2vec", "tagger", "ner"]
    before = snapshot(path.parent)
    with pytest.raises(InputError, match="exists"):
        nlp_pretrain.init(path)
    assert snapshot(path.parent) == before
    project.run({"run.max_steps": 1})
    weights = project.out / "model-best.bin"
    assert nlp_pretrain.check(weights, project.out / "train.cfg") == []
    assert (
        "would ignore" in nlp_pretrain.check(weights, nlp_pretrain.init(path, source=project.config, overwrite=True))[0]
    )
    with pytest.raises(InputError, match="don't fit"):
        nlp_pretrain.check(weights, config)
    assert nlp_pretrain.report(str(project.out)) == project.out / "report.html"
