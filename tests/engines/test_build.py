"""Choosing the engine."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

from ..support import (
    json_lines,
    make_texts,
)


@pytest.mark.slow
def test_whole_runs_agree_between_the_engines(project):
    project.write("corpus.jsonl", json_lines(make_texts(200)))
    logs = []
    for engine in ("fused", "generic"):
        assert (
            project.run({"run.engine": engine, "pretraining.dropout": 0, "run.precision": "fp32"}, overwrite=True)[
                "engine"
            ]
            == engine
        )
        logs.append([entry[key] for entry in project.log for key in ("epoch_loss", "valid_loss")])
    assert logs[0] == pytest.approx(logs[1], rel=1e-3)
    assert logs[0][-1] < logs[0][1] < 2 * np.log(256)


WITHOUT_NUMBA = """
import json, sys, warnings
from nlp_pretrain import pretrain

config, out, overrides = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
assert pretrain(config, out + "1", overrides=overrides | {"run.engine": "generic"})["engine"] == "generic"
imported = [name for name in sys.modules if name.startswith(("numba", "llvmlite"))]
assert not imported, imported

sys.modules["numba"] = None
summary = pretrain(config, out + "2", overrides=overrides)
assert (summary["engine"], summary["steps"]) == ("generic", 2)
"""


@pytest.mark.slow
def test_the_generic_engine_never_imports_numba_and_runs_if_that_fails(project):
    overrides = json.dumps(project.overrides({"run.max_steps": 2}))
    subprocess.run([sys.executable, "-c", WITHOUT_NUMBA, project.config, project.out, overrides], check=True)
    log = (project.folder / "out2" / "run.log").read_text(encoding="utf-8")
    assert re.search("fused engine can't be used on this CPU: .*numba", log)
