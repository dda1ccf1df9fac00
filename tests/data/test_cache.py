import os
import shutil
from contextlib import closing

import pytest

from nlp_pretrain.config.functions import import_code
from nlp_pretrain.data import cache
from nlp_pretrain.events import StageProgress, TokenizerProgress, ignore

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


@pytest.mark.skipif(os.name == "nt", reason="Windows has no modes")
@pytest.mark.parametrize(("name", "exists", "mode"), [(None, True, 0o700), ("new", False, 0o700), ("own", True, 0o755)])
def test_only_its_owner_can_read_the_cache(tmp_path, monkeypatch, name, exists, mode):
    root = tmp_path / (name or "default")
    monkeypatch.setattr(cache, "user_cache_path", lambda *_, **__: tmp_path / "default")
    old, notes = root / f"corpus-{32 * '0'}", root / "notes"
    for folder in (root, old, notes) if exists else ():
        folder.mkdir()
        folder.chmod(0o755)
    with closing(cache.Cache(name and str(root), ignore)) as store, store.locked_folder("annotations", 1) as growing:
        folders = [growing, store.get("corpus", 1, lambda _: {}).folder, store.put("texts", lambda _: {}).folder]
        assert {folder.stat().st_mode & 0o777 for folder in [*folders, store.scratch().parent]} == {0o700}
    assert root.stat().st_mode & 0o777 == mode
    if exists:
        assert (old.stat().st_mode & 0o777, notes.stat().st_mode & 0o777) == (0o700, 0o755)


def test_another_users_entry_is_passed_over(tmp_path, monkeypatch):
    with closing(cache.Cache(str(tmp_path), ignore)) as store:
        theirs = store.get("corpus", 1, lambda _: {"whose": "theirs"}).folder
        monkeypatch.setattr(os, "access", lambda path, mode: path != theirs)
        own = store.get("corpus", 1, lambda _: {"whose": "own"})
        assert own.metadata == store.find("corpus", 1).metadata == {"whose": "own"}
        assert store.entries(["corpus"]) == [own.folder]
        assert theirs.exists()
