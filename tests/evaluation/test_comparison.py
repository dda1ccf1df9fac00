import json
from pathlib import Path

import pytest
import spacy
import srsly
from spacy.cli.train import train as spacy_train
from spacy.tokens import Doc

import nlp_pretrain
from nlp_pretrain import InputError, PretrainError
from nlp_pretrain.commands.evaluate import evaluate as evaluate_run
from nlp_pretrain.commands.stored_run import open_run
from nlp_pretrain.evaluation import comparison, curve, finetune, label_files
from nlp_pretrain.evaluation.comparison import EvaluationOptions
from nlp_pretrain.evaluation.dev_set import DevSet
from nlp_pretrain.events import ignore
from nlp_pretrain.tasks.pipeline import quick_fit
from nlp_pretrain.utils.files import digest

from ..support import ENCODE, save_vectors
from ..tasks.pipeline import toy


def options_for(project, labelled, **changes):
    train, dev = map(Path, labelled.values())
    defaults = {"train": [train], "dev": dev, "checkpoints": [], "seeds": 1, "steps": 3, "overrides": {}, "gpu_id": -1}
    return EvaluationOptions(folder=project.out, **defaults | changes)


@pytest.mark.slow
def test_a_score_is_what_spacy_train_gives(project, labelled):
    project.run({"pretraining.optimizer.learn_rate": 0.03})
    oddly_named = project.write("$5 100%.spacy", Path(labelled["paths.dev"]).read_bytes())
    result = evaluate_run(options_for(project, labelled, steps=6, dev=oddly_named), ignore)
    # spaCy counts steps from zero.
    overrides = labelled | {"training.max_steps": 5, "training.eval_frequency": 5}
    spacy_train(project.out / "train.cfg", project.folder / "trained", overrides=overrides)
    expected = srsly.read_json(project.folder / "trained/model-last/meta.json")["performance"]["tag_acc"]
    means = {name: each["scores"]["tag_acc"]["mean"] for name, each in result["results"].items()}
    assert means["model-best.bin"] == pytest.approx(100 * expected) != means["none"]


@pytest.mark.slow
def test_the_keys_of_evaluation_json(project, labelled):
    """As release 0.1.0 writes them, and in its order. Keys may be added."""
    project.run({"run.max_steps": 1})
    returned = evaluate_run(options_for(project, labelled, steps=1, overrides={"run.threads": 1}), ignore)
    written = json.loads((project.out / "evaluation.json").read_text())
    assert written == returned
    assert list(written)[:7] == ["train", "dev", "steps", "seeds", "best", "gain", "results"]
    assert [written[key] for key in ("train", "steps", "seeds", "best")] == [
        labelled["paths.train"],
        1,
        1,
        "model-best.bin",
    ]
    assert list(written["results"]) == ["none", "model-best.bin"]
    for result in written["results"].values():
        assert list(result)[:2] == ["digest", "scores"]
        assert list(result["scores"]) == ["tag_acc", "score"]
        for stats in result["scores"].values():
            assert list(stats.items())[:3] == [
                ("mean", stats["mean"]),
                ("deviation", None),
                ("values", [stats["mean"]]),
            ]
    baseline, pretrained = written["results"].values()
    assert (baseline["digest"], pretrained["digest"]) == (None, digest(project.weights("model-best.bin")))
    assert written["gain"] == pretrained["scores"]["score"]["mean"] - baseline["scores"]["score"]["mean"]


@pytest.mark.slow
def test_wrong_input_is_refused(project, labelled):
    with pytest.raises(InputError, match="holds no weights"):
        evaluate_run(options_for(project, labelled), ignore)
    project.run()
    cases = {
        "does not exist": {"dev": project.folder / "missing.spacy"},
        "Every text of --dev is in --train": {"dev": Path(labelled["paths.train"])},
        "is damaged": {"train": [project.write("bad.spacy", "text")]},
        "no key or column named 'label'": {"train": [project.corpus]},
        "Did you mean model-last.bin": {"checkpoints": ["model-lats.bin"]},
        "has only a tok2vec": {"overrides": {"nlp.pipeline": ["tok2vec"]}},
        "don't fit": {"overrides": {f"{ENCODE}.width": 8}},
        "can't be trained on this data": {"overrides": {"corpora.train.max_length": 1}},
    }
    for message, changes in cases.items():
        with pytest.raises(PretrainError, match=message):
            evaluate_run(options_for(project, labelled, **changes), ignore)
    assert not (project.out / "evaluation.json").exists()


def evaluate(project, **options):
    dev = project.write_labels("test.spacy", toy.unseen(30, seed=9))
    overrides = {"run.threads": 1, "run.engine": "generic"} | options.pop("overrides", {})
    options = {"train": project.labels, "dev": dev, "seeds": 1, "steps": 2, "overrides": overrides} | options
    return nlp_pretrain.evaluate(project.out, **options)


@pytest.mark.slow
def test_a_classifier_is_compared_with_a_bag_of_words_and_vectors_from_any_label_file(tmp_path):
    project = toy.PipelineProject(tmp_path, toy.config(["textcat"]))
    project.run({"run.max_words": 600, "paths.dev": project.write_labels("dev.spacy", toy.unseen(9, seed=5))})
    rows = "".join(f"{doc.text},{max(doc.cats, key=doc.cats.get)}\n" for doc in toy.sentences(60))
    table = project.write("train.csv", f"text,label\n{rows}")
    result = evaluate(project, train=table, dev=tmp_path / "dev.spacy", vectors=save_vectors(tmp_path / "v", "default"))
    results = result["results"]
    assert list(results) == ["none", "model-best.bin", "bow", "vectors", "pipeline"]
    assert results["vectors"]["bytes"] > results["none"]["bytes"] != results["bow"]["bytes"]
    assert all(each["words_per_second"] > 0 for each in results.values())
    nlp = spacy.load(project.pipeline)
    expected = nlp.evaluate(toy.examples(nlp, toy.unseen(9, seed=5, vocab=nlp.vocab)))
    assert results["pipeline"]["scores"]["score"]["mean"] == pytest.approx(100 * expected["cats_score"])
    good = {key: 100 * value for key, value in expected["cats_f_per_type"]["good"].items()}
    assert results["pipeline"]["labels"]["cats"]["good"] == pytest.approx(good)
    assert "9 of the 9 texts in --dev are ones that the run chose by" in " ".join(result["warnings"])


@pytest.mark.slow
def test_the_source_and_a_spacy_teacher_have_rows(tmp_path, trained):
    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained))
    project.run({"run.teacher.model": str(trained), "run.max_words": 200})
    result = evaluate(project, train=project.write_labels("few.spacy", toy.sentences(10)))
    assert result["verdict"]["outcome"] == "unclear" and "only the 50 of --train" in result["verdict"]["text"]
    results = result["results"]
    assert list(results) == ["none", "model-best.bin", "source", "teacher", "pipeline"]
    assert results["source"]["scores"] == results["teacher"]["scores"]
    assert results["source"]["scores"]["tag_acc"]["mean"] == pytest.approx(
        100 * toy.evaluate(trained, toy.unseen)["tag_acc"]
    )


@pytest.mark.slow
def test_a_run_and_evaluate_agree_on_a_new_entity_type_and_report_the_old_ones(tmp_path, trained):
    def relabelled(count, seed):
        """Only nouns are entities, and every third text has no annotation of entities at all."""
        docs = []
        for index, old in enumerate((toy.unseen if seed else toy.sentences)(count, seed)):
            tags = {"ents": ["O", "O", "O", "B-THING", "O"]} if index % 3 else {"tags": [each.tag_ for each in old]}
            docs.append(Doc(old.vocab, [each.text for each in old], [bool(each.whitespace_) for each in old], **tags))
        return docs

    project = toy.PipelineProject(tmp_path, toy.sourced_config(trained), relabelled(30, seed=0))
    dev = project.write_labels("dev.spacy", relabelled(30, seed=9))
    summary = project.run({"paths.dev": dev, "paths.raw_text": None, "run.student.learn_rate": 0.02})
    assert list(summary["scores"]["ents_per_type"]) == ["THING"]
    assert summary["scores"]["ents_p"] > 0.9
    assert summary["unscored_labels"]["ents"] == ["WHERE", "WHO"]
    assert sum(each["source"] for each in summary["source_changes"]["ents"].values()) == 30
    # spaCy's training, which the row from the weights has, forgets the old types.
    result = evaluate(project, dev=dev, steps=15, overrides={"training.optimizer.learn_rate": 0.02})
    row = result["results"]["pipeline"]
    assert row["source_changes"] == summary["source_changes"]
    ours = summary["scores"] | {"score": summary["weighted_scores"]["scores"]}
    for metric, stats in row["scores"].items():
        expected = 100 * ours[metric], 100 * summary["standard_errors"]["scores"][metric]
        assert (stats["mean"], stats["standard_error"]) == pytest.approx(expected)
    assert result["results"]["model-best.bin"]["source_changes"]["ents"]["WHO"]["is_worse"]


@pytest.mark.slow
def test_a_fine_tuned_teacher_is_scored_from_the_cache(tmp_path):
    from ..teachers.models import save_tiny

    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]))
    dev = project.write_labels("dev.spacy", toy.unseen(9, seed=5))
    teacher = {"run.teacher.model": save_tiny(tmp_path / "tiny", "wordpiece"), "run.teacher.epochs": 1}
    summary = project.run(teacher | {"run.teacher.precision": "fp32", "run.max_words": 100, "paths.dev": dev})
    row = evaluate(project, dev=dev)["results"]["teacher"]
    assert row["scores"]["tag_acc"]["mean"] == pytest.approx(100 * summary["teacher_scores"]["tag_acc"])
    result = evaluate(project, overrides={"run.cache_dir": tmp_path / "empty"})
    assert "teacher" not in result["results"]
    assert "no longer in the cache" in " ".join(result["warnings"])


@pytest.mark.slow
def test_a_frozen_teacher_is_timed_as_it_reads_and_not_as_the_cache_does(tmp_path, monkeypatch):
    from nlp_pretrain.huggingface.sentences import SentenceEncoder

    from ..teachers.models import save_tiny

    project = toy.PipelineProject(tmp_path, toy.config(["textcat"]))
    teacher = {"run.teacher.model": save_tiny(tmp_path / "tiny", "wordpiece"), "run.teacher.precision": "fp32"}
    project.run(teacher | {"run.max_words": 100})
    read = []
    encode = SentenceEncoder.encode
    monkeypatch.setattr(SentenceEncoder, "encode", lambda *each: read.append(sorted(each[1])) or encode(*each))
    evaluate(project)
    assert read == [sorted({doc.text for doc in toy.unseen(30, seed=9)})] * 2


@pytest.fixture
def short_fits(monkeypatch):
    monkeypatch.setattr(quick_fit, "_MIN_WORDS", 0)
    monkeypatch.setattr(quick_fit, "_EPOCHS", 1)
    monkeypatch.setattr(comparison, "_STEPS", 2)
    monkeypatch.setattr(comparison, "_EPOCHS", 1)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["tok2vec", "pipeline"])
def test_on_a_curve_only_the_run_has_its_own_vectors(tmp_path, monkeypatch, short_fits, vectors, task):
    config = toy.config(["tagger"])
    config["components"]["tok2vec"]["model"]["embed"]["include_static_vectors"] = True
    project = toy.PipelineProject(tmp_path, config, toy.sentences(12))
    project.run({"run.task": task, "run.max_words": 100, "run.vectors": vectors["default"]})
    have_vectors = []
    measure = DevSet.measure_docs
    monkeypatch.setattr(
        DevSet,
        "measure_docs",
        lambda *each, **more: have_vectors.append(bool(more["nlp"].vocab.vectors.size)) or measure(*each, **more),
    )
    evaluate(project, curve=True, steps=None)
    # The rows, and the curve's one point if it is not theirs.
    expected = {"tok2vec": [False, False, True], "pipeline": [False, True, False, True, True]}
    assert have_vectors == expected[task]


@pytest.mark.slow
def test_no_point_of_a_curve_has_seen_more_labels_than_it_has(tmp_path, monkeypatch, short_fits):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]), toy.sentences(20))
    project.run({"run.max_words": 100})
    seen = []
    run = curve.run
    monkeypatch.setattr(curve, "run", lambda *arguments: seen.append(run(*arguments)["pipeline"]))
    result = evaluate(project, curve=True)["curve"]
    assert (result["method"], [point["examples"] for point in result["points"]]) == ("runs", [10, 20])
    # Of five words each. Those that are held out are learned in the end.
    assert [(each["human_labelled_words"] // 5, each["scored_on"]) for each in seen] == [
        (10, "held_out"),
        (20, "held_out"),
    ]

    with_labels = project.out / "model-best.bin"
    project.out = tmp_path / "label-free"
    project.run({"run.task": "tok2vec", "run.max_words": 100})
    with pytest.raises(InputError, match="has seen labels"):
        evaluate(project, curve=True, checkpoint=with_labels)
    fits = []
    fit = finetune.fit
    monkeypatch.setattr(finetune, "fit", lambda *each: fits.append((len(each[1]), each[2])) or fit(*each))
    result = evaluate(project, curve=True, steps=None)
    assert fits == [(size, weights) for size in (20, 10) for weights in (None, project.weights("model-best.bin"))]
    assert (result["curve"]["method"], len(seen), result["trainer"]) == ("weights", 2, "nlp-pretrain")
    last, results = result["curve"]["points"][-1], result["results"]
    assert last["labels_alone"] == results["none"]["scores"]["score"]
    assert last["with_run"] == results["model-best.bin"]["scores"]["score"]
    assert "spacy_train" in results


def test_the_default_steps_are_enough_for_the_labels_and_too_few_are_unfair(tmp_path, monkeypatch):
    project = toy.PipelineProject(tmp_path, toy.config(["tagger"]))
    project.run({"run.task": "tok2vec", "run.max_words": 100})
    asked = []
    train = comparison.finetune
    monkeypatch.setattr(
        comparison, "finetune", lambda *each, **more: asked.append(more["steps"]) or train(*each, **more | {"steps": 1})
    )
    # 60 texts of five words, one in each batch.
    overrides = {"training.batcher.size": 5}
    result = evaluate(project, steps=None, overrides=overrides)
    assert (result["steps"], asked, result["verdict"]["unfair"]) == (15 * 60, [15 * 60] * 2, [])
    verdict = evaluate(project, steps=479, overrides=overrides)["verdict"]
    assert verdict["outcome"] == "unclear" and "which is 480 steps here" in verdict["unfair"][0]


def test_a_task_that_is_given_by_a_variable_is_still_a_pipeline_run(tmp_path, monkeypatch):
    config = toy.config(["tagger"])
    config["vars"], config["run"]["task"] = {"task": "pipeline"}, "${vars.task}"
    project = toy.PipelineProject(tmp_path, config, toy.sentences(20))
    project.run({"run.max_words": 100, "paths.raw_text": None})
    stored = open_run(project.out)
    assert (stored.config["run"]["task"], stored.config["training"]["seed"]) == ("pipeline", 0)
    assert stored.pipeline().pipe_names == ["tok2vec", "tagger"]
    reads = []
    read = label_files.read_labels
    monkeypatch.setattr(label_files, "read_labels", lambda *each, **more: reads.append(each[0]) or read(*each, **more))
    assert "pipeline" in evaluate(project)["results"]
    assert reads == [[project.labels]]
