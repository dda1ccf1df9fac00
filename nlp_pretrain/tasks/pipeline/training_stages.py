"""The stages that are training runs of their own: pretraining the tok2vec, and fits on the labels alone."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...checkpoint.manager import PreviousRun
from ...config.load import Settings
from ...scoring import VERSION as SCORER_VERSION
from ...scoring import Estimate
from ...utils.files import digest
from .. import tok2vec
from ..tok2vec.weights import load_weights, read_weights
from . import scoring
from .export import Fit
from .identity import code_digest, identity_key
from .inputs import Inputs
from .stage_runner import StageOutput, StageRunner
from .student import Student, build_student
from .task import PipelineTask

_DESCRIPTIONS = {"baseline": "the labels alone", "first_fit": "the fit before self-training"}


class Tok2VecStart:
    """The weights that the tok2vec starts from: the user's own, or pretrained when they are first needed."""

    def __init__(self, inputs: Inputs, runner: StageRunner, pretraining: Settings | None) -> None:
        self._inputs = inputs
        self._runner = runner
        self._pretraining = pretraining
        path = inputs.settings.config["initialize"]["init_tok2vec"]
        self._name = str(path or "the pretrained tok2vec")
        self._weights = read_weights(Path(path)) if path else None

    def weights(self) -> bytes | None:
        """Collective."""
        if self._weights is None and self._pretraining:
            self._weights = self._pretrain(self._pretraining)
        return self._weights

    def load_into(self, student: Student) -> None:
        if weights := self.weights():
            load_weights(student.pipeline, weights, self._name)
            student.parameters.copy_from_layers()

    def _pretrain(self, settings: Settings) -> bytes:
        inputs = self._inputs
        runner = self._runner
        assert inputs.corpus
        with tok2vec.open_task(settings, runner.quiet_runtime(), PreviousRun(), inputs.corpus.folders) as task:

            def train(folder: Path) -> StageOutput:
                words, seconds = runner.train(task, settings, folder)
                return StageOutput(content=task.export(), words=words, seconds=seconds, details={})

            run = settings.run
            key = [identity_key(task.identity), code_digest(settings, inputs.nlp), run.engine, run.precision]
            output = runner.cached("pretraining", key, _limits(settings), train)
        runner.finish(f"Pretrained on {output.words:,} words")
        return output.content


def fit_on_labels(
    name: str, inputs: Inputs, runner: StageRunner, settings: Settings, start: Tok2VecStart | None
) -> Fit:
    """Collective. `settings` have the stage's budget."""
    labels = inputs.labels
    roles = inputs.roles.on_labels_alone(inputs.labelled)
    identity = replace(inputs.identity, corpora={}, teacher_digest=None, teacher_setup=None)
    trained: list[PipelineTask] = []

    def train(folder: Path) -> StageOutput:
        student = build_student(inputs.settings, roles, labels.train, inputs.nlp.vocab)
        if start:
            start.load_into(student)
        runtime = runner.quiet_runtime()
        task = PipelineTask(
            student,
            labels,
            None,
            settings,
            runtime,
            identity=identity,
            cache=inputs.cache,
            pool=inputs.pool,
            blas_threads=inputs.blas_threads,
        )
        words, seconds = runner.train(task, settings, folder)
        trained.append(task)
        content = io.BytesIO()
        arrays = student.values() | {"weights_file": np.frombuffer(student.weights_file(), np.uint8)}
        np.savez(content, **arrays)  # type: ignore[arg-type]
        return StageOutput(content=content.getvalue(), words=words, seconds=seconds, details={})

    # A continued run finds its fit by the key that it has recorded, and needs no tok2vec for that.
    start_key = start and not runner.has_previous(name) and digest(start.weights() or b"")
    run = settings.run
    code = code_digest(settings, inputs.nlp)
    key = [
        identity_key(identity),
        roles.trained,
        start_key,
        code,
        run.engine,
        run.precision,
        # The fit chooses its best weights by their scores.
        SCORER_VERSION,
    ]
    output = runner.cached(name, key, _limits(settings), train)
    values = dict(np.load(io.BytesIO(output.content)))
    weights_file = values.pop("weights_file").tobytes()

    def score() -> Estimate:
        if trained:
            return trained[0].scorer.score(trained[0].predict(labels.valid))
        student = build_student(inputs.settings, roles, labels.train, inputs.nlp.vocab)
        student.load(weights_file, values)
        predicted = scoring.predict(scoring.annotate_with(student.nlp), labels.valid, lambda: None)
        return scoring.open_scorer(student.nlp, labels.train, labels.valid).score(predicted)

    estimate = runner.cached_scores(name, [digest(output.content), identity_key(identity), code], score)
    runner.finish(f"Trained on {output.words:,} words{scoring.describe(inputs.nlp, estimate)}")
    return Fit(
        name=name,
        description=_DESCRIPTIONS[name],
        roles=roles,
        weights_file=weights_file,
        values=values,
        estimate=estimate,
    )


def _limits(settings: Settings) -> list[float | None]:
    return [settings.pretraining.max_epochs, settings.run.max_words, settings.run.max_minutes, settings.run.workers]
