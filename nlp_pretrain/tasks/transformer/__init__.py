"""Continuing a transformer's pretraining, as a masked language model. Only opening the task imports torch."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from ...checkpoint.manager import PreviousRun
from ...config.load import Settings
from ...data.cache import Cache
from ...data.corpus import Corpus
from ...data.sampler import Sampler
from ...data.statistics import Statistics, describe
from ...engines.masked_lm import needs_extra
from ...training.task import Runtime, Task
from ...utils.processes import available_cpus
from .text import read_text


@contextmanager
def open_task(settings: Settings, runtime: Runtime, previous: PreviousRun, tokenized: object = None) -> Iterator[Task]:
    """Collective."""
    with needs_extra():
        from ...engines.masked_lm.loading import describe_masked_lm
        from ...huggingface.transformer import torch_threads
        from .task import TransformerTask, check_settings
    check_settings(settings)
    # A wrong model is refused before the corpus is read.
    description = describe_masked_lm(str(settings.run.transformer.model))
    machine_threads = settings.run.threads or available_cpus()
    threads = max(1, machine_threads // runtime.comm.local_world_size)
    with closing(Cache(settings.run.cache_dir, runtime.emit)) as cache:
        corpus = read_text(settings, runtime, cache, previous, machine_threads)
        with torch_threads(threads):
            yield TransformerTask(description, corpus, settings, runtime, previous, threads)


def prepare(settings: Settings, runtime: Runtime, n_samples: int) -> Statistics:
    with closing(Cache(settings.run.cache_dir, runtime.emit)) as cache:
        corpus: Corpus = read_text(settings, runtime, cache, PreviousRun(), settings.run.threads or available_cpus())
        return describe(corpus, Sampler(corpus, settings), n_samples)
