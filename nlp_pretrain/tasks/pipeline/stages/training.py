"""The stages that are training runs of their own: pretraining the tok2vec, and fits on the labels alone."""

import io
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....checkpoint.manager import PreviousRun
from ....config.load import Settings
from ....optim.base import StateDict
from ....scoring import VERSION as SCORER_VERSION
from ....scoring import Estimate
from ....stages import StageContext, StageOutput
from ....utils.files import digest
from ... import tok2vec
from ...tok2vec.weights import read_weights
from .. import scoring
from ..identity import code_digest, identity_key
from ..inputs import Inputs, word_budget
from ..results import Fit, Results
from ..student import Student, build_student
from ..task import PipelineTask

_DESCRIPTIONS = {"baseline": "the labels alone", "first_fit": "the fit before self-training"}
# For each word of a budget in words, which counts the student's.
_PRETRAINED_PER_WORD = 4
# A teacher's annotations soon teach more than further pretraining does.
_MAX_PRETRAINED_WITH_TEACHER = 6_000_000
_MAX_EPOCHS_ON_LABELS = 30


def tok2vec_start(inputs: Inputs, results: Results) -> tuple[bytes, str] | None:
    """The weights that the tok2vec starts from, the user's own or pretrained ones, and their name in a message."""
    if path := inputs.settings.config["initialize"]["init_tok2vec"]:
        return read_weights(Path(path)), str(path)
    return (results.pretraining, "the pretrained tok2vec") if results.pretraining else None


def pretrain(inputs: Inputs, stage: StageContext, *, has_first_fit: bool) -> bytes | None:
    # A continued run has the student's weights in its checkpoint, but not those that it decays towards.
    if stage.is_continued and not inputs.roles.rehearsed and (not has_first_fit or stage.has_result("first_fit")):
        stage.finish("The run has gone on from its result")
        return None
    assert inputs.corpus
    most = _MAX_PRETRAINED_WITH_TEACHER if inputs.teacher else math.inf
    words = inputs.settings.run.student.pretrain_words or min(most, _PRETRAINED_PER_WORD * word_budget(inputs.settings))
    settings = stage.training_settings(words=words, epochs=inputs.settings.pretraining.max_epochs)
    with tok2vec.open_task(settings, stage.quiet_runtime, PreviousRun(), inputs.corpus.folders) as task:

        def train(folder: Path) -> StageOutput:
            state = stage.train(task, settings, folder)
            return StageOutput(content=task.export(), words=state.words, seconds=state.seconds)

        output = stage.cached([identity_key(task.identity), *run_setup(inputs)], _limits(settings), train)
    stage.finish(f"Pretrained on {output.words:,} words")
    return output.content


def fit_on_labels(inputs: Inputs, earlier: Results | None, stage: StageContext) -> Fit:
    """From the tok2vec of the `earlier` stages, or with none from random weights."""
    labels = inputs.labels
    roles = inputs.roles.on_labels_alone(inputs.labelled)
    epochs = min(_MAX_EPOCHS_ON_LABELS, inputs.settings.pretraining.max_epochs)
    settings = stage.training_settings(words=word_budget(inputs.settings), epochs=epochs)
    identity = replace(inputs.identity, corpora={}, teacher_digest=None, teacher_setup=None)
    start = tok2vec_start(inputs, earlier) if earlier else None
    trained: list[PipelineTask] = []

    def train(folder: Path) -> StageOutput:
        student = build_student(inputs.settings, roles, labels.train, inputs.nlp.vocab)
        if start:
            student.load_tok2vec(*start)
        task = PipelineTask(replace(inputs, settings=settings, runtime=stage.quiet_runtime, identity=identity), student)
        state = stage.train(task, settings, folder)
        trained.append(task)
        task.tune_thresholds()
        return StageOutput(content=pack_weights(student), words=state.words, seconds=state.seconds)

    # The fit chooses its best weights by their scores.
    key = [identity_key(identity), roles.trained, start and digest(start[0]), SCORER_VERSION, *run_setup(inputs)]
    output = stage.cached(key, _limits(settings), train)
    weights_file, values = unpack_weights(output.content)

    def score() -> Estimate:
        if trained:
            return trained[0].scorer.score(trained[0].predict(labels.valid))
        student = build_student(inputs.settings, roles, labels.train, inputs.nlp.vocab)
        student.load(weights_file, values)
        predicted = scoring.predict(scoring.annotate_with(student.nlp, inputs.inference), labels.valid)
        return scoring.open_scorer(student.nlp, labels.train, labels.valid).score(predicted)

    estimate = stage.cached_scores([digest(output.content), identity_key(identity), *run_setup(inputs)], score)
    stage.finish(f"Trained on {output.words:,} words{scoring.describe(inputs.nlp, estimate)}")
    return Fit(
        name=stage.name,
        description=_DESCRIPTIONS[stage.name],
        roles=roles,
        weights_file=weights_file,
        values=values,
        estimate=estimate,
    )


def pack_weights(student: Student) -> bytes:
    arrays = student.values() | {"weights_file": np.frombuffer(student.weights_file(), np.uint8)}
    np.savez(content := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def unpack_weights(content: bytes) -> tuple[bytes, StateDict]:
    values = dict(np.load(io.BytesIO(content)))
    return values.pop("weights_file").tobytes(), values


def run_setup(inputs: Inputs) -> list[str]:
    """What a training run depends on, beyond its identity."""
    return [code_digest(inputs.settings, inputs.nlp), inputs.settings.run.engine, inputs.settings.run.precision]


def _limits(settings: Settings) -> list[float | None]:
    return [settings.pretraining.max_epochs, settings.run.max_words, settings.run.max_minutes, settings.run.workers]
