import gzip
import os
import threading

import pytest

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
