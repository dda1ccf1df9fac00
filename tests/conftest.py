import gc
import importlib
import os
import shutil
import signal

import pytest
import spacy
from hypothesis import HealthCheck, settings
from spacy.tokens import DocBin

from nlp_pretrain import ConfigError
from nlp_pretrain.engines.device import count_gpus
from nlp_pretrain.utils.signals import STOP_SIGNALS

from . import speedups
from .emulation.cupy import emulate
from .support import Project, make_texts, save_vectors
from .tasks.pipeline import toy

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.pop("SPACY_CONFIG_OVERRIDES", None)

speedups.cache_look_ups()
speedups.cache_library_scans()
speedups.drop_unused_special_cases()
speedups.skip_unused_devices()
speedups.share_the_cores()


def pytest_collection_modifyitems(items):
    """At first most tests wait for the shared kernels. These compile their own, and so can use the other core."""
    items.sort(key=lambda item: item.path.name != "test_processors.py")


@pytest.fixture(autouse=True)
def default_signal_handlers():
    """A script's background job starts with SIGINT ignored. A run leaves it so, and a test's signal would be lost."""
    defaults = dict.fromkeys(STOP_SIGNALS, signal.SIG_DFL) | {signal.SIGINT: signal.default_int_handler}
    before = {number: signal.signal(number, handler) for number, handler in defaults.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, make_texts(60))


@pytest.fixture
def emulated(monkeypatch):
    """GPU 0 is emulated. It gives the stand-in for CuPy."""
    if not shutil.which("g++") and not os.environ.get("CI"):
        pytest.skip("needs g++, to run the CUDA kernels on the host")
    return emulate(monkeypatch)


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The test runs on an emulated GPU, and again on a real one. It gives CuPy."""
    if request.param == "emulated":
        return request.getfixturevalue("emulated")
    try:
        count_gpus()
    except ConfigError as error:
        pytest.skip(str(error).splitlines()[0])
    return importlib.import_module("cupy")


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    """Pipelines with a plain table, which lacks some of the corpus's words, and with a floret table."""
    folder = tmp_path_factory.mktemp("vectors")
    return {mode: str(save_vectors(folder / mode, mode)) for mode in ("default", "floret")}


@pytest.fixture
def labelled(project):
    docs = list(spacy.blank("en").pipe(make_texts(24)))
    for index, doc in enumerate(docs):
        doc.ents, doc.cats = [doc.char_span(0, len(doc[0]), "WHO")], {"odd": index % 2, "even": 1 - index % 2}
        for token in doc:
            token.tag_, token.head, token.dep_ = token.shape_, doc[0], "dep" if token.i else "ROOT"
        doc.spans["sc"] = list(doc.ents)
    parts = {"train": docs[:12], "dev": docs[12:]}
    return {
        f"paths.{name}": str(project.write(f"{name}.spacy", DocBin(docs=each).to_bytes()))
        for name, each in parts.items()
    }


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


def pytest_collection_finish():
    """Otherwise the collector scans all that spaCy, torch and Numba have imported, again and again."""
    gc.freeze()
