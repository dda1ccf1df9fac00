"""What a run shows and records, and the commands beside training."""

import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nlp_pretrain import ConfigError
from nlp_pretrain.events import StepFinished

from ..support import CUSTOM_CODE, Crash, json_lines, metrics, posix_only, read_json_lines, run_program

EVERY_STEP = {"run.report_every": 1}


def test_metrics_have_a_line_for_each_report(project):
    summary = project.run({"run.report_every": 2, "pretraining.max_epochs": 2})
    lines, first_epoch = metrics(project), project.log[0]["step"]
    assert [line["step"] for line in lines] == sorted({*range(2, summary["steps"], 2), first_epoch, summary["steps"]})
    assert [line["valid_loss"] for line in lines if line["valid_loss"]] == [
        entry["valid_loss"] for entry in project.log
    ]
    for line in lines:
        assert line["learn_rate"] == 0.001
        assert min(line["grad_norm"], line["loss"], line["words_per_second"]) > 0
        assert 50 < line["memory_mb"] < 50_000


def test_tensorboard_reads_a_crashed_and_resumed_run_with_no_repeat(project):
    def crash(event):
        if isinstance(event, StepFinished) and event.epoch == 1 and event.words > 1100:
            raise Crash

    overrides = EVERY_STEP | {"run.tensorboard": True}
    project.run(overrides | {"system.seed": 1})
    with pytest.raises(Crash):
        project.run(overrides, observe=crash, overwrite=True)
    assert metrics(project)[-1]["step"] > project.log[-1]["step"]
    with (project.out / "metrics.jsonl").open("a") as file:
        file.write('{"event": "prog')
    steps = project.run(overrides)["steps"]
    reader = EventAccumulator(str(project.out / "tensorboard")).Reload()
    assert [point.step for point in reader.Scalars("loss/train")] == list(range(1, steps + 1))
    assert [point.value for point in reader.Scalars("loss/train")] == pytest.approx(
        [m["loss"] for m in metrics(project)]
    )
    assert [point.value for point in reader.Scalars("loss/valid")] == pytest.approx(
        [e["valid_loss"] for e in project.log]
    )


def test_a_replaced_runs_events_go_with_it(project):
    project.run({"run.tensorboard": True})
    project.run({"pretraining.max_epochs": 4})
    assert list(project.out.glob("tensorboard/*"))
    project.run(overwrite=True)
    assert not list(project.out.glob("tensorboard/*"))


def test_tensorboard_without_its_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[tensorboard\]'"):
        project.run({"run.tensorboard": True})


def test_a_users_logger_receives_the_same_events(project):
    path = project.folder / "events.jsonl"
    summary = project.run(
        {"run.logger.@loggers": "test.File.v1", "run.logger.path": str(path)}, code_paths=[CUSTOM_CODE]
    )
    events = read_json_lines(path)
    assert [event["event"] for event in events] == ["corpus", "start", *["progress"] * 3, "finish"]
    assert (events[2:-1], events[-1]["summary"]) == (metrics(project), summary)


def test_a_logger_that_fails_does_not_end_the_run(project):
    logger = {"run.logger.@loggers": "test.File.v1", "run.logger.path": str(project.folder)}
    assert project.run(logger, code_paths=[CUSTOM_CODE])["stop_reason"] == "max_epochs"
    assert project.warnings.count("run.logger failed") == 1


def test_run_log_has_all_that_the_console_said_even_when_it_is_quiet(project):
    project.write("corpus.jsonl", json_lines(project.texts) + "oops")
    loud = project.run_command("--verbose", "--pretraining.max_epochs", "1").stdout
    assert re.search(r"1,200 +tok2vec.hashembed0", loud)
    assert "\r" not in loud
    quiet = project.run_command("--quiet").stdout
    assert len(quiet.splitlines()) == 1
    assert "line 61" in quiet
    log = (project.out / "run.log").read_text(encoding="utf-8")
    assert all(line.lstrip("✔ℹ⚠ ") in log for line in loud.splitlines())
    assert log.count("Finished (max_epochs)") == 2


@posix_only
def test_a_terminal_gets_progress_bars(project):
    import pty

    ours, theirs = pty.openpty()
    shown = b""
    environment = os.environ | {"TQDM_MININTERVAL": "0"}
    with subprocess.Popen(project.command(), stdout=theirs, env=environment) as process, suppress(OSError):
        os.close(theirs)
        while block := os.read(ours, 4096):
            shown += block
    os.close(ours)
    assert process.returncode == 0
    assert re.search(r"\rTokenising 100%\|.*\| [\d,]+ words", shown.decode())
    assert re.search(r"\rTraining +\d+%\|.*\| loss \d+\.\d+, [\d,]+ words/s, 0:00:\d\d left", shown.decode())


def test_prepare_describes_the_corpus_and_fills_the_cache_which_can_be_sized_and_cleared(project, vectors):
    project.write("corpus.jsonl", json_lines(["cook zzz zzz sold \x1b[2J"] * 50))
    overrides = {"paths.vectors": vectors["default"], "run.mask_rate": 0.5}
    options = [f"--{name}={value}" for name, value in project.overrides(overrides).items()]
    shown = run_program("prepare", project.config, "--sample", "9", *options).stdout
    for expected in (
        "50 texts, 250 words",
        r"Distinct words +4,",
        r"40\.0% of tokens, 50\.0% of distinct",
        r"vector +zzz",
    ):
        assert re.search(expected, shown)
    assert len(re.findall(r"^\d\. ", shown, re.MULTILINE)) == 9
    assert "[MASK]" in shown
    assert "\x1b" not in shown
    entries = set(project.cache.iterdir())
    project.run(overrides)
    assert set(project.cache.iterdir()) == entries

    mine = project.write("cache/corpus-of-mine/a.txt", "mine")
    assert re.fullmatch(
        rf"{project.cache}\n\d+ kB in 3 entries\n", run_program("cache", "--cache-dir", project.cache).stdout
    )
    assert run_program("cache", "--cache-dir", project.cache, "--clear").returncode == 0
    assert [path for path in project.cache.iterdir() if path.is_dir()] == [mine.parent]
