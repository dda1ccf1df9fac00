import shutil

import pytest

from nlp_pretrain.config.functions import import_code
from nlp_pretrain.events import StageProgress, TokenizerProgress

from ..support import CUSTOM_CODE, Project, make_texts

READER = "corpora.pretrain"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A project like the `project` fixture, after a run."""
    project = Project(tmp_path_factory.mktemp("finished"), make_texts(60))
    project.run()
    return project


def was_tokenised(project):
    return any(isinstance(event, TokenizerProgress) for event in project.events)


@pytest.mark.slow
def test_the_key_covers_content_tokenizer_and_settings_but_not_the_name(project):
    import_code(CUSTOM_CODE)
    split = {"nlp.tokenizer.@tokenizers": "test.Split.v1", "nlp.tokenizer.separator": " "}
    for overrides in [
        {},
        {f"{READER}.max_length": 5},
        {"nlp.lang": "de"},
        split,
        split | {"nlp.tokenizer.separator": "a"},
    ]:
        for expected in (True, False):
            project.docs(overrides)
            assert was_tokenised(project) == expected
    project.docs({"paths.raw_text": str(project.write("copy.jsonl", project.corpus.read_bytes()))})
    assert not was_tokenised(project)
    project.write("corpus.jsonl", project.corpus.read_bytes().replace(b"day", b"way"))
    assert "way" in project.docs()[0].text


def test_the_key_covers_the_users_code(project):
    code = """
import spacy
@spacy.registry.callbacks("test.Special.v1")
def create():
    def customise(nlp):
        nlp.tokenizer.add_special_case("day", [{"ORTH": "day", "NORM": "%s"}])
    return customise
"""
    for norm in ("first", "second"):
        import_code(project.write(f"{norm}.py", code % norm))
        assert project.docs({"initialize.before_init.@callbacks": "test.Special.v1"})[0][-3].norm_ == norm


@pytest.mark.parametrize("name", ["corpus-*/tokens", "corpus-*/strings", "corpus-*/manifest.json", "features-*/rows"])
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
@pytest.mark.slow
def test_a_damaged_cache_is_rebuilt(project, finished, name, damage):
    shutil.copytree(finished.cache, project.cache)
    path = next(project.cache.glob(name))
    content = bytearray(path.read_bytes())
    content[-20] ^= 1
    path.unlink()
    if damage != "delete":
        path.write_bytes(content if damage == "flip" else content[:16])
    project.run()
    assert "is damaged" in project.warnings
    assert project.weights() == finished.weights()


def test_what_a_killed_run_left_in_the_cache_is_removed(project):
    left = project.write("cache/nlp-pretrain-scratch-abc/files/tokens", "half")
    project.docs()
    assert not left.parent.parent.exists()


def test_tables_of_many_distinct_words_show_progress(project, monkeypatch):
    monkeypatch.setattr("nlp_pretrain.data.lexicon._MANY_WORDS", 10)
    monkeypatch.setattr("nlp_pretrain.data.lexicon._BLOCK", 8)
    project.run({"run.max_steps": 1})
    shares = [event.done for event in project.events if isinstance(event, StageProgress)]
    assert 0 < shares[0] < shares[1] < shares[-1] == 1
