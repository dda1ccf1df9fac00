import os

import pytest
from hypothesis import HealthCheck, settings

from .support import Project, make_texts, save_vectors

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.pop("SPACY_CONFIG_OVERRIDES", None)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, make_texts(60))


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    """Pipelines with a plain table, which lacks some of the corpus's words, and with a floret table."""
    folder = tmp_path_factory.mktemp("vectors")
    return {mode: str(save_vectors(folder / mode, mode)) for mode in ("default", "floret")}
