import json
import os
import re
import subprocess

import pytest

from nlp_pretrain import ConfigError, __version__

from ..support import CONFIG, CUSTOM_CODE, ENCODE, json_lines, run_program


def test_version_and_help():
    assert run_program("--version").stdout == f"nlp-pretrain {__version__}\n"
    result = run_program("--help")
    assert result.returncode == 0
    for option in ("--gpu-id", "--code-path", "--resume-path", "--epoch-resume", "--skip-last", "--overwrite"):
        assert option in result.stdout


def test_a_misspelt_command_is_not_taken_for_a_config():
    result = run_program("evalute", "out")
    assert result.returncode == 2 and "Did you mean 'evaluate'" in result.stderr


def test_the_console_shows_the_table_and_the_next_command(project):
    project.write("corpus.jsonl", json_lines([*project.texts, ""]) + '{"\\u001b[2Jkey": 1}')
    result = project.run_command()
    assert (result.returncode, result.stderr) == (0, "")
    assert re.search(r"60 texts, \d+ words. Left out 2 \(1 empty, 1 no text field\)", result.stdout)
    assert re.search(r"Epoch +Words +Total loss +Loss +Words/s", result.stdout)
    last = project.log[-1]
    assert re.search(rf"\n +2 +{last['nr_word']:,} +{last['loss']:,.1f} .* {last['valid_loss']:.4f} ", result.stdout)
    assert f"spacy train {project.out / 'train.cfg'} --paths.train" in result.stdout.splitlines()[-1]
    assert "\x1b" not in result.stdout
    assert "already finished" in project.run_command().stdout


def test_options_anywhere_short_options_and_a_config_on_standard_input(project):
    project.run()
    result = run_program(
        *["train", "--paths.raw_text", project.corpus, "-", f"--run.cache_dir={project.cache}", project.folder / "new"],
        *["--run.strict", "-L", "-c", CUSTOM_CODE, "-g", "-1", "-r", project.out / "model0.bin", "-er", "0"],
        *["--pretraining.max-epochs", "1"],
        input=CONFIG,
    )
    assert result.returncode == 0, result.stderr
    assert sorted(path.name for path in (project.folder / "new").glob("*.bin")) == ["model-best.bin", "model0.bin"]
    assert f"--code {CUSTOM_CODE}" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--paths.raw_text", "missing.jsonl"], "missing.jsonl does not exist"),
        ([f"--{ENCODE}.@architectures", "mine.v1"], "unknown function"),
        (["--code-path", "missing.py"], "missing.py"),
        (["--epoch-resume", "-1"], "0 or more"),
        (["--paths.raw_text", "a.jsonl", "b.jsonl"], "quotation marks"),
        (["--no-such-option"], "--no-such-option"),
    ],
)
def test_a_users_error_is_short_and_exits_2(project, words, message):
    result = project.run_command(*words)
    assert result.returncode == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) <= 5
    assert not project.out.exists()


def test_an_error_in_the_users_code_names_its_line(project):
    with pytest.raises(ConfigError, match=r"mine\.py, line 2: ZeroDivisionError"):
        project.run(code_paths=[project.write("mine.py", "\n1 / 0")])


def test_a_closed_pipe_does_not_end_the_run(project):
    with subprocess.Popen(project.command(), stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert json.loads((project.out / "summary.json").read_text())["stop_reason"] == "max_epochs"


def imported_by(*words, **options):
    result = run_program(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, **options)
    assert result.returncode == 0, result.stderr
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_a_command_imports_only_what_it_needs(project):
    training = imported_by(*project.command("--run.max_steps", 1)[3:])
    assert "spacy.language" in training and "torch.nn" not in training
    for words in (["--help"], ["report", project.out], ["cache", "--cache-dir", project.cache]):
        assert "spacy" not in imported_by(*words)


def test_a_torch_layer_still_trains_from_the_command(project):
    pytest.importorskip("torch")
    lstm = [f"--{ENCODE}.@architectures", "spacy.TorchBiLSTMEncoder.v1", f"--{ENCODE}.dropout", 0.0]
    assert "torch.nn" in imported_by(*project.command(*lstm, "--run.max_steps", 1)[3:])


@pytest.mark.parametrize("command", ["train", "init", "prepare", "evaluate", "check", "report", "cache"])
def test_each_commands_help_is_plain(command):
    text = run_program(command, "--help").stdout
    assert text.startswith(f"Usage: nlp-pretrain {command} ") and not re.search("[<>{}]", text)
