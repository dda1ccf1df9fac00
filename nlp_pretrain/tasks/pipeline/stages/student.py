"""The last stage, which sets up the student's task. The run's own trainer then trains it."""

from dataclasses import replace
from functools import partial

from spacy.training import Example

from ....annotation import kind_named
from ....config.functions import resolve
from ....errors import ConfigError
from ....objectives import Objective
from ....objectives.teacher import TeacherStates
from ....scoring import Estimate
from ....stages import StageContext
from ....stages.record import Record
from .. import scoring
from ..export import PipelineExporter
from ..inputs import Inputs
from ..results import Results
from ..student import Student, build_student
from ..task import PipelineTask
from .last_fit import last_fit, share_of_students_time
from .training import tok2vec_start

# After this, the student only memorises the annotations' mistakes.
_ENOUGH_EPOCHS = 10
_MIN_ENOUGH_WORDS = 3_000_000


def learns_slowly(inputs: Inputs) -> bool:
    """A parser gains from many passes over the same annotations. Other components gain from more annotations."""
    return kind_named("parser") in inputs.roles.kinds.values()


def prepare_student(inputs: Inputs, results: Results, stage: StageContext) -> PipelineTask:
    roles = inputs.roles
    sample = _sample(inputs, results)
    objective = _cloze_objective(inputs)
    student = build_student(inputs.settings, roles, sample, inputs.nlp.vocab, objective)
    if roles.has_trained_start:
        # They lack the components that are only rehearsed, so they are neither a start nor a result.
        results = replace(results, baseline=None, first_fit=None)
    if results.first_fit:
        student.load(results.first_fit.weights_file, results.first_fit.values)
    elif start := tok2vec_start(inputs, results):
        student.load_tok2vec(*start)
    has_last_fit = inputs.labels.valid_source == "held_out" and stage.choose("has_last_fit", lambda: True)
    ends_early = results.annotation and not learns_slowly(inputs) and stage.choose("ends_early", lambda: True)
    identity = replace(inputs.identity, stages=stage.record.encode())
    task = PipelineTask(replace(inputs, identity=identity), student, results.annotation, objective)
    exporter = PipelineExporter(inputs, results, stage.record.summaries, task, sample)
    task.exporter, task.add_results = exporter, exporter.add_results
    if ends_early:
        task.sizes = replace(task.sizes, enough_words=max(_ENOUGH_EPOCHS * task.sizes.epoch, _MIN_ENOUGH_WORDS))
    if has_last_fit:
        task.sizes = replace(task.sizes, share_of_time=share_of_students_time(results.annotation))
        task.last_stage = partial(_learn_held_out, inputs, results, student, sample, exporter, stage)
    return task


def _learn_held_out(
    inputs: Inputs,
    results: Results,
    student: Student,
    sample: list[Example],
    exporter: PipelineExporter,
    stage: StageContext,
    words: int,
) -> None:
    chosen = inputs.runtime.comm.run_on_main(
        lambda: exporter.chosen and replace(exporter.chosen, estimate=Estimate({}, dict, {}))
    )
    # The source was handed over because training harmed it.
    if chosen is None or chosen.name == "source":
        return
    stage = replace(stage, name="last_fit", title="Learning the held-out labels too", record=Record())
    fit = last_fit(inputs, student, sample, chosen, None if chosen.is_earlier else results.annotation, words, stage)
    exporter.set_last_fit(fit, stage.record.summaries[stage.name])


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
