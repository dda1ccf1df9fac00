"""The stage that scores the teacher, and decides whether it annotates."""

from functools import cache
from pathlib import Path

from ....errors import some_names
from ....events import Notice, RunWarning
from ....scoring import Estimate, Scorer
from ....stages import StageContext
from ....teachers import Teacher
from ....utils.files import writing
from ....utils.stats import format_score
from .. import scoring
from ..choice import USEFUL_LEAD
from ..identity import code_digest, identity_key
from ..inputs import Inputs, is_for_another_language
from ..results import Results, TeacherReport
from .annotators import teacher_annotator

# Standard errors, for one-sided confidence of 95%.
_CLEARLY = 1.64


def judge_teacher(inputs: Inputs, teacher: Teacher, results: Results, stage: StageContext) -> TeacherReport:
    estimate = None
    rejection: str | None = "The teacher's fine-tuning would not fit into the time budget."
    untaught: list[str] = []
    if results.fine_tuning != "not_started":
        labels = inputs.labels
        # A fitted teacher's pipeline is the student's, initialised, so its classifiers know their categories.
        scorer = scoring.open_scorer(teacher.nlp if teacher.fit_title else inputs.nlp, labels.train, labels.valid)
        annotator = teacher_annotator(inputs, results.baseline)
        predict = cache(lambda: scoring.predict(annotator.annotate, labels.valid))
        if labels.valid:
            key = [annotator.key, identity_key(inputs.identity), code_digest(inputs.settings, inputs.nlp)]
            estimate = stage.cached_scores(key, lambda: scorer.score(predict(), teacher.kinds))
            stage.finish(f"The teacher is ready{scoring.describe(inputs.nlp, estimate)}")
        rival = cache(lambda: _rival(inputs, results, scorer))
        rejection = stage.choose("teacher_rejection", lambda: _rejection(inputs, teacher, estimate, rival(), scorer))

        def harmed() -> list[str]:
            names = [name for name in teacher.kinds if name in inputs.labelled] if len(teacher.kinds) > 1 else []
            return [name for name in names if _is_below(scorer.score(predict(), [name]), rival(), scorer, 0)]

        untaught = [] if rejection else stage.choose("untaught", harmed)
    is_saved = inputs.settings.run.teacher.save and results.fine_tuning != "not_started" and stage.runtime.comm.is_main
    saved = _save(teacher, stage) if is_saved else None
    if rejection:
        teacher.close()
        stage.runtime.emit(RunWarning(f"{rejection} So it annotates nothing, and the other stages get its time."))
    elif untaught:
        stage.runtime.emit(RunWarning(f"The teacher would harm {some_names(untaught)}, so it teaches only the rest."))
    return TeacherReport(origin=teacher.origin, estimate=estimate, rejection=rejection, untaught=untaught, saved=saved)


def _save(teacher: Teacher, stage: StageContext) -> Path | None:
    """The run's folder is not written to until it is known to be this run's."""
    with writing(folder := stage.cache.scratch()):
        if teacher.save(folder):
            return folder
    stage.runtime.emit(Notice("The teacher is used as it was given, so there is nothing to save"))
    return None


def _rival(inputs: Inputs, results: Results, scorer: Scorer) -> Estimate | None:
    """The scores of what the run has without a teacher."""
    if inputs.labels.valid and inputs.roles.has_trained_start:
        return scorer.score(inputs.original.predict(inputs.labels.valid), inputs.components.sourced)
    return results.baseline.estimate if results.baseline else None


def _rejection(
    inputs: Inputs, teacher: Teacher, estimate: Estimate | None, rival: Estimate | None, scorer: Scorer
) -> str | None:
    """A teacher has the benefit of the doubt, unless it is for another language."""
    if is_for_another_language(teacher, inputs.nlp) and not _is_below(rival, estimate, scorer, 0):
        return f"The teacher is for the language {teacher.lang}, and the pipeline for {inputs.nlp.lang}."
    rivalled = inputs.components.sourced if inputs.roles.has_trained_start else inputs.labelled
    is_needed = any(name not in inputs.labelled or name not in rivalled for name in teacher.kinds)
    if is_needed or not (estimate and rival and _is_below(estimate, rival, scorer, USEFUL_LEAD)):
        return None
    lead = format_score(scorer.lead(estimate, rival), scorer.error_of_lead(estimate, rival))
    other = "the pipeline that the run starts from" if inputs.roles.has_trained_start else "the labels alone"
    return f"The teacher is no better than {other}: its lead is {lead} points."


def _is_below(first: Estimate | None, second: Estimate | None, scorer: Scorer, margin: float) -> bool:
    """Whether the lead of `first` is clearly under the `margin`."""
    if not (first and second and scorer.weights(first, second)):
        return False
    error = scorer.error_of_lead(first, second)
    return error is not None and scorer.lead(first, second) + _CLEARLY * error < margin
