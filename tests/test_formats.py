"""What a release has stored or given to a logger. Keys may be added to these lists, but never removed or renamed."""

import json
import shutil
import zipfile

import numpy as np
import pytest

from nlp_pretrain.training.events import Stepped

from .support import CUSTOM_CODE, ROOT, Project, interrupt, json_lines, metrics, read_json_lines, tensors

TOTALS = "words loss scored seconds"
RECORD = {
    "": "version identity origin progress run first_epoch best log summary saves weights_digest files obsolete",
    "identity": "corpora reading shapes vectors model optimizer training teacher",
    "identity/corpora/corpora.pretrain": "tokens texts words was_cut stamps contents taught",
    "origin": "overwrite resume_path epoch_resume budgets",
    "progress": "epoch batch step words total_loss seconds prepare_seconds this_epoch since_report reports learn_rate"
    " grad_norm valid_losses validated_words bad_steps spikes",
    "progress/this_epoch": TOTALS,
    "progress/since_report": TOTALS,
    "progress/spikes": "seen mean variance snapshot_step snapshot_mean snapshot_variance count last_step",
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


@pytest.mark.parametrize("name", ["c14153b-stock", "c14153b-recipe"])
def test_a_run_that_a_release_left_unfinished_continues(tmp_path, monkeypatch, name):
    """Never regenerate these fixtures. Each was interrupted after 7 steps, and also run to its end."""
    shutil.copytree(ROOT / "tests/fixtures" / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path / "unused", [])
    project.config, project.corpus, project.out = tmp_path / "config.cfg", "corpus.txt", tmp_path / "out"
    log_before, metrics_before = project.log, metrics(project)
    expected = read_json_lines(tmp_path / "uninterrupted.jsonl")

    summary = project.run()

    assert not project.cautions
    assert summary["run"] == metrics_before[0]["run"]
    assert sum(isinstance(event, Stepped) for event in project.events) == expected[-1]["step"] - 7
    assert project.log[: len(log_before)] == log_before
    assert metrics(project)[: len(metrics_before)] == metrics_before
    for key in ("nr_word", "loss", "epoch_loss", "valid_loss", "learn_rate"):
        assert [entry[key] for entry in project.log] == pytest.approx([entry[key] for entry in expected], rel=1e-4)
    # Another processor rounds differently.
    pairs = zip(tensors(project.weights()), tensors((tmp_path / "uninterrupted.bin").read_bytes()), strict=True)
    for actual, uninterrupted in pairs:
        np.testing.assert_allclose(actual, uninterrupted, atol=1e-4)
