"""The Weasel project in `examples/`, and what a packaged pipeline says of its origin."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import spacy
from spacy.cli.train import train
from spacy.tokens import DocBin

from ..support import ROOT, json_lines
from ..tasks.pipeline import toy


@pytest.mark.slow
def test_the_project_goes_from_text_and_labels_to_a_package(project):
    shutil.copy(ROOT / "examples" / "project.yml", project.folder)
    project.write("assets/texts.jsonl", json_lines(toy.paragraphs(10)))
    for name, seed in (("train", 0), ("test", 9)):
        docs = DocBin(["ORTH", "TAG"], docs=toy.sentences(12, seed)).get_docs(spacy.blank("en").vocab)
        docs = [spacy.tokens.Doc(doc.vocab, [t.text for t in doc], tags=[t.tag_ for t in doc]) for doc in docs]
        project.write(f"assets/{name}.spacy", DocBin(docs=docs).to_bytes())
    variables = {
        "run_options": f"--run.max_words 300 --run.engine generic --run.cache_dir '{project.cache}'",
        "evaluate_options": "--seeds 1 --steps 1",
    }
    options = [word for name, value in variables.items() for word in (f"--vars.{name}", f" {value}")]
    command = [sys.executable, "-m", "weasel", "run", "all", str(project.folder), *options]
    # None of it needs torch.
    blocker = project.write("blocked/torch.py", "raise ImportError")
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(blocker.parent)})
    assert done.returncode == 0, done.stdout + done.stderr
    package = project.folder / "packages" / "en_my_pipeline-0.1.0"
    assert "nlp-pretrain" not in (package / "meta.json").read_text(encoding="utf-8")
    assert all(token.tag_ for token in spacy.load(package / "en_my_pipeline" / package.name)("Ada likes the maps."))
    assert "Did it help?" in (project.out / "report.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_pipeline_from_train_cfg_has_its_origin_and_no_path_once_they_are_cleared(project, labelled, monkeypatch):
    project.run({"run.max_steps": 1})
    train(project.out / "train.cfg", project.folder / "trained", overrides=labelled | {"training.max_steps": 1})
    page = (ROOT / "docs/how-to/package.md").read_text(encoding="utf-8")
    monkeypatch.chdir(project.folder)
    exec(re.search(r"(?s)```python(.*?)```", page)[1])
    config = spacy.load("trained/model-best").config
    assert str(project.folder) not in config.to_str()
    origin = config["origin"]
    assert (origin["corpus"], origin["objective"]) == (["corpus.jsonl"], ["Characters.v1"])
