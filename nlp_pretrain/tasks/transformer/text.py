"""The raw text, in the token cache. Its tokens give back the text exactly, and are the words that are masked."""

from dataclasses import replace

from ...checkpoint.manager import PreviousRun
from ...config.load import Settings
from ...config.pipeline import build_nlp
from ...data.cache import Cache
from ...data.corpus import Corpus
from ...training.task import Runtime
from ..corpora import read_on_each_machine


def read_text(settings: Settings, runtime: Runtime, cache: Cache, previous: PreviousRun, threads: int) -> Corpus:
    """Collective. Only the pipeline's tokenizer is built, so spacy-transformers need not be installed."""
    config = settings.config.copy()
    config["nlp"] |= {"pipeline": [], "disabled": [], "after_pipeline_creation": None}
    config["components"] = {}
    config["initialize"] |= {"vectors": None, "after_init": None}
    return read_on_each_machine(
        replace(settings, config=config), build_nlp(config), runtime, cache, previous.corpora, threads
    )
