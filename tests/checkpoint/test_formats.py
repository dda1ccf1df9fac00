"""What a release has stored or given to a logger. Keys may be added to these lists, but never removed or renamed."""

import dataclasses
import json
import shutil
import zipfile

import numpy as np
import pytest
import spacy

from nlp_pretrain import InputError
from nlp_pretrain.checkpoint import schema
from nlp_pretrain.checkpoint.folder import RunFolder
from nlp_pretrain.events import StepFinished, ignore
from nlp_pretrain.reporting.page import write_report

from ..support import CUSTOM_CODE, ROOT, Project, interrupt, json_lines, metrics, read_json_lines, tensors

TOTALS = "words loss scored seconds"
RECORD = {
    "": "version identity origin progress run first_epoch best log summary saves weights_digest files obsolete",
    "identity": "corpora reading shapes vectors model optimizer training teacher teacher_setup stages",
    "identity/corpora/corpora.pretrain": "tokens texts words was_cut stamps contents taught",
    "origin": "overwrite resume_path epoch_resume budgets",
    "progress": "epoch batch step words total_loss seconds prepare_seconds this_epoch since_report reports learn_rate"
    " grad_norm valid_losses validated_words bad_steps spikes",
    "progress/this_epoch": TOTALS,
    "progress/since_report": TOTALS,
    "progress/spikes": "seen mean variance snapshot_step snapshot_mean snapshot_variance snapshot_fixed_loss count"
    " last_step peak_mean",
    "best": "epoch step words valid_loss weights_digest serial",
}
SUMMARY = {
    "": "run words steps epochs seconds prepare_seconds words_per_second stop_reason best test engine precision threads"
    " workers corpus",
    "best": "epoch step words valid_loss",
    "test": "loss accuracy words fingerprint",
    "corpus": "texts words split skipped valid_words partial",
}
LOG = "nr_word loss epoch_loss epoch valid_loss valid_accuracy learn_rate words_per_second step seconds file"
LOGGER_EVENTS = {
    "corpus": "event name texts words split skipped",
    "start": "event engine gpu_id threads workers layers train_words valid_words",
    "progress": "event run report epoch step words seconds loss learn_rate grad_norm words_per_second valid_loss"
    " valid_accuracy memory_mb time",
    "notice": "event text",
    "warning": "event text",
    "finish": "event summary",
    "stop": "event text",
}


def assert_keys(content, expected):
    for path, keys in expected.items():
        section = content
        for key in filter(None, path.split("/")):
            section = section[key]
        assert sorted(section) == sorted(keys.split()), path


def newest_state(project):
    return zipfile.ZipFile(max((project.out / "state").iterdir()))


def test_the_keys_of_a_state(project):
    interrupt(project, 6)
    with newest_state(project) as archive:
        record = json.loads(archive.read("record.json"))
        arrays = json.loads(archive.read("arrays.json"))
        members = archive.namelist()
    assert_keys(record, RECORD)
    assert (record["version"], record["origin"]["budgets"]) == (1, "[3, None, None, None]")
    assert members == ["record.json", "weights.bin", "arrays.json", *(f"{name}.npy" for name in arrays)]
    slots = ["values", "updates", "mom1", "mom2", "averages"]
    for tensor in ("tok2vec.maxout2.W", "head.linear0.b"):
        expected = [f"{prefix}{slot}/{tensor}" for prefix in ("", "snapshot/") for slot in slots]
        assert [name for name in arrays if name.endswith(tensor)] == expected


def test_every_field_of_a_checkpoint_names_its_key():
    classes = [each for each in vars(schema).values() if dataclasses.is_dataclass(each)]
    assert len(classes) == 8
    for field in (field for each in classes for field in dataclasses.fields(each)):
        (declaration,) = field.type.__metadata__
        assert declaration.alias or declaration.exclude, field.name


def test_the_keys_of_the_json_files(project):
    project.run({"run.test": str(project.corpus)})
    assert_keys(json.loads((project.out / "summary.json").read_text()), SUMMARY)
    assert [list(entry) for entry in project.log] == [LOG.split()] * 3
    assert [list(entry) for entry in metrics(project)] == [LOGGER_EVENTS["progress"].split()] * 3


def test_the_keys_of_a_loggers_events(project):
    path = project.folder / "events.jsonl"
    logger = {"run.logger.@loggers": "test.File.v1", "run.logger.path": str(path)}
    project.write("corpus.jsonl", json_lines(project.texts) + "a bad line")
    interrupt(project, 2, logger, code_paths=[CUSTOM_CODE])
    project.run(logger, code_paths=[CUSTOM_CODE])
    found = {(event["event"], *sorted(event)) for event in read_json_lines(path)}
    assert found == {(name, *sorted(keys.split())) for name, keys in LOGGER_EVENTS.items()}


def stored_run(name, folder, monkeypatch):
    """Never regenerate a fixture. A new release gets one of its own."""
    shutil.copytree(ROOT / "tests/fixtures" / name, folder, dirs_exist_ok=True)
    monkeypatch.chdir(folder)
    project = Project(folder / "unused", [])
    project.config, project.corpus, project.out = folder / "config.cfg", "corpus.txt", folder / "out"
    return project


@pytest.mark.parametrize(
    ("name", "n_steps", "noise"), [("state-v1", 6, 0.003), ("c14153b-stock", 7, 0.003), ("c14153b-recipe", 7, 0.05)]
)
def test_a_run_that_a_release_left_unfinished_continues(tmp_path, monkeypatch, name, n_steps, noise):
    """Each was interrupted after `n_steps`, and also run to its end.

    Another release may draw other masks. The recipe's corpus has fewer words than its context vectors have
    dimensions, so their basis also depends on the processor's rounding.
    """
    project = stored_run(name, tmp_path, monkeypatch)
    log_before, metrics_before = project.log, metrics(project)
    expected = read_json_lines(tmp_path / "uninterrupted.jsonl")

    summary = project.run()

    assert not project.warnings
    assert summary["run"] == metrics_before[0]["run"]
    assert sum(isinstance(event, StepFinished) for event in project.events) == expected[-1]["step"] - n_steps
    assert project.log[: len(log_before)] == log_before
    assert metrics(project)[: len(metrics_before)] == metrics_before
    for key, tolerance in {"nr_word": 0, "learn_rate": 1e-4, "valid_loss": noise}.items():
        assert [entry[key] for entry in project.log] == pytest.approx([entry[key] for entry in expected], rel=tolerance)


@pytest.mark.parametrize("name", ["c14153b-stock", "c14153b-recipe"])
def test_a_releases_state_is_restored_whole(tmp_path, monkeypatch, name):
    """With a budget that is already spent, the run only validates and saves what it has loaded."""
    project = stored_run(name, tmp_path, monkeypatch)
    before = RunFolder(project.out).newest_checkpoint(ignore)
    project.run({"run.max_steps": before.metadata.progress.step})
    after = RunFolder(project.out).newest_checkpoint(ignore)
    assert after.metadata.is_final and not before.metadata.is_final
    np.testing.assert_equal(after.state_dict, before.state_dict)
    np.testing.assert_allclose(*(np.concatenate(tensors(each.weights), axis=None) for each in (after, before)), 1e-6)


def test_a_releases_pipeline_run_is_reported_on_and_continues_without_its_cache(tmp_path, monkeypatch):
    """It was interrupted after 4 steps of its last stage, and then evaluated. Its config sets `run.prefetch`."""
    project = stored_run("965a2d7-pipeline", tmp_path, monkeypatch)
    before = json.loads((project.out / "summary.json").read_text())
    page = write_report([project.out]).read_text(encoding="utf-8")
    results = json.loads((project.out / "evaluation.json").read_text())["results"]
    score = f"{results['none']['scores']['score']['mean']:.2f} ± {results['none']['standard_error']:.2f}"
    for text in (score, "Scores on 2 held-out texts", "Scores by label", "Example 1"):
        assert text in page

    summary = project.run()

    assert (summary["run"], summary["stop_reason"]) == (before["run"], "max_words")
    assert sum(isinstance(event, StepFinished) for event in project.events) == summary["steps"] - 4
    assert [token.tag_ for token in spacy.load(project.out / "pipeline")("Ada likes")] == ["NAME", "VERB"]


def test_a_state_from_a_later_release_is_refused(project):
    project.run()
    with zipfile.ZipFile(project.out / "state/save-000009.zip", "w") as archive:
        archive.writestr("record.json", '{"version": 1000}')
    with pytest.raises(InputError, match="later release"):
        project.run({"pretraining.max_epochs": 5})
