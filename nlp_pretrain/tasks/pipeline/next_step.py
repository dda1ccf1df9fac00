"""What would improve the pipeline most, going by what the run has measured."""

from ...checkpoint.results import NextStep
from ...scoring import Estimate
from .choice import USUAL_AGREEMENT, Judge
from .inputs import Inputs
from .results import Results

# With less of the raw text annotated than this, the run lacked time and not text.
_MOST_TEXT = 0.8


def next_step(inputs: Inputs, results: Results, judge: Judge, scores: Estimate) -> NextStep:
    teacher = results.teacher
    if not inputs.corpus:
        return NextStep(kind="text", reason="The run had no raw text. Add some with --paths.raw_text")
    if results.fine_tuning in ("not_started", "cut_short"):
        return NextStep(kind="time", reason="The teacher's fine-tuning did not fit. Raise --run.max_minutes")
    if teacher and (teacher.rejection or judge.has_weak_teacher()):
        return NextStep(kind="teacher", reason="This one is no clear gain on your labels. Try init --teacher auto")
    if not teacher and inputs.labels.train and not inputs.roles.has_trained_start:
        return NextStep(
            kind="teacher",
            reason="The run learned from your labels and text alone. Write its config with init --teacher auto",
        )
    lag = None
    if judge.scored_on == "annotations" and scores.metrics:
        agreement = scores.weighted(judge.scorer.weights(scores))
        lag = f"agrees with only {agreement:.0%} of its annotations" if agreement < USUAL_AGREEMENT else None
    elif teacher and teacher.estimate and teacher.estimate.metrics and judge.leads(teacher.estimate, scores):
        lag = f"is {judge.points(teacher.estimate, scores)} below its teacher"
    if lag and results.annotation:
        share = results.annotation.words / sum(part.n_words for part in inputs.corpus.train)
        if share >= _MOST_TEXT:
            return NextStep(kind="text", reason=f"The pipeline {lag}, and has learned from all the raw text. Add more")
        run = inputs.settings.run
        is_capped = run.teacher.max_words or (inputs.teacher and inputs.teacher.max_words)
        setting = "teacher.max_words" if is_capped else "max_minutes" if run.max_minutes else "max_words"
        reason = f"The pipeline {lag}, and only {share:.0%} of the raw text was annotated. Raise --run.{setting}"
        return NextStep(kind="time", reason=reason)
    if not inputs.labels.train:
        return NextStep(kind="labels", reason="Only they can give a true score, and correct the model's errors")
    reason = "The pipeline is as good as its teacher, as far as the scored texts show"
    return NextStep(kind="labels", reason=reason if teacher else "The pipeline has learned those that there are")
