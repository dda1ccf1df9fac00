import json
import os
import shutil
import sys
from types import SimpleNamespace

import pytest
from huggingface_hub.errors import GatedRepoError

from nlp_pretrain import ConfigError, PretrainError
from nlp_pretrain.events import TeacherFinished
from nlp_pretrain.huggingface import loading
from nlp_pretrain.huggingface.loading import load_model

from ..support import OBJECTIVE

pytestmark = pytest.mark.slow


def test_a_models_own_code_is_never_run(project, with_teacher, tiny):
    folder = shutil.copytree(tiny, project.folder / "custom")
    marker = project.folder / "ran"
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w')\n")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | own))
    with pytest.raises(ConfigError, match="needs code of its own"):
        project.run(with_teacher | {f"{OBJECTIVE}.model": str(folder)})
    assert not marker.exists()


def test_a_kernel_that_a_models_config_names_is_not_fetched(project, tiny):
    path = shutil.copytree(tiny, project.folder / "custom") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attn_implementation": "own/kernel"}))
    assert load_model(str(path.parent), None).model.config._attn_implementation == "sdpa"


@pytest.mark.parametrize(
    ("removed", "message"),
    [("*", "can't be loaded"), ("*.safetensors", "can't be loaded"), ("tokenizer*", "has no tokenizer")],
)
def test_a_folder_that_lacks_part_of_a_model(project, with_teacher, tiny, removed, message):
    folder = shutil.copytree(tiny, project.folder / "part", ignore=shutil.ignore_patterns(removed))
    with pytest.raises(ConfigError, match=message):
        project.run(with_teacher | {f"{OBJECTIVE}.model": str(folder)})
    assert not project.out.exists()


def test_a_teacher_that_cannot_be_loaded(project, with_teacher, monkeypatch):
    with pytest.raises(ConfigError, match=r"(?s)no/such/folder can't be loaded.*Check its name"):
        project.run(with_teacher | {f"{OBJECTIVE}.model": "no/such/folder"})
    with pytest.raises(ConfigError, match="has 3 layers, so it has no layer 4"):
        project.run(with_teacher | {f"{OBJECTIVE}.layer": 4})
    monkeypatch.setitem(sys.modules, "nlp_pretrain.huggingface.loading", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[teacher\]'"):
        project.run(with_teacher)


@pytest.mark.parametrize("status", [None, 503, 200], ids=["offline", "hub down", "online"])
def test_a_cached_model_loads_without_the_hub_and_none_is_sent_for_conversion(monkeypatch, status):
    def head(url, **options):
        if status is None:
            raise OSError("no route")
        return SimpleNamespace(status_code=status)

    def from_pretrained(name, *, local_files_only, revision):
        return local_files_only, os.environ["DISABLE_SAFETENSORS_CONVERSION"]

    monkeypatch.setattr(loading, "get_session", lambda: SimpleNamespace(head=head))
    monkeypatch.setattr(loading.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(
        loading, "try_to_load_from_cache", lambda name, file, revision: __file__ if "cached" in name else None
    )
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    kind = SimpleNamespace(from_pretrained=from_pretrained)
    assert loading._from_pretrained(kind, f"org/cached-{status}") == (status != 200, "1")
    assert loading._from_pretrained(kind, "org/new") == (False, "1")
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


def test_a_missing_sentencepiece_is_named(project, monkeypatch):
    project.write("deberta/config.json", '{"model_type": "deberta-v2", "num_hidden_layers": 2}')
    project.write("deberta/spm.model", "unread")
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    monkeypatch.setattr(loading, "is_sentencepiece_available", lambda: False)
    with pytest.raises(ConfigError, match="needs the packages sentencepiece"):
        load_model(str(project.folder / "deberta"), None)


def test_a_gated_model_is_called_so():
    gated = GatedRepoError.__new__(GatedRepoError)
    with (
        pytest.raises(ConfigError, match=r"(?s)org/model is a gated model.*HF_TOKEN"),
        loading.loading_errors("org/model"),
    ):
        raise OSError("A long message about something else") from gated


def test_a_teacher_whose_config_has_changed_reads_again(project, with_teacher, tiny):
    folder = shutil.copytree(tiny, project.folder / "copy")
    overrides = with_teacher | {f"{OBJECTIVE}.model": str(folder), "run.max_steps": 1}

    def edit(name, **changes):
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))

    def cached_words():
        project.run(overrides, overwrite=True)
        return [event for event in project.events if isinstance(event, TeacherFinished)][-1].cached

    assert not cached_words()
    edit("config.json", transformers_version="1.0")
    assert cached_words()
    edit("config.json", hidden_act="relu")
    with pytest.raises(PretrainError, match="the teacher's code or config has changed"):
        project.run(overrides)
    assert not cached_words()
    edit("tokenizer_config.json", model_max_length=20)
    assert not cached_words()
