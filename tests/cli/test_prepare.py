"""`prepare` and `cache`."""

import re

import pytest

from ..commands import run_program
from ..support import json_lines
from ..tasks.pipeline import toy

pytestmark = pytest.mark.slow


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


def test_prepare_takes_a_pipeline_with_no_tok2vec(tmp_path):
    config = toy.config(["textcat"])
    model = {"@architectures": "spacy.TextCatBOW.v3", "exclusive_classes": True, "ngram_size": 1}
    config["components"] = {"textcat": {"factory": "textcat", "model": model | {"no_output_layer": False}}}
    config["nlp"]["pipeline"], config["pretraining"]["component"] = ["textcat"], "textcat"
    project = toy.PipelineProject(tmp_path, config)
    options = [f"--{name}={value}" for name, value in project.overrides().items()]
    result = run_program("prepare", project.config, *options)
    assert result.returncode == 0, result.stderr
    assert "60 texts, 900 words" in result.stdout
