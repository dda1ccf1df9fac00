"""Training the pipeline on labels: for a number of steps with spaCy's own loop, or by a pipeline run's quick fit."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

from spacy.language import Language
from spacy.schemas import ConfigSchemaTraining
from spacy.training import Example
from spacy.training.initialize import init_nlp
from spacy.training.loop import create_train_batches, train_while_improving
from spacy.util import registry, resolve_dot_names
from thinc.api import Config, fix_random_seed

from ..config.functions import config_errors
from ..config.load import load_settings
from ..config.schema import RunSettings
from ..config.tree import lookup
from ..tasks.pipeline.quick_fit import fit
from ..tasks.pipeline.standalone import open_inputs
from .dev_set import DevSet
from .results import Measurement

# The keys of [training] that spaCy's loop takes under the same names.
_LOOP_SETTINGS = ("dropout", "accumulate_gradient", "annotating_components", "before_update")
# The examples that are searched for labels, where the reader may be endless.
_MAX_STREAMED = 100_000
# spaCy's default `max_steps`. So many are enough for any number of labels.
_MAX_STEPS = 20_000


@dataclass(frozen=True)
class QuickFits:
    examples: Sequence[Example]
    # From some of the examples, a tok2vec's weights or None, and a seed.
    fit: Callable[[Sequence[Example], bytes | None, int], Language]


def read_examples(config: Config, gpu_id: int) -> tuple[Language, list[Example], list[Example]]:
    """The pipeline, initialised, and its training and development examples."""
    with spacy_errors():
        nlp = init_nlp(config.copy(), use_gpu=gpu_id)
        filled = nlp.config.interpolate()
        training = filled["training"]
        train, dev = resolve_dot_names(filled, [training["train_corpus"], training["dev_corpus"]])
        return nlp, list(islice(train(nlp), _MAX_STREAMED if training["max_epochs"] == -1 else None)), list(dev(nlp))


def steps_for(epochs: int, nlp: Language, examples: Sequence[Example]) -> int:
    """How many steps spaCy's loop takes for these epochs, with the pipeline's batcher, whose sizes may grow."""
    with spacy_errors():
        batcher = registry.resolve({"batcher": nlp.config.interpolate()["training"]["batcher"]})["batcher"]
        return sum(1 for _ in islice((batch for _ in range(epochs) for batch in batcher(examples)), _MAX_STEPS))


def finetune(config: Config, dev: DevSet, *, seed: int, steps: int, gpu_id: int) -> Measurement:
    """The pipeline's measurement after the last step."""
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
        for _ in islice(loop, steps):
            pass
        with nlp.use_params(optimizer.averages):
            return dev.measure(nlp)


@contextmanager
def quick_fits(config: Config, run: RunSettings, gpu_id: int) -> Iterator[QuickFits]:
    """As a pipeline run would make them, on the config's training labels and nothing else."""
    config = config.copy()
    config["paths"]["dev"] = None
    if "path" in (reader := lookup(config, config.interpolate()["training"]["dev_corpus"]) or {}):
        reader["path"] = None
    config["run"] = {"task": "pipeline", "threads": 1, "student": {"held_out_share": 0.0}}
    config["run"] |= run.model_dump(include={"engine", "precision", "cache_dir"})
    with open_inputs(load_settings(config, {}, use_environment=False), gpu_id) as inputs:
        yield QuickFits(inputs.labels.train, partial(fit, inputs))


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
