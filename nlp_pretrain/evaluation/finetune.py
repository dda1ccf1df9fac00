"""Training the pipeline for a fixed number of steps with spaCy's own loop, and scoring it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from spacy.schemas import ConfigSchemaTraining
from spacy.training.initialize import init_nlp
from spacy.training.loop import create_evaluation_callback, create_train_batches, train_while_improving
from spacy.util import registry, resolve_dot_names
from thinc.api import Config, fix_random_seed

from ..config.functions import config_errors
from ..errors import InputError
from .results import SCORE

# The keys of [training] that spaCy's loop takes under the same names.
_LOOP_SETTINGS = ("dropout", "accumulate_gradient", "annotating_components", "before_update")


@dataclass(frozen=True)
class Trial:
    # None for the baseline.
    weights: Path | None
    seed: int


def finetune(config: Config, trial: Trial, steps: int, gpu_id: int) -> dict[str, float]:
    """The metrics in `training.score_weights` and their weighted sum, out of 100, after the last step."""
    config = config.copy()
    config["training"]["seed"] = trial.seed
    config["paths"]["init_tok2vec"] = trial.weights and str(trial.weights)
    with _spacy_errors():
        nlp = init_nlp(config, use_gpu=gpu_id)
        filled = nlp.config.interpolate()
        fix_random_seed(trial.seed)
        training = registry.resolve(filled["training"], schema=ConfigSchemaTraining)
        train, dev = resolve_dot_names(filled, [training["train_corpus"], training["dev_corpus"]])
        optimizer = training["optimizer"]
        score_weights = training["score_weights"]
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
        for _ in zip(range(steps), loop, strict=False):
            pass
        with nlp.use_params(optimizer.averages):
            total, scores = create_evaluation_callback(nlp, dev, score_weights)()
    metrics = {name: 100 * float(scores[name]) for name, weight in score_weights.items() if weight and name in scores}
    if not metrics:
        raise InputError("The development set has none of the labels that training.score_weights scores.")
    return {**metrics, SCORE: 100 * float(total)}


@contextmanager
def _spacy_errors() -> Iterator[None]:
    with config_errors("The pipeline", "can't be trained on this data"), warnings.catch_warnings():
        # Each trial would repeat them. `spacy train` shows them once.
        warnings.simplefilter("ignore")
        try:
            yield
        except AssertionError as error:
            # spaCy asserts that there are examples.
            raise ValueError(str(error)) from error
