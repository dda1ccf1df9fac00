import gzip
import os
import threading

import pytest

from nlp_pretrain.data.readers.sources import find_sources
from nlp_pretrain.events import ignore

from ...support import json_lines
from .forms import (
    TEXTS,
    numbered,
    table,
)


def corpus_texts(project, path, **overrides):
    return [doc.text for doc in project.docs({"paths.raw_text": str(path), **overrides})]


def test_folders_and_globs(project):
    project.write("texts/part-2.jsonl", json_lines(TEXTS[:10]))
    project.write("texts/part-10.TXT.gz", gzip.compress("\n".join(TEXTS[10:20]).encode()))
    project.write("texts/sub/a.csv", table(numbered(TEXTS[20:])))
    for name in (".DS_Store", "._part-2.jsonl", ".git/a.txt", "README.txt", "logo.png", "~$a.csv"):
        project.write(f"texts/{name}", "not the corpus")
    assert corpus_texts(project, project.folder / "texts") == TEXTS
    assert "README.txt, logo.png in" in project.warnings
    assert corpus_texts(project, project.folder / "texts/part-*") == TEXTS[:20]
    assert corpus_texts(project, project.folder / "texts/**/a.csv") == TEXTS[20:]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe(project):
    os.mkfifo(pipe := project.folder / "pipe")
    content = gzip.compress(json_lines(TEXTS).encode())
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert corpus_texts(project, pipe) == TEXTS
    assert not list(project.cache.glob("*-scratch-*"))


def test_what_a_pipeline_run_left_among_the_texts_is_not_read(tmp_path):
    own = ["a.txt", "teacher/meta.json"]
    left = ["train.cfg", "errors.json", "evaluation.json", "pipeline/meta.json", "pipeline/vocab/strings.json"]
    for name in (*own, *(f"out/{each}" for each in left)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    for pattern, expected in {"": own, "**/*.json": own[1:]}.items():
        found = find_sources([str(tmp_path / pattern)], ignore)
        assert [each.path.relative_to(tmp_path).as_posix() for each in found] == expected
