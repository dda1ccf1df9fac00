"""The last stage, which sets up the student's task. The run's own trainer then trains it."""

from dataclasses import replace

from spacy.training import Example

from ....config.functions import resolve
from ....errors import ConfigError
from ....objectives import Objective
from ....objectives.teacher import TeacherStates
from ....stages import StageContext
from .. import scoring
from ..export import PipelineExporter
from ..inputs import Inputs
from ..results import Results
from ..student import build_student
from ..task import PipelineTask
from .training import tok2vec_start


def prepare_student(inputs: Inputs, results: Results, stage: StageContext) -> PipelineTask:
    roles = inputs.roles
    sample = _sample(inputs, results)
    objective = _cloze_objective(inputs)
    student = build_student(inputs.settings, roles, sample, inputs.nlp.vocab, objective)
    if roles.has_trained_start:
        # It lacks the components that are only rehearsed, so it is neither a start nor a result.
        results = replace(results, first_fit=None)
    if results.first_fit:
        student.load(results.first_fit.weights_file, results.first_fit.values)
    elif start := tok2vec_start(inputs, results):
        student.load_tok2vec(*start)
    identity = replace(inputs.identity, stages=stage.record.encode())
    task = PipelineTask(replace(inputs, identity=identity), student, results.annotation, objective)
    exporter = PipelineExporter(inputs, results, stage.record.summaries, task, sample)
    task.exporter, task.add_results = exporter, exporter.add_results
    return task


def _sample(inputs: Inputs, results: Results) -> list[Example]:
    """What the student takes its labels from. Only a teacher can add to those of the user's examples."""
    if not (inputs.teacher and (annotated := results.annotation)):
        return inputs.labels.train
    kinds = list(inputs.teacher.kinds.values())
    return inputs.labels.train + [scoring.hardened(text.example(annotated.corpus), kinds) for text in annotated.sample]


def _cloze_objective(inputs: Inputs) -> Objective | None:
    """A teacher's objective needs a stage of its own, and a user's own objective a model of its own."""
    if not (inputs.roles.adapts and inputs.tok2vec is not None and inputs.settings.run.student.cloze_weight):
        return None
    objective = resolve(inputs.settings.objective, "pretraining.objective")
    if not isinstance(objective, Objective) or any(isinstance(each, TeacherStates) for each in objective.members):
        raise ConfigError(
            "A trained tok2vec can't be adapted with this pretraining.objective.\n"
            "Use the one that `nlp-pretrain init` writes, or set run.student.cloze_weight = 0."
        )
    return objective
