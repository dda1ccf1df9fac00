"""Parts of a pipeline run for use outside one: a quick fit on some labels, and a finished run's teacher."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from spacy.language import Language
from spacy.training import Example

from ...checkpoint.folder import RunFolder
from ...checkpoint.manager import PreviousRun
from ...checkpoint.schema import Metadata, RunIdentity, StartOptions
from ...checkpoint.start import StartPoint
from ...config.load import Settings
from ...data.cache import Cache
from ...distributed.communicator import Communicator
from ...errors import InputError, Interrupted
from ...events import ignore
from ...training.budget import Budget
from ...training.state import TrainerState
from ...training.task import Runtime
from ...training.trainer import Trainer
from ...utils import clock
from ..tok2vec.weights import load_weights
from .inputs import Inputs
from .labels import Labels
from .student import build_student
from .task import PipelineTask
from .teachers import EncoderTeacher

# A fit's length, with a floor and a ceiling in words.
_EPOCHS = 20
_MIN_WORDS = 30_000
_MAX_WORDS = 4_000_000


@contextmanager
def open_inputs(settings: Settings, gpu_id: int, identity: RunIdentity | None = None) -> Iterator[Inputs]:
    """On one thread, and without the raw text."""
    runtime = Runtime(comm=Communicator(), gpu_id=gpu_id, started_at=clock.now(), emit=ignore)
    with closing(Cache(settings.run.cache_dir, ignore)) as cache, ExitStack() as resources:
        yield Inputs(
            settings,
            runtime,
            PreviousRun(identity=identity),
            cache=cache,
            resources=resources,
            machine_threads=1,
            reads_text=False,
        )


def fit(inputs: Inputs, examples: Sequence[Example], weights: bytes | None, seed: int) -> Language:
    """The pipeline after its last step on these labels, from a tok2vec's `weights` if there are any."""
    labels = Labels(train=list(examples), valid=[], valid_source=None, augmenter=inputs.labels.augmenter)
    words = min(max(_EPOCHS * labels.words, _MIN_WORDS), _MAX_WORDS)
    pretraining = inputs.settings.pretraining.model_copy(update={"max_epochs": math.ceil(words / labels.words)})
    settings = replace(inputs.settings, seed=seed, pretraining=pretraining)
    student = build_student(settings, inputs.roles.on_labels_alone(inputs.labelled), labels.train, inputs.nlp.vocab)
    if weights:
        load_weights(student.pipeline, weights, "the weights")
        student.parameters.copy_from_layers()
    runtime = replace(inputs.runtime, comm=Communicator())
    task = PipelineTask(
        student,
        labels,
        None,
        settings,
        runtime,
        identity=inputs.identity,
        cache=inputs.cache,
        pool=inputs.pool,
        blas_threads=1,
    )
    start = StartPoint(metadata=Metadata(identity=inputs.identity, start_options=StartOptions()))
    task.setup(start)
    state = TrainerState.at(start, has_spike_guard=False)
    try:
        Trainer(task, state, Budget(settings, task.sizes, []), [], runtime).train()
    except Interrupted as interruption:
        raise Interrupted("Stopped.", interruption.exit_status - 128) from None
    student.parameters.update_host_layers()
    return student.nlp


@contextmanager
def fine_tuned_teacher(folder: RunFolder, settings: Settings, gpu_id: int) -> Iterator[EncoderTeacher]:
    """The run's encoder, with the weights that its fine-tuning left in the cache."""
    metadata = next(folder.all_metadata(), None)
    key = metadata and metadata.identity.stages.get("keys", {}).get("fine_tuning")
    with open_inputs(settings, gpu_id, metadata.identity if metadata else None) as inputs:
        teacher = inputs.teacher
        entry = inputs.cache.find("stage", key)
        if not (metadata and entry and isinstance(teacher, EncoderTeacher)):
            raise InputError("Its fine-tuned weights are no longer in the cache. The run's own command restores them.")
        identity = metadata.identity
        if teacher.fingerprint != identity.teacher_digest or identity.teacher_setup not in (None, teacher.setup):
            raise InputError("The model or the labels that it was fine-tuned on have changed since the run.")
        teacher.set_weights((entry.folder / "content").read_bytes())
        yield teacher
