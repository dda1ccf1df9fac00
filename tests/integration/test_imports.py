"""What each command imports, in a new interpreter."""

import pytest

from ..commands import run_program, training_arguments
from ..support import ENCODE

pytestmark = pytest.mark.slow


def imported_by(*arguments):
    result = run_program(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}, fresh=True)
    assert result.returncode == 0, result.stderr
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_a_command_imports_only_what_it_needs(project):
    training = imported_by(*training_arguments(project, "--run.max_steps", 1))
    assert "spacy.language" in training and "torch.nn" not in training
    for arguments in (["--help"], ["report", project.out], ["cache", "--cache-dir", project.cache]):
        assert "spacy" not in imported_by(*arguments)


def test_a_torch_layer_still_trains_from_the_command(project):
    pytest.importorskip("torch")
    lstm = [f"--{ENCODE}.@architectures", "spacy.TorchBiLSTMEncoder.v1", f"--{ENCODE}.dropout", 0.0]
    assert "torch.nn" in imported_by(*training_arguments(project, *lstm, "--run.max_steps", 1))
