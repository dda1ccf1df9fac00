import pytest
from spacy.util import load_config

from ..commands import run_program

pytestmark = pytest.mark.slow


def test_check_prints_its_warnings_and_exits_2_for_a_file_that_is_not_weights(project):
    project.run({"run.max_steps": 1})
    weights = project.out / "model-best.bin"
    handoff = project.out / "train.cfg"
    config = load_config(handoff)
    config["pretraining"] = {}
    done = run_program("check", weights, "-", input=config.to_str(interpolate=False))
    assert done.returncode == 0 and "fits components.tok2vec" in done.stdout and "block is empty" in done.stdout
    assert run_program("check", project.corpus, handoff).returncode == 2
