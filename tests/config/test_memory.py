import re

import pytest

from nlp_pretrain import ConfigError
from nlp_pretrain.config import memory
from nlp_pretrain.engines.fused.cpu.engine import CpuEngine

from ..support import json_lines, make_texts

MODEL = "components.tok2vec.model"


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        (f"{MODEL}.embed.rows", [500_000_000, 30]),
        (f"{MODEL}.encode.width", 1_000_000),
        (f"{MODEL}.encode.depth", 10**9),
        (f"{MODEL}.encode.maxout_pieces", 10**30),
        ("pretraining.objective.hidden_size", 10**9),
        ("run.accumulate", 1e30),
    ],
)
def test_a_setting_that_is_too_large_is_refused_before_the_corpus_is_read(project, monkeypatch, setting, value):
    monkeypatch.setattr(memory, "memory_limit", lambda: 16 * 10**9)
    with pytest.raises(ConfigError, match=rf"{re.escape(setting.rpartition('.')[2])} = .* GB of memory.*is 16.0 GB"):
        project.run({setting: value})
    assert not project.out.exists()
    assert not list(project.cache.glob("corpus-*"))


@pytest.mark.parametrize("engine", ["fused", "generic"])
def test_a_batch_is_judged_by_the_words_that_it_really_has(project, monkeypatch, engine):
    monkeypatch.setattr(memory, "memory_limit", lambda: 5_000_000)
    overrides = {"pretraining.batcher.size": 10**12, "run.accumulate": 10**12, "run.engine": engine}
    assert project.run(overrides)["steps"] == 3
    project.write("corpus.jsonl", json_lines(make_texts(1500)))
    with pytest.raises(ConfigError, match=r"pretraining\.batcher\.size.* MB of memory"):
        project.run(overrides, overwrite=True)


def test_an_unforeseen_lack_of_memory_is_no_traceback(project, monkeypatch):
    monkeypatch.setattr(CpuEngine, "train", lambda *_: bytearray(1 << 60))
    with pytest.raises(ConfigError, match="more memory than it can get"):
        project.run()
