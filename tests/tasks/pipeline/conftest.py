from contextlib import ExitStack
from functools import partial

import pytest
import spacy
import spacy.ml.tb_framework

from . import toy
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


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A pipeline with every kind of component but a second classifier, a rule-based one, and a tokenizer rule."""
    folder = tmp_path_factory.mktemp("trained")
    names = [name for name in toy.MODELS if name not in ("senter", "textcat_multilabel")]
    project = toy.PipelineProject(folder, toy.config(names))
    project.run({"paths.raw_text": None, "run.max_words": 8000, "run.student.dropout": 0.0})
    nlp = spacy.load(project.pipeline)
    nlp.add_pipe("span_ruler").add_patterns([{"label": "PET", "pattern": "cats"}])
    nlp.tokenizer.add_special_case("gimme", [{"ORTH": "gim"}, {"ORTH": "me"}])
    nlp.vocab.lookups.add_table("lexeme_norm", {"teas": "tea"})
    nlp.meta["license"] = "CC0"
    nlp.to_disk(folder / "toy-pipeline")
    return folder / "toy-pipeline"
