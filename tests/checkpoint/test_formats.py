"""What a release has stored or given to a logger. Keys may be added to these lists, but never removed or renamed."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from nlp_pretrain import InputError
from nlp_pretrain.checkpoint import schema
from nlp_pretrain.data import sampler as order
from nlp_pretrain.data.batch import Batch
from nlp_pretrain.data.corpus import read_spans
from nlp_pretrain.data.lexicon import MASK_WORD
from nlp_pretrain.events import StepFinished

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


@pytest.mark.parametrize("name", ["c14153b-stock", "c14153b-recipe"])
def test_a_run_that_a_release_left_unfinished_continues(tmp_path, monkeypatch, request, name):
    """Never regenerate these fixtures. Each was interrupted after 7 steps, and also run to its end."""
    if name == "c14153b-recipe" and os.environ.get("OPENBLAS_CORETYPE") != "Haswell":
        # Its corpus has fewer words than the context vectors have dimensions, so rounding decides their basis.
        # Only the BLAS kernel that made the fixture gives the same one, and that is chosen as NumPy loads.
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
            "--basetemp",
            tmp_path,
            request.node.nodeid,
        ]
        result = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"OPENBLAS_CORETYPE": "Haswell"}, capture_output=True, check=False
        )
        assert result.returncode == 0, result.stdout.decode()
        return
    shutil.copytree(ROOT / "tests/fixtures" / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path / "unused", [])
    project.config, project.corpus, project.out = tmp_path / "config.cfg", "corpus.txt", tmp_path / "out"
    log_before, metrics_before = project.log, metrics(project)
    expected = read_json_lines(tmp_path / "uninterrupted.jsonl")

    summary = project.run()

    assert not project.warnings
    assert summary["run"] == metrics_before[0]["run"]
    assert sum(isinstance(event, StepFinished) for event in project.events) == expected[-1]["step"] - 7
    assert project.log[: len(log_before)] == log_before
    assert metrics(project)[: len(metrics_before)] == metrics_before
    for key in ("nr_word", "loss", "epoch_loss", "valid_loss", "learn_rate"):
        assert [entry[key] for entry in project.log] == pytest.approx([entry[key] for entry in expected], rel=1e-4)
    # Another processor rounds differently.
    pairs = zip(tensors(project.weights()), tensors((tmp_path / "uninterrupted.bin").read_bytes()), strict=True)
    for actual, uninterrupted in pairs:
        np.testing.assert_allclose(actual, uninterrupted, atol=1e-4)


def mask_as_in_the_fixture(corpus, spans, rate, random):
    """Its uninterrupted run drew its masks from the generator itself. No part of a state depends on how."""
    words, _ = read_spans(spans)
    draws = random.random(len(words))
    masked = (draws < rate) | (draws == draws.min())
    chosen, inputs = np.flatnonzero(masked), words.copy()
    fates = random.random(len(chosen))
    replaced = chosen[fates >= 0.9]
    inputs[chosen[fates < 0.8]] = MASK_WORD
    places = random.integers(len(corpus.train[0].tokens), size=len(replaced))
    inputs[replaced] = corpus.random_words(places.astype(np.uint64))
    batch = Batch(corpus, spans, np.array([len(span) for span in spans]), rate, int(random.integers(2**32)))
    vars(batch).update(masked=masked, inputs=inputs)
    return batch


def test_a_run_saved_in_state_format_1_continues(tmp_path, monkeypatch):
    """Never regenerate this fixture. A new format gets one of its own."""
    monkeypatch.setattr(order, "mask_batch", mask_as_in_the_fixture)
    shutil.copytree(ROOT / "tests/fixtures/state-v1", tmp_path, dirs_exist_ok=True)
    project = Project(tmp_path / "unused", [])
    project.config, project.corpus, project.out = tmp_path / "config.cfg", tmp_path / "corpus.txt", tmp_path / "out"
    saved = project.log
    project.run({"run.precision": "fp32"})
    assert not project.warnings
    expected = read_json_lines(tmp_path / "uninterrupted.jsonl")
    assert project.log[: len(saved)] == saved
    assert sum(isinstance(event, StepFinished) for event in project.events) == expected[-1]["step"] - 6
    for key in ("nr_word", "loss", "valid_loss"):
        assert [entry[key] for entry in project.log] == pytest.approx([entry[key] for entry in expected], rel=1e-4)


def test_a_state_from_a_later_release_is_refused(project):
    project.run()
    with zipfile.ZipFile(project.out / "state/save-000009.zip", "w") as archive:
        archive.writestr("record.json", '{"version": 1000}')
    with pytest.raises(InputError, match="later release"):
        project.run({"pretraining.max_epochs": 5})
