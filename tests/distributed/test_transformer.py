import pytest

from ..tasks.transformer_project import TransformerProject
from ..teachers.models import save_tiny


@pytest.mark.slow
def test_two_workers_give_what_accumulation_gives(tmp_path, forked_ranks):
    project = TransformerProject(tmp_path, save_tiny(tmp_path / "model", "wordpiece"))
    # Five batches an epoch, so that one worker has none in its last step.
    overrides = {"pretraining.dropout": 0.0, "pretraining.batcher.size": 160, "run.threads": 1}
    together = project.run(overrides | {"run.workers": 2})
    alone = project.run(overrides | {"run.accumulate": 2}, out=project.folder / "alone")
    assert (together["workers"], together["steps"]) == (2, alone["steps"])
    assert together["perplexity"] == pytest.approx(alone["perplexity"], rel=1e-3)
