"""What the main command prints, and how it fails."""

import json
import os
import re
import select
from contextlib import suppress

import pytest

from nlp_pretrain import ConfigError
from nlp_pretrain.reporting import terminal

from ..commands import TIMEOUT, run_training, start_program, training_arguments
from ..support import ENCODE, json_lines, posix_only

pytestmark = pytest.mark.slow


def test_the_console_shows_the_table_and_the_next_command(project):
    project.write("corpus.jsonl", json_lines([*project.texts, ""]) + '{"\\u001b[2Jkey": 1}')
    # In a fork, pytest would take the warnings that should reach stderr.
    result = run_training(project, fresh=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"60 texts, \d+ words. Left out 2 \(1 empty, 1 no text field\)", result.stdout)
    assert re.search(r"Epoch +Words +Total loss +Loss +Words/s", result.stdout)
    last = project.log[-1]
    assert re.search(rf"\n +2 +{last['nr_word']:,} +{last['loss']:,.1f} .* {last['valid_loss']:.4f} ", result.stdout)
    assert f"spacy train {project.out / 'train.cfg'} --paths.train" in result.stdout.splitlines()[-1]
    assert "\x1b" not in result.stdout
    assert "already finished" in run_training(project).stdout


def test_run_log_has_every_console_line_even_when_it_is_quiet(project):
    project.write("corpus.jsonl", json_lines(project.texts) + "oops")
    loud = run_training(project, "--verbose", "--pretraining.max_epochs", "1").stdout
    assert re.search(r"1,200 +tok2vec.hashembed0", loud)
    assert "\r" not in loud
    quiet = run_training(project, "--quiet").stdout
    assert len(quiet.splitlines()) == 1
    assert "line 61" in quiet
    log = (project.out / "run.log").read_text(encoding="utf-8")
    assert all(line.lstrip("✔ℹ⚠ ") in log for line in loud.splitlines())
    assert log.count("Finished (max_epochs)") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--paths.raw_text", "missing.jsonl"], "missing.jsonl does not exist"),
        ([f"--{ENCODE}.@architectures", "mine.v1"], "unknown function"),
        (["--code-path", "missing.py"], "missing.py"),
        (["--epoch-resume", "-1"], "0 or more"),
        (["--paths.raw_text", "a.jsonl", "b.jsonl"], "quotation marks"),
        (["--no-such-option"], "--no-such-option"),
    ],
)
def test_a_users_error_is_short_and_exits_2(project, arguments, message):
    result = run_training(project, *arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 5
    assert not project.out.exists()


def test_an_error_in_the_users_code_names_its_line(project):
    with pytest.raises(ConfigError, match=r"mine\.py, line 2: ZeroDivisionError"):
        project.run(code_paths=[project.write("mine.py", "\n1 / 0")])


def test_a_closed_pipe_does_not_end_the_run(project):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb"):
        assert run_training(project, stdout=writer).returncode == 0
    assert json.loads((project.out / "summary.json").read_text())["stop_reason"] == "max_epochs"


@posix_only
def test_a_terminal_gets_progress_bars(project, monkeypatch):
    # A fork has read the variable already.
    monkeypatch.setenv("TQDM_MININTERVAL", "0")
    monkeypatch.setattr(terminal, "_REDRAW_SECONDS", 0)
    ours, theirs = os.openpty()
    shown = b""
    with (
        os.fdopen(ours, "rb", buffering=0) as screen,
        start_program(*training_arguments(project), stdout=theirs) as program,
    ):
        os.close(theirs)
        # Linux raises once the other end is closed.
        with suppress(OSError):
            while select.select([screen], [], [], TIMEOUT)[0] and (block := screen.read(4096)):
                shown += block
        assert program.wait().returncode == 0
    assert re.search(r"\rTokenising 100%\|.*\| [\d,]+ words", shown.decode())
    assert re.search(r"\rTraining +\d+%\|.*\| loss \d+\.\d+, [\d,]+ words/s, 0:00:\d\d left", shown.decode())
