"""The `spacy train` command, without this package, starts from our weights."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import spacy

from ..support import CUSTOM_CODE, tensors

pytestmark = pytest.mark.slow


STOCK_SPACY = """
import sys
sys.modules["nlp_pretrain"] = None
from spacy.cli import setup_cli
setup_cli()
"""


def test_stock_spacy_train_holds_exactly_our_weights_from_any_directory(project, labelled, vectors, monkeypatch):
    monkeypatch.chdir(project.folder)
    (project.folder / "table").symlink_to(vectors["default"])
    overrides = {
        "paths.vectors": "table",
        **{name: Path(path).name for name, path in labelled.items()},
        "pretraining.objective.@architectures": "nlp_pretrain.Vectors.v1",
        "pretraining.batcher.@batchers": "test.RandomSizes.v1",
        "pretraining.optimizer.@optimizers": "test.Sign.v1",
        "corpora.pretrain.@readers": "test.Lines.v1",
    }
    project.run(overrides, out=project.out.relative_to(project.folder), code_paths=[CUSTOM_CODE])
    elsewhere = project.write("elsewhere/stock.py", STOCK_SPACY).parent
    still = ["--training.max_steps", "2", "--training.eval_frequency", "1", "--training.optimizer.learn_rate", "0.0"]
    command = [sys.executable, "stock.py", "train", str(project.out / "train.cfg"), "--output", "trained", *still]
    result = subprocess.run(command, cwd=elsewhere, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stderr
    trained = spacy.load(elsewhere / "trained/model-last").get_pipe("tok2vec").model
    np.testing.assert_equal(tensors(trained.to_bytes()), tensors(project.weights("model-best.bin")))
