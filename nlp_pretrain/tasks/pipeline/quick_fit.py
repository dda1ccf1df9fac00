"""A fit to some labels that is neither validated nor saved."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from spacy.language import Language
from spacy.training import Example

from ...checkpoint.schema import Metadata, StartOptions
from ...checkpoint.start import StartPoint
from ...distributed.communicator import Communicator
from ...errors import Interrupted
from ...training.budget import Budget
from ...training.state import TrainerState
from ...training.trainer import Trainer
from .inputs import Inputs
from .labels import Labels
from .student import build_student
from .task import PipelineTask

# A fit's length, with a floor and a ceiling in words.
_EPOCHS = 20
_MIN_WORDS = 30_000
_MAX_WORDS = 4_000_000


def fit(
    inputs: Inputs,
    examples: Sequence[Example],
    weights: bytes | None,
    seed: int,
    *,
    components: Collection[str] | None = None,
    max_words: int = _MAX_WORDS,
) -> Language:
    """The pipeline after its last step on these labels, from a tok2vec's `weights` if there are any."""
    labels = Labels(train=list(examples), valid=[], valid_source=None, augmenter=inputs.labels.augmenter)
    words = min(max(_EPOCHS * labels.words, _MIN_WORDS), max_words)
    pretraining = inputs.settings.pretraining.model_copy(update={"max_epochs": math.ceil(words / labels.words)})
    limits = {"max_minutes": None, "max_steps": None, "max_words": words if words == max_words else None, "workers": 1}
    settings = replace(inputs.settings, seed=seed, pretraining=pretraining).with_run(**limits)
    roles = inputs.roles.on_labels_alone(components or inputs.labelled)
    student = build_student(settings, roles, labels.train, inputs.nlp.vocab)
    if weights:
        student.load_tok2vec(weights, "the weights")
    runtime = replace(inputs.runtime, comm=Communicator())
    task = PipelineTask(replace(inputs, labels=labels, settings=settings, runtime=runtime), student)
    start = StartPoint(metadata=Metadata(identity=inputs.identity, start_options=StartOptions()))
    task.setup(start)
    state = TrainerState.at(start, has_spike_guard=False)
    try:
        Trainer(task, state, Budget(settings, task.sizes, []), [], runtime).train()
    except Interrupted as interruption:
        raise Interrupted("Stopped.", interruption.exit_status - 128) from None
    student.parameters.update_host_layers()
    return student.nlp
