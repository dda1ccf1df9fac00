"""The default command, overrides among the options, and the help."""

import re

import pytest

from nlp_pretrain import __version__

from ..commands import run_program
from ..support import CONFIG, CUSTOM_CODE

pytestmark = pytest.mark.slow


def test_version_and_help():
    assert run_program("--version").stdout == f"nlp-pretrain {__version__}\n"
    result = run_program("--help")
    assert result.returncode == 0
    for option in ("--gpu-id", "--code-path", "--resume-path", "--epoch-resume", "--skip-last", "--overwrite"):
        assert option in result.stdout


@pytest.mark.parametrize("command", ["train", "init", "prepare", "evaluate", "check", "report", "cache"])
def test_each_commands_help_is_plain(command):
    text = run_program(command, "--help").stdout
    assert text.startswith(f"Usage: nlp-pretrain {command} ") and not re.search("[<>{}]", text)


def test_a_misspelt_command_is_not_taken_for_a_config():
    result = run_program("evalute", "out")
    assert result.returncode == 2 and "Did you mean 'evaluate'" in result.stderr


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
