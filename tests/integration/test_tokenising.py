"""Tokenising from several processes."""

import subprocess
import sys

import pytest

from ..support import json_lines, make_texts, outcome

pytestmark = pytest.mark.slow


def test_a_script_with_no_main_guard_can_spawn_tokenizers(project):
    project.write("corpus.jsonl", json_lines(make_texts(300)))
    overrides = project.overrides({"run.cache_dir": str(project.folder / "other"), "run.max_steps": 2})
    script = f"""
import nlp_pretrain
from nlp_pretrain.data import from_files
from nlp_pretrain.utils import process_pool
from_files.CHUNK_CHARACTERS = 500
process_pool.START_METHOD = "spawn"
print(nlp_pretrain.pretrain({str(project.config)!r}, "spawned", overrides={overrides!r})["steps"])
"""
    output = subprocess.check_output([sys.executable, project.write("run.py", script)], cwd=project.folder)
    assert output.split() == [b"2"]
    project.run({"run.max_steps": 2})
    assert outcome(project.folder / "spawned") == outcome(project.out)


def test_two_runs_share_a_cache(project):
    outs = [project.folder / name for name in "ab"]
    processes = [subprocess.Popen(project.command(out=out), stdout=subprocess.DEVNULL) for out in outs]
    assert [process.wait() for process in processes] == [0, 0]
    assert outcome(outs[0]) == outcome(outs[1])
    assert len(list(project.cache.glob("corpus-*/tokens"))) == 1
