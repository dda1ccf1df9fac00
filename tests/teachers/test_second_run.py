"""What a later run gets from an earlier one: its annotations, and its saved teacher."""

import json
import random
import shutil

import pytest
import spacy
import srsly

import nlp_pretrain
from nlp_pretrain import InputError
from nlp_pretrain.commands.stored_run import open_run

from ..tasks.pipeline import toy
from .models import save_tiny

pytestmark = pytest.mark.slow
TEXTS = list(dict.fromkeys(toy.paragraphs(70)))[:66]


def run_with_teacher(folder, names, **settings):
    project = toy.PipelineProject(folder, toy.config(names))
    teacher = {"model": save_tiny(folder / "tiny", "wordpiece"), "precision": "fp32", "save": True, **settings}
    project.settings = {f"run.teacher.{key}": value for key, value in teacher.items()} | {"run.max_words": 200}
    srsly.write_jsonl(project.corpus, ({"text": text} for text in TEXTS[:60]))
    project.summary = project.run(project.settings)
    return project


@pytest.fixture(autouse=True)
def any_teacher_is_used(monkeypatch):
    monkeypatch.setattr("nlp_pretrain.tasks.pipeline.stages.teacher._is_below", lambda *arguments: False)


@pytest.mark.parametrize(
    ("names", "settings"), [(["textcat"], {}), (list(toy.MODELS)[:-1], {"epochs": 2})], ids=["frozen", "fine-tuned"]
)
def test_only_new_texts_are_annotated_and_the_saved_teacher_stands_alone(tmp_path, names, settings):
    project = run_with_teacher(tmp_path, names, **settings)
    assert project.summary["stages"]["annotation"] | {"seconds": 0} == {"words": 900, "cached_words": 0, "seconds": 0}
    srsly.write_jsonl(project.corpus, ({"text": text} for text in random.Random(0).sample(TEXTS, 66)))
    stage = project.run(project.settings, overwrite=True)["stages"]["annotation"]
    # A classifier's texts are cut into sentences, of which the new texts repeat some.
    assert (stage["words"], stage["cached_words"]) == (990, 975 if names == ["textcat"] else 900)
    with open_run(project.out).annotations() as annotated:
        pieces = [text.example(annotated.corpus).reference for text in annotated.read_chunk(0)]
    with open_run(project.out).teacher(-1) as teacher:
        expected = teacher.annotate(list(spacy.blank("en").pipe(TEXTS)))
    assert all(piece.text.strip() in "\n".join(TEXTS) for piece in pieces)

    saved = shutil.move(project.out / "teacher", tmp_path / "kept")
    shutil.rmtree(tmp_path / "tiny")
    shutil.rmtree(project.cache)
    (tmp_path / "new.txt").write_text("\n".join(TEXTS))
    nlp_pretrain.apply(saved, tmp_path / "new.txt", tmp_path / "a.jsonl", overrides={"run.teacher.precision": "fp32"})
    for record, doc in zip(srsly.read_jsonl(tmp_path / "a.jsonl"), expected, strict=True):
        assert record["cats"] == pytest.approx(doc.user_data.get("nlp_pretrain.final_cats", doc.cats), abs=1e-4)
        tokens = [(each["tag"], each["lemma"], each["head"]) for each in record.get("tokens", ())]
        assert tokens == [(token.tag_, token.lemma_, token.head.i) for token in doc if token.tag]
        assert len(record.get("spans", ())) == len(doc.ents) + len(doc.spans.get("sc", ()))
    config = nlp_pretrain.init(tmp_path / "again.cfg", teacher=saved)
    assert set(config["nlp"]["pipeline"]) == {"tok2vec", *names} - {"senter"}
    if names == ["textcat"]:
        project.labels = None
        project.run({"run.teacher.model": str(saved), "run.max_words": 200}, overwrite=True)
        assert project.origin["teacher"]["name"] == "tiny" and project.origin["model_labelled_words"]
    assert str(tmp_path) not in json.dumps([path.read_text() for path in saved.glob("*config.json")])
    (saved / "heads.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="is damaged"):
        nlp_pretrain.apply(saved, tmp_path / "new.txt", tmp_path / "b.jsonl")
