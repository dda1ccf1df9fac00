"""Training the pipeline for a fixed number of steps with spaCy's own loop."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from spacy.language import Language
from spacy.schemas import ConfigSchemaTraining
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.training.loop import create_train_batches, train_while_improving
from spacy.util import registry, resolve_dot_names
from thinc.api import Config, fix_random_seed

from ..config.functions import config_errors
from .dev_set import DevSet
from .results import Measurement

# The keys of [training] that spaCy's loop takes under the same names.
_LOOP_SETTINGS = ("dropout", "accumulate_gradient", "annotating_components", "before_update")
# The examples that are searched for labels, where the reader may be endless.
_MAX_STREAMED = 100_000


def read_examples(config: Config, gpu_id: int) -> tuple[Language, list[Example], list[Example]]:
    """The pipeline, initialised, and its training and development examples."""
    with spacy_errors():
        nlp = init_nlp(config.copy(), use_gpu=gpu_id)
        filled = nlp.config.interpolate()
        training = filled["training"]
        train, dev = resolve_dot_names(filled, [training["train_corpus"], training["dev_corpus"]])
        return nlp, list(islice(train(nlp), _MAX_STREAMED if training["max_epochs"] == -1 else None)), list(dev(nlp))


def finetune(config: Config, dev: DevSet, *, seed: int, steps: int, gpu_id: int) -> tuple[Measurement, int]:
    """The pipeline's measurement after the last step, and how many epochs it had finished."""
    config = config.copy()
    config["training"]["seed"] = seed
    with spacy_errors():
        nlp: Language = init_nlp(config, use_gpu=gpu_id)
        filled = nlp.config.interpolate()
        fix_random_seed(seed)
        training = registry.resolve(filled["training"], schema=ConfigSchemaTraining)
        (train,) = resolve_dot_names(filled, [training["train_corpus"]])
        optimizer = training["optimizer"]
        loop = train_while_improving(
            nlp,
            optimizer,
            create_train_batches(nlp, train, training["batcher"], min(0, training["max_epochs"])),
            # No evaluation on the way: choosing a step by the development set would bias the scores upwards.
            lambda: (0.0, {}),
            eval_frequency=steps,
            patience=0,
            max_steps=0,
            exclude=training["frozen_components"],
            **{name: training[name] for name in _LOOP_SETTINGS},
        )
        epochs = max((info["epoch"] for _, (_, info, _) in zip(range(steps), loop, strict=False)), default=0)
        with nlp.use_params(optimizer.averages):
            return dev.measure(nlp), epochs


@contextmanager
def spacy_errors() -> Iterator[None]:
    with config_errors("The pipeline", "can't be trained on this data"), warnings.catch_warnings():
        # Each trial would repeat them. `spacy train` shows them once.
        warnings.simplefilter("ignore")
        try:
            yield
        except AssertionError as error:
            # spaCy asserts that there are examples.
            raise ValueError(str(error)) from error
