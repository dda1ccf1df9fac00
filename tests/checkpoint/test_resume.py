"""What a run does with the folder that it finds, and --resume-path."""

import shutil

import numpy as np
import pytest
import srsly
from spacy.training.pretrain import pretrain as spacy_pretrain

from nlp_pretrain import InputError
from nlp_pretrain.config.load import load_settings
from nlp_pretrain.events import RunFinished, StepFinished

from ..support import (
    EMBED,
    ENCODE,
    VECTORS_OBJECTIVE,
    interrupt,
    json_lines,
    make_texts,
    mix,
    outcome,
    save_vectors,
    script_validation,
    snapshot,
    tensors,
)

pytestmark = pytest.mark.slow

FIVE = {"pretraining.max_epochs": 5}


def steps_taken(project):
    return sum(isinstance(event, StepFinished) for event in project.events)


@pytest.mark.parametrize("engine", ["fused", "generic"])
def test_a_run_interrupted_after_every_step_ends_the_same(project, engine):
    overrides = {"run.engine": engine, "pretraining.n_save_every": 2, "pretraining.max_epochs": 2}
    steps = project.run(overrides, out=project.folder / "whole")["steps"]
    for _ in range(steps):
        interrupt(project, 1, overrides)
        assert srsly.read_json(project.out / "summary.json")["stop_reason"] == "interrupted"
    assert project.run(overrides)["stop_reason"] == "max_epochs"
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_counted_targets_are_made_again_exactly_with_an_empty_cache(project):
    overrides = mix(a=("Contexts", {"width": 6}), b=("Words", {}), c=("CodePoints", {}))
    project.run(overrides, out=project.folder / "whole")
    interrupt(project, 5, overrides)
    project.run(overrides | {"run.cache_dir": str(project.folder / "other-cache")})
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_a_finished_run_says_so_and_changes_nothing(project):
    summary, before = project.run({"run.max_steps": 6}), snapshot(project.out)
    assert project.run({"run.max_steps": 6}) == summary
    assert (
        RunFinished(summary=summary, train_config=project.out / "train.cfg", was_already_finished=True)
        in project.events
    )
    assert snapshot(project.out) == before


def test_budgets_hardware_engine_and_the_corpus_path_may_differ(project):
    project.run(FIVE, out=project.folder / "whole")
    project.run({"pretraining.max_epochs": 2})
    moved = str(project.write("moved.txt", "\n".join(project.texts)))
    project.run(FIVE | {"paths.raw_text": moved, "run.cache_dir": str(project.folder / "new cache")})
    assert outcome(project.out) == outcome(project.folder / "whole")
    project.run({"pretraining.max_epochs": 6, "run.engine": "generic", "run.threads": 1, "pretraining.n_save_epoch": 2})
    assert [entry["epoch"] for entry in project.log] == list(range(6))


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ({"system.seed": 1}, "training.seed was 0, and is now 1"),
        ({f"{ENCODE}.depth": 3}, f"architecture or objective: {ENCODE}.depth was 2, and is now 3"),
        ({"pretraining.objective.n_characters": 3}, "n_characters was 2"),
        ({"pretraining.optimizer.learn_rate": 0.5}, "optimizer: pretraining.optimizer.learn_rate was 0.001"),
        ({"pretraining.batcher.size": 99}, "size was 200"),
        ({"run.mask_rate": 0.3}, "mask_rate"),
        ({"corpora.pretrain.max_length": 4}, "the reader: corpora.pretrain.max_length was 500"),
        ({"nlp.lang": "xx"}, "the tokenizer: nlp.lang"),
        ({"paths.raw_text": "other.jsonl"}, "the corpus: it had 60 texts"),
    ],
)
def test_another_run_is_refused_naming_what_differs(project, monkeypatch, overrides, named):
    monkeypatch.chdir(project.folder)
    project.write("other.jsonl", json_lines(make_texts(60, seed=1)))
    project.run()
    before = snapshot(project.out)
    with pytest.raises(InputError, match=f"(?s){named}.*--resume-path.*--overwrite"):
        project.run(overrides)
    assert snapshot(project.out) == before


def test_other_vectors_make_another_run(project):
    overrides = VECTORS_OBJECTIVE | {"paths.vectors": str(save_vectors(project.folder / "table", "default"))}
    project.run(overrides)
    save_vectors(project.folder / "table", "default", seed=1)
    with pytest.raises(InputError, match="vectors differ"):
        project.run(overrides)


def test_overwrite_removes_the_old_run_only_at_its_first_save(project):
    project.run(FIVE)
    project.write("out/notes.md", "mine")
    before, seen = snapshot(project.out), []

    def observe(event):
        if isinstance(event, StepFinished) and event.epoch == 0:
            seen.append(snapshot(project.out).items() >= before.items())

    project.run({"system.seed": 1, "pretraining.max_epochs": 1}, observe=observe, overwrite=True)
    assert seen and all(seen)
    assert "notes.md" in project.warnings
    assert {name for name in snapshot(project.out) if not name.endswith((".cfg", ".json", ".jsonl", ".log"))} == {
        *["model0.bin", "model-last.bin", "model-best.bin", "notes.md", "state/save-000006.zip"]
    }
    assert len(project.log) == 1


def test_a_users_own_config_in_the_folder_is_kept(project):
    mine = project.config.read_bytes()
    project.write("metrics.jsonl", '{"mine": 1}')
    project.run(out=project.folder)
    assert (project.folder / "metrics.jsonl.1.old").read_text() == '{"mine": 1}'
    assert (project.folder / "config.cfg.1.old").read_bytes() == mine


@pytest.mark.parametrize("option", ["overwrite", "resume_path"])
def test_a_requeued_job_continues_its_own_work(project, option):
    total = project.run(FIVE)["steps"]
    expected = outcome(project.out)
    options = {"overwrite": True} if option == "overwrite" else {"resume_path": project.out / "model2.bin"}
    done = 0 if option == "overwrite" else project.log[2]["step"]
    interrupt(project, 5, FIVE, **options)
    project.run(FIVE, **options)
    assert steps_taken(project) == total - done - 5
    assert outcome(project.out) == expected


def test_overwrite_added_to_an_interrupted_command_starts_afresh(project):
    interrupt(project, 5)
    assert project.run(overwrite=True)["steps"] == steps_taken(project)


def test_resume_path_at_the_newest_file_does_not_go_back_when_it_is_run_again(project):
    total = project.run(FIVE, out=project.folder / "whole")["steps"]
    done = project.run({"pretraining.max_epochs": 1})["steps"]
    interrupt(project, 10, FIVE, resume_path=project.out / "model0.bin")
    project.run(FIVE, resume_path=project.out / "model0.bin")
    assert steps_taken(project) == total - done - 10
    assert outcome(project.out) == outcome(project.folder / "whole")


def test_edits_to_train_cfg_stand_or_are_kept(project):
    project.run()
    edited = project.write("out/train.cfg", project.weights("train.cfg").replace(b"20000", b"777")).read_bytes()
    project.run()
    assert (project.weights("train.cfg"), project.warnings) == (edited, "")
    project.run(FIVE)
    assert project.weights("train.cfg.1.old") == edited != project.weights("train.cfg")


def test_a_run_within_the_corpus_folder_is_not_read_as_corpus(project):
    folder = project.write("texts/a.jsonl", project.corpus.read_bytes()).parent
    overrides = {"paths.raw_text": str(folder), "run.strict": True, "run.cache_dir": str(folder / "cache")}
    project.run(overrides, out=folder / "out")
    assert project.run(overrides | FIVE, out=folder / "out")["epochs"] == 5


def test_overwrite_with_another_budget_is_another_command(project):
    interrupt(project, 5, overwrite=True)
    assert project.run(FIVE, overwrite=True)["steps"] == steps_taken(project)


@pytest.mark.parametrize("change", [{"pretraining.optimizer.learn_rate": 0.3}, {"run.mask_rate": 0.3}])
def test_an_inexact_resume_keeps_the_best_weights_and_its_source(project, monkeypatch, change):
    script_validation(monkeypatch, [5, 3, 4, 6, 7])
    project.run({"run.keep_last": 1})
    best = project.weights("model-best.bin")
    project.run(FIVE | {"run.keep_last": 1} | change, resume_path=project.out / "model2.bin")
    assert project.weights("model-best.bin.1.old" if "run.mask_rate" in change else "model-best.bin") == best
    assert sorted(path.name for path in project.out.glob("model[0-9]*")) == ["model2.bin", "model4.bin"]


def test_resume_path_goes_on_at_the_next_epoch_exactly(project):
    project.run({"pretraining.max_epochs": 9})
    expected = outcome(project.out)
    project.run({"pretraining.max_epochs": 9}, resume_path=project.out / "model7.bin")
    assert {event.epoch for event in project.events if isinstance(event, StepFinished)} == {8}
    assert "will be replaced as the run goes on: model8.bin." in project.warnings
    assert outcome(project.out) == expected


@pytest.mark.parametrize("name", ["model1.bin", "model1.temp.bin", "model-last.bin", "model-best.bin", "", "copy.bin"])
def test_every_form_of_resume_path_is_exact_into_another_folder(project, name):
    project.run(FIVE, out=project.folder / "whole")
    project.run({"pretraining.max_epochs": 2, "pretraining.n_save_every": 3}, out=(first := project.folder / "first"))
    shutil.copy(first / "model1.bin", first / "copy.bin")
    before = snapshot(first)
    project.run(FIVE, resume_path=first / name)
    assert project.weights() == (project.folder / "whole/model4.bin").read_bytes()
    assert not project.warnings
    assert snapshot(first) == before


def test_without_its_state_a_file_gives_its_weights_with_a_warning(project):
    project.run({"pretraining.max_epochs": 6})
    before = outcome(project.out)[1]
    project.run({"pretraining.max_epochs": 6}, resume_path=project.out / "model0.bin")
    assert "not exactly" in project.warnings
    after = outcome(project.out)[1]
    assert [(entry["epoch"], entry["nr_word"]) for entry in after] == [(e["epoch"], e["nr_word"]) for e in before]
    assert after[0] == before[0]


def test_resuming_on_another_corpus_names_it_and_keeps_the_head(project):
    fast = {"pretraining.optimizer.learn_rate": 0.03}
    project.run(fast)
    untrained = project.log[0]["epoch_loss"]
    project.write("corpus.jsonl", json_lines(make_texts(70, seed=1)))
    project.run(fast | FIVE, resume_path=project.out / "model-last.bin")
    assert "the corpus: it had 60 texts" in project.warnings
    assert [entry["epoch"] for entry in project.log] == list(range(5))
    assert next(event for event in project.events if isinstance(event, StepFinished)).stats.mean < 0.8 * untrained


def test_rewinding_past_the_best_weights_restores_the_earlier_best(project, monkeypatch):
    script_validation(monkeypatch, [5.0, 3.0, 4.0, 1.0, 9.0])
    project.run({"pretraining.max_epochs": 4})
    assert project.run({"pretraining.max_epochs": 4}, resume_path=project.out / "model2.bin")["best"]["epoch"] == 1
    assert project.weights("model-best.bin") == project.weights("model1.bin")


@pytest.mark.parametrize("name", ["model0.bin", "model-last.bin", ""])
def test_files_from_spacy_pretrain(project, name):
    project.out.mkdir()
    config = load_settings(project.config, project.overrides({"pretraining.max_epochs": 2})).config
    config.pop("run")
    spacy_pretrain(config, project.out)
    with pytest.raises(InputError, match="another run"):
        project.run()
    theirs = tensors(project.weights(name or "model1.bin"))
    still = {"pretraining.optimizer.learn_rate": 1e-9, "pretraining.optimizer.use_averages": False}
    project.run(still, resume_path=project.out / name)
    assert [entry["epoch"] for entry in project.log] == [0, 1, 2]
    assert ("step" in project.log[1]) == (name == "model0.bin")
    for ours, expected in zip(tensors(project.weights()), theirs, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-6)


def test_a_nameless_file_needs_an_epoch_and_zero_is_one(project):
    project.run(out=project.folder / "first")
    path = project.write("loose/weights.bin", (project.folder / "first/model2.bin").read_bytes())
    with pytest.raises(InputError, match="--epoch-resume"):
        project.run(resume_path=path)
    with pytest.raises(InputError, match="Nothing is left to do"):
        project.run(resume_path=path, epoch_resume=3)
    assert not project.out.exists()
    project.run(resume_path=path, epoch_resume=0)
    assert [entry["epoch"] for entry in project.log] == [0, 1, 2]


def test_weights_from_elsewhere_do_not_replace_another_run(project):
    project.run({"system.seed": 1})
    project.run(out=project.folder / "first")
    with pytest.raises(InputError, match="another run"):
        project.run(resume_path=project.folder / "first/model0.bin")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({f"{ENCODE}.width": 16}, r"layer \w+\.\w is \(.*12.*\) in the file and \(.*16.*\) in the config"),
        ({f"{EMBED}.rows": [100, 31]}, r"hashembed1\.E is \(30, 12\) in the file and \(31, 12\) in the config"),
        ({f"{ENCODE}.depth": 3}, r"layer maxout\d\.W is .* in the file and \(12, 2, 36\) in the config"),
        ({f"{EMBED}.attrs": ["LOWER", "SHAPE"]}, "NORM.* in the file and .*LOWER"),
    ],
)
def test_weights_that_do_not_fit_are_refused(project, overrides, message):
    project.run()
    before = snapshot(project.out)
    with pytest.raises(InputError, match=message):
        project.run(overrides, resume_path=project.out / "model1.bin")
    assert snapshot(project.out) == before


@pytest.mark.parametrize("content", [b"", b"not weights", srsly.msgpack_dumps({"nodes": 3}), None])
def test_a_file_that_is_not_weights_is_refused(project, content):
    path = project.folder / "model0.bin" if content is None else project.write("model0.bin", content)
    with pytest.raises(InputError, match=r"model0\.bin"):
        project.run(resume_path=path)


@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_a_damaged_state_falls_back_to_the_one_before(project, damage):
    project.run(FIVE, out=project.folder / "whole")
    project.run()
    newest = max((project.out / "state").iterdir())
    content = bytearray(newest.read_bytes())
    # In a member, since nothing reads some fields of a zip's headers.
    content[content.index(project.weights()) + 1000] ^= 1
    newest.write_bytes({"cut": content[:-100], "flip": content, "empty": b""}[damage])
    project.run(FIVE)
    assert f"{newest.name} is damaged" in project.warnings
    assert outcome(project.out) == outcome(project.folder / "whole")
