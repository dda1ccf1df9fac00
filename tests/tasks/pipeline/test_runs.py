"""Whole runs, from labels and no teacher."""

import itertools
import json
import shutil

import numpy as np
import pytest
import spacy
from spacy.training.initialize import init_nlp

import nlp_pretrain
from nlp_pretrain import ConfigError, InputError
from nlp_pretrain.annotation import kind_named
from nlp_pretrain.annotation.raw_text import RawText
from nlp_pretrain.checkpoint import manager
from nlp_pretrain.checkpoint.exporter import write_export
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.data.sampler import Partition
from nlp_pretrain.events import Notice, StageProgress, StageStarted
from nlp_pretrain.reporting.console import ConsoleLine
from nlp_pretrain.scoring import Estimate
from nlp_pretrain.tasks.pipeline.labels import Labels
from nlp_pretrain.tasks.pipeline.task import PipelineTask
from nlp_pretrain.tasks.pipeline.training.sampler import ExampleSampler
from nlp_pretrain.tasks.pipeline.training.update import Updater
from nlp_pretrain.training.trainer import Trainer

from ...support import Crash, Project, interrupt, metrics, snapshot
from . import toy

NO_TEXT = {"paths.raw_text": None}


def test_every_kind_of_component_learns_from_the_labels(trained):
    scores = toy.evaluate(trained)
    for metric in ["tag_acc", "morph_acc", "lemma_acc", "dep_las", "ents_f", "spans_sc_f", "cats_macro_f"]:
        assert scores[metric] > 0.9, metric


def test_a_parser_splits_paragraphs_though_each_labelled_doc_is_one_sentence(trained):
    for doc in spacy.load(trained).pipe(toy.paragraphs(5, seed=7)):
        assert [len(sentence) for sentence in doc.sents] == [5, 5, 5]


def test_a_run_leaves_a_portable_pipeline_with_its_scores_and_origin(tmp_path):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger", "ner"], own=["ner"]))
    summary = project.run()
    assert 3000 <= summary["words"] < 3200
    assert summary["scores"]["tag_acc"] > 0.9
    assert summary["pipeline"]["scored_on"] == "held_out"
    assert summary["teacher_scores"] is None
    assert summary["stages"]["pretraining"]["words"] >= 200
    assert project.texts_of(StageStarted)[-1] == "Training the pipeline"
    assert json.loads((project.pipeline / "meta.json").read_bytes())["performance"] == summary["scores"]
    assert project.origin["human_labelled_words"] == 300 and project.origin["scored_before_last_fit"]
    assert not [name for name, content in snapshot(project.pipeline).items() if str(tmp_path).encode() in content]
    assert "nlp_pretrain" not in (project.pipeline / "config.cfg").read_text(encoding="utf-8")
    table = "\n".join(event.text for event in project.events if isinstance(event, ConsoleLine))
    assert all(part in table for part in ["held-out texts", "labels alone", "±", "words/s", "spacy.load("])
    # The weights file is the pipeline's own tok2vec, and stock spaCy starts from it.
    started = init_nlp(spacy.util.load_config(project.out / "train.cfg", overrides={"paths.dev": project.labels}))
    assert started.get_pipe("tok2vec").model.to_bytes() == project.weights("model-best.bin")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["generic", "fused"])
def test_a_run_gives_the_same_bytes_however_it_is_stopped(tmp_path, monkeypatch, engine):
    project = toy.PipelineProject(tmp_path, toy.config(["trainable_lemmatizer", "parser"]))
    settings = {"run.max_words": 1200, "run.valid_every_words": 400, "run.save_every_minutes": 0.001}
    settings |= {"run.engine": engine, "run.threads": 2}
    project.run(
        {**settings, "run.save_every_minutes": 1, "run.cache_dir": str(tmp_path / "other")}, out=tmp_path / "whole"
    )

    def crash_in_a_stage(event):
        if isinstance(event, StageProgress) and "annotate with" in event.title and event.done > 0.7:
            raise Crash

    def crash_in_the_second_export(exporter, *arguments):
        if exporter.has_changed and exports:
            raise Crash
        exports.append(write_export(exporter, *arguments))

    exports = []
    with pytest.raises(Crash):
        project.run(settings, observe=crash_in_a_stage)
    interrupt(project, 5, settings)
    assert "Its result is in the cache" in project.texts_of(Notice)
    assert spacy.load(project.pipeline).pipe_names == ["tok2vec", "trainable_lemmatizer", "parser"]
    # The stages are made again, and the process dies between a checkpoint and its pipeline.
    shutil.rmtree(project.cache)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(manager, "write_export", crash_in_the_second_export)
        project.run(settings)
    project.run(settings)
    assert snapshot(project.pipeline) == snapshot(tmp_path / "whole" / "pipeline")
    shutil.rmtree(project.pipeline)
    project.run(settings)
    assert snapshot(project.pipeline) == snapshot(tmp_path / "whole" / "pipeline")


def test_a_continued_run_takes_no_scores_from_another_scorer(tmp_path, monkeypatch):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]), toy.sentences(20))
    with monkeypatch.context() as patch:
        patch.setattr("nlp_pretrain.stages.context.SCORER_VERSION", 1)
        patch.setattr(Estimate, "to_json", lambda _: {"scores": {"old": "old"}, "replicates": {}, "label_errors": {}})
        assert project.run({"run.max_words": 100})["baseline_scores"] == {"old": "old"}
    summary = project.run({"run.max_words": 200})
    assert "Its result is in the cache" in project.texts_of(Notice)
    assert "tag_acc" in summary["baseline_scores"].keys() & summary["standard_errors"]["baseline_scores"].keys()


def test_held_out_labels_are_trained_on_only_after_their_score_and_the_development_set_never(tmp_path, monkeypatch):
    docs = list({doc.text: doc for doc in toy.sentences(40)}.values())
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]), docs[:20])
    seen = set()
    backward = Updater.backward

    def record(updater, examples, *arguments):
        seen.update(example.text for example in examples)
        return backward(updater, examples, *arguments)

    monkeypatch.setattr(Updater, "backward", record)
    finish, before = PipelineTask.finish, []
    monkeypatch.setattr(PipelineTask, "finish", lambda *arguments: before.append(len(seen)) or finish(*arguments))
    summary = project.run({**NO_TEXT, "run.max_words": 300})
    assert (before, len(seen), summary["pipeline"]["scored_texts"]) == ([18], 20, 2)
    seen.clear()
    assert any("labels alone" in text for text in project.texts_of(Notice))
    dev = project.write_labels("dev.spacy", docs[20:])
    summary = project.run({**NO_TEXT, "run.max_words": 300, "paths.dev": dev}, overwrite=True)
    assert seen == {doc.text for doc in docs[:20]}
    assert summary["pipeline"]["scored_on"] == project.origin["scored_on"] == "dev"


@pytest.mark.parametrize("engine", ["generic", "fused"])
def test_the_configs_augmenter_is_applied(tmp_path, engine):
    config = toy.config(["ner"])
    augmenter = {"@augmenters": "spacy.lower_case.v1", "level": 1.0}
    config["corpora"]["train"] = {"@readers": "spacy.Corpus.v1", "path": "${paths.train}", "augmenter": augmenter}
    project = toy.PipelineProject(tmp_path, config)
    project.run({**NO_TEXT, "run.student.dropout": 0.0, "run.engine": engine})
    assert [span.label_ for span in spacy.load(project.pipeline)("oslo likes the maps.").ents] == ["WHERE"]


def test_a_recognizer_learns_after_a_ruler_whose_patterns_are_part_of_the_run(tmp_path):
    config = toy.config(["ner"])
    config["nlp"]["pipeline"].insert(1, "entity_ruler")
    config["components"]["entity_ruler"] = {"factory": "entity_ruler"}
    config["training"] = {"annotating_components": ["entity_ruler"]}
    patterns = {"@readers": "srsly.read_json.v1", "path": str(tmp_path / "patterns.json")}
    config["initialize"] = {"components": {"entity_ruler": {"patterns": patterns}}}
    project = toy.PipelineProject(tmp_path, config)
    project.write("patterns.json", '[{"label": "PET", "pattern": "cats"}]')
    project.run({**NO_TEXT, "run.student.dropout": 0.0})
    assert [span.label_ for span in spacy.load(project.pipeline)("Oslo likes the cats.").ents] == ["WHERE", "PET"]
    project.write("patterns.json", '[{"label": "PET", "pattern": "dogs"}]')
    with pytest.raises(InputError, match=r"patterns\.path"):
        project.run({**NO_TEXT, "run.student.dropout": 0.0})


def test_later_weights_win_a_tie_on_a_few_held_out_labels(tmp_path):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]), toy.sentences(20))
    summary = project.run({**NO_TEXT, "run.max_words": 1500, "run.valid_every_words": 500})
    assert [report["valid_loss"] for report in metrics(project)][-2:] == [0, 0]
    assert summary["best"]["step"] == summary["steps"]


def test_a_classifier_sees_every_sentence_where_sentences_are_joined_for_a_parser():
    nlp = spacy.blank("en")
    examples = toy.examples(nlp, toy.sentences(30, vocab=nlp.vocab))
    labels = Labels(train=examples, valid=[], valid_source=None, augmenter=None)
    sampler = ExampleSampler(
        labels, None, [kind_named("parser"), kind_named("textcat")], load_settings(toy.config([]), {})
    )
    batches = [batch for step in sampler.steps(0, 0, Partition()) for batch in step.own_batches]
    docs = [example.reference for batch in batches for example in sampler.examples(batch, nlp)[0]]
    assert {doc.text for doc in docs if doc.cats} == {example.text for example in examples}
    assert any(len(list(doc.sents)) > 1 for doc in docs)
    assert sum(map(len, docs)) == sampler.epoch_words


@pytest.mark.parametrize("engine", ["generic", "fused"])
def test_a_bag_of_words_needs_no_tok2vec(tmp_path, engine):
    config = toy.config([])
    bag = {
        "@architectures": "spacy.TextCatBOW.v3",
        "exclusive_classes": True,
        "ngram_size": 1,
        "no_output_layer": False,
    }
    config["nlp"]["pipeline"] = ["textcat"]
    config["components"] = {"textcat": {"factory": "textcat", "model": bag | {"length": 4096}}}
    config["pretraining"]["component"] = "textcat"
    project = toy.PipelineProject(tmp_path, config)
    assert "pretraining" not in project.run({"run.engine": engine})["stages"]
    assert toy.evaluate(project.pipeline)["cats_macro_f"] > 0.9


def test_a_config_with_no_task_ignores_its_labels(tmp_path):
    project = Project(tmp_path, toy.paragraphs(10))
    summary = project.run({"paths.train": str(tmp_path / "missing.spacy"), "run.engine": "generic", "run.max_steps": 1})
    assert "scores" not in summary
    assert not (project.out / "pipeline").exists()


def test_a_folder_of_the_users_is_kept_and_one_of_another_run_is_removed(tmp_path):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]))
    project.write("out/pipeline/notes.txt", "mine")
    project.run({**NO_TEXT, "run.max_steps": 1})
    assert (project.out / "pipeline.1.old" / "notes.txt").read_text() == "mine"
    with pytest.raises(InputError, match="digest of the labels"):
        project.run({**NO_TEXT, "paths.train": project.write_labels("other.spacy", toy.sentences(20, seed=3))})
    project.run({"run.task": "tok2vec", "run.max_steps": 1}, overwrite=True)
    assert not project.pipeline.exists()


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"paths.train": None}, InputError, "tagger component has nothing to learn from"),
        ({**NO_TEXT, "run.teacher.model": "any"}, ConfigError, "teacher needs raw text"),
        ({"training.frozen_components": ["tagger"]}, ConfigError, "frozen, but has no weights"),
        ({"training.frozen_components": ["taggre"]}, ConfigError, "Did you mean tagger"),
        ({"run.test": "texts.txt"}, ConfigError, "--paths.dev"),
        ({"run.student.lern_rate": 1}, ConfigError, r"run\.student\.lern_rate\. Did you mean learn_rate"),
        ({"run.teacher": "any"}, ConfigError, r"such as run\.teacher\.model"),
        ({"run.task": "tok2vec", "run.teacher.model": "any"}, ConfigError, r'run\.task = "pipeline"'),
    ],
)
def test_what_cannot_work_is_refused_before_any_file_is_written(tmp_path, overrides, error, message):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]))
    with pytest.raises(error, match=message):
        project.run(overrides)
    assert not project.out.exists()


def test_an_adapted_pipeline_decays_towards_its_start(trained, tmp_path):
    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained), docs=[])

    def weights(folder):
        nodes = spacy.load(folder).get_pipe("tok2vec").model.walk()
        return np.concatenate([node.get_param("W").ravel() for node in nodes if node.name == "maxout"])

    drifts = []
    for decay in (0, 100):
        project.run({"run.student.decay_to_start": decay, "run.max_words": 2000}, overwrite=True)
        drifts.append(np.linalg.norm(weights(project.pipeline) - weights(trained)))
    assert 0 < drifts[1] < drifts[0] / 2


def test_a_time_budget_is_shared_among_the_stages_and_kept(tmp_path, monkeypatch):
    """On a clock that moves only with work: a second for each step, and two for each chunk that is annotated."""
    now = [0.0]

    def taking(seconds, function):
        def timed(*arguments, **options):
            now[0] += seconds
            return function(*arguments, **options)

        return timed

    monkeypatch.setattr("nlp_pretrain.utils.clock.now", lambda: now[0] + (next(ticks) * 1e-9))
    ticks = itertools.count()
    monkeypatch.setattr(Trainer, "_update", taking(1, Trainer._update))
    monkeypatch.setattr(RawText, "cut", taking(2, RawText.cut))
    monkeypatch.setattr("nlp_pretrain.annotation.segments.CHUNK_WORDS", 100)
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]))
    limits = {"run.max_words": None, "run.student.pretrain_words": None, "run.max_minutes": 1}
    summary = project.run(limits, started_at=0.0)
    seconds = {name: round(stage["seconds"]) for name, stage in summary["stages"].items()}
    assert seconds.keys() == {"baseline", "pretraining", "first_fit", "annotation", "last_fit"}
    for name, share in {"baseline": 0.1, "pretraining": 0.12, "first_fit": 0.2, "annotation": 0.1}.items():
        assert 60 * share - 2 <= seconds[name] <= 60 * share + 2, name
    assert summary["stages"]["annotation"]["words"] < 900
    assert summary["stop_reason"] == "max_minutes" and 57 <= now[0] <= 61
    # As after 25 seconds of loading and compiling.
    shutil.rmtree(project.cache)
    assert project.run(limits, overwrite=True, started_at=now[0] - 25)["seconds"] >= 17


def test_a_run_with_time_to_spare_ends_early(tmp_path, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.tasks.pipeline.stages.student._MIN_ENOUGH_WORDS", 0)
    monkeypatch.setattr("nlp_pretrain.tasks.pipeline.stages.student._ENOUGH_EPOCHS", 2)
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]), toy.sentences(10))
    summary = project.run({"run.max_words": None, "run.max_minutes": 100, "pretraining.max_epochs": 4})
    assert summary["stop_reason"] == "converged"
    assert any("would add nothing" in event.text for event in project.events if isinstance(event, ConsoleLine))
    more = {"run.max_words": summary["words"] + 100, "pretraining.max_epochs": 4}
    assert project.run(more)["stop_reason"] == "max_words"


@pytest.mark.slow
def test_the_path_that_users_get(tmp_path):
    """`init`'s own config, with English's tokenizer, the fused engine and its default precision, from a table."""
    docs = toy.sentences(80)
    rows = [
        {"text": doc.text, "label": max(doc.cats, key=doc.cats.get), "spans": [[0, len(doc[0]), doc[0].ent_type_]]}
        for doc in docs
    ]
    (tmp_path / "labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = nlp_pretrain.init(tmp_path / "config.cfg", train=tmp_path / "labels.jsonl")
    overrides = {"run.max_words": 6000, "run.cache_dir": tmp_path / "cache"}
    summary = nlp_pretrain.pretrain(config, tmp_path / "out", texts=toy.paragraphs(100), overrides=overrides)
    assert summary["engine"] == "fused" and list(summary["stages"]) == [
        "baseline",
        "pretraining",
        "first_fit",
        "annotation",
        "last_fit",
    ]
    scores = toy.evaluate(tmp_path / "out/pipeline")
    assert min(scores["ents_f"], scores["cats_macro_f"]) > 0.9
