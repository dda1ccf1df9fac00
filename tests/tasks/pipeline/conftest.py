from contextlib import ExitStack
from functools import partial

import pytest
import spacy
import spacy.ml.tb_framework

from .trial import Trial


@pytest.fixture
def trial(tmp_path):
    with ExitStack() as resources:
        yield partial(Trial, folder=tmp_path, resources=resources)


@pytest.fixture
def no_hidden_dropout(monkeypatch):
    """spaCy's parser has a fixed rate of its own."""
    step_model = partial(spacy.ml.tb_framework.ParserStepModel, dropout=0.0)
    monkeypatch.setattr(spacy.ml.tb_framework, "ParserStepModel", step_model)
