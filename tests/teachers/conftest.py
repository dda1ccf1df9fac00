import pytest

from nlp_pretrain.teachers.states import target_cache, target_writer

from ..support import objective
from .models import CHUNK, save_tiny


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("teacher"), "wordpiece")


@pytest.fixture
def with_teacher(tiny, monkeypatch):
    """The overrides for a tiny teacher, which encodes the project's corpus in several chunks."""
    for module in (target_cache, target_writer):
        monkeypatch.setattr(module, "CHUNK_WORDS", CHUNK)
    return objective("Teacher", model=tiny, width=8, precision="fp32")
