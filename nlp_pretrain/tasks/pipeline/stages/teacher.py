"""The stage that scores the teacher, and decides whether it annotates."""

from ....events import RunWarning
from ....scoring import Estimate, Scorer
from ....stages import StageContext
from ....teachers import Teacher
from ....utils.stats import format_score
from .. import scoring
from ..choice import USEFUL_LEAD
from ..identity import code_digest, identity_key
from ..inputs import Inputs, is_for_another_language
from ..results import Fit, TeacherReport

# Standard errors, for one-sided confidence of 95%.
_CLEARLY = 1.64


def judge_teacher(inputs: Inputs, teacher: Teacher, baseline: Fit | None, stage: StageContext) -> TeacherReport:
    labels = inputs.labels
    # A fitted teacher's pipeline is the student's, initialised, so its classifiers know their categories.
    scorer = scoring.open_scorer(teacher.nlp if teacher.fit_title else inputs.nlp, labels.train, labels.valid)
    estimate = None
    if labels.valid:
        key = [teacher.key, identity_key(inputs.identity), code_digest(inputs.settings, inputs.nlp)]
        estimate = stage.cached_scores(
            key, lambda: scorer.score(scoring.predict(teacher.annotate, labels.valid), teacher.kinds)
        )
        stage.finish(f"The teacher is ready{scoring.describe(inputs.nlp, estimate)}")
    rejection = stage.choose("teacher_rejection", lambda: _rejection(inputs, teacher, estimate, baseline, scorer))
    if rejection:
        teacher.close()
        stage.runtime.emit(RunWarning(f"{rejection} So it annotates nothing, and its time goes to self-training."))
    return TeacherReport(origin=teacher.origin, estimate=estimate, rejection=rejection)


def _rejection(
    inputs: Inputs, teacher: Teacher, estimate: Estimate | None, baseline: Fit | None, scorer: Scorer
) -> str | None:
    """A teacher has the benefit of the doubt, unless it is for another language."""
    lead = error = None
    if estimate and estimate.metrics and baseline:
        lead, error = scorer.lead(estimate, baseline.estimate), scorer.error_of_lead(estimate, baseline.estimate)
    if is_for_another_language(teacher, inputs.nlp):
        is_proven = lead is not None and error is not None and lead > _CLEARLY * error
        return (
            None
            if is_proven
            else f"The teacher is for the language {teacher.lang}, and the pipeline for {inputs.nlp.lang}."
        )
    if lead is None or error is None or lead + _CLEARLY * error >= USEFUL_LEAD:
        return None
    return f"The teacher is no better than the labels alone: its lead is {format_score(lead, error)} points."
