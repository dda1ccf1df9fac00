"""Which pipeline is handed over, and what the user should know of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...errors import some_names
from ...scoring import Estimate, LabelChanges, Scorer, lost_labels
from ...utils.stats import format_score
from .results import Fit, Results

# A teacher that is less than this above the labels alone has learned little.
USEFUL_LEAD = 0.02
# What adapting may cost.
_TOLERATED_LOSS = 0.01
# A small pipeline usually ends within this of its teacher.
_USUAL_GAP = 0.1
USUAL_AGREEMENT = 0.7


@dataclass(frozen=True, kw_only=True)
class Judge:
    scorer: Scorer
    results: Results
    # "dev", "held_out", "annotations" or None.
    scored_on: str | None

    def choose(self, student: Fit) -> Fit:
        """An earlier fit must lead by more than the standard error, since the student is usually far better."""
        better = self._better_fit(student)
        return better if better and self.leads(better.estimate, student.estimate) else student

    def is_worse_than_source(self, student: Estimate, source: Estimate | None) -> bool:
        return bool(source and self.scorer.lead(source, student) > _TOLERATED_LOSS and self.leads(source, student))

    def warnings(self, student: Fit, chosen: Fit, source: Estimate | None, changes: LabelChanges) -> dict[str, str]:
        """By their keys in `summary.json`."""
        return dict([*self._of_teacher(chosen), *self._of_student(student, chosen, source, changes)])

    def _of_teacher(self, chosen: Fit) -> Iterator[tuple[str, str]]:
        if (teacher := self.results.teacher) is None:
            return
        if self.results.fine_tuning == "cut_short":
            yield (
                "fine_tuning_cut_short",
                "The teacher's fine-tuning was cut short by the time budget. "
                "Raise --run.max_minutes, or choose a smaller teacher.",
            )
        advice = "Choose one that knows this language, or give it more labels or more time."
        if self.results.fine_tuning == "not_started":
            advice = "Raise --run.max_minutes, or choose a smaller one."
        if teacher.rejection:
            yield "teacher_not_used", f"{teacher.rejection} It was not used. {advice}"
        elif teacher.untaught:
            yield "teacher_not_used", f"The teacher was not used for {some_names(teacher.untaught)}. {advice}"
        elif self.has_weak_teacher():
            yield "weak_teacher", f"The teacher has learned little: it is no clear gain on the labels alone. {advice}"
        elif gap := self._gap(teacher.estimate, chosen.estimate):
            like = "" if self.scored_on == "annotations" else " that is like your labelled texts"
            yield (
                "far_below_teacher",
                f"The pipeline is far below its teacher: {gap}. It needs more time, more raw text{like}, "
                "or a larger --preset.",
            )

    def _gap(self, teacher: Estimate | None, pipeline: Estimate) -> str | None:
        if self.scored_on == "annotations" and pipeline.metrics:
            agreement = pipeline.weighted(self.scorer.weights(pipeline))
            return f"they agree to {100 * agreement:.0f}%" if agreement < USUAL_AGREEMENT else None
        is_far = teacher and teacher.metrics and self.scorer.lead(teacher, pipeline) > _USUAL_GAP
        return f"by {self.points(teacher, pipeline)}" if teacher and is_far and self.leads(teacher, pipeline) else None

    def _of_student(
        self, student: Fit, chosen: Fit, source: Estimate | None, changes: LabelChanges
    ) -> Iterator[tuple[str, str]]:
        if chosen is not student:
            remedy = "A lower run.student.learn_rate" if source else "More time or more raw text"
            yield (
                "student_not_used",
                f"The student ended {self.points(chosen.estimate, student.estimate)} below {chosen.description}, "
                f"so that is the pipeline that you get. {remedy} may change this.",
            )
            return
        others: Sequence[tuple[Estimate | None, str]] = [
            (better.estimate, better.description) if (better := self._better_fit(student)) else (None, ""),
            (source if source and self.scorer.lead(source, student.estimate) > _TOLERATED_LOSS else None, "its source"),
        ]
        for estimate, description in others:
            if estimate and self.leads(estimate, student.estimate):
                yield (
                    "below_source",
                    f"The pipeline ended {self.points(estimate, student.estimate)} below {description}, which lacks "
                    "the new components. Lower run.student.learn_rate, or give those their own tok2vec.",
                )
            elif estimate:
                yield (
                    "unclear_lead",
                    f"The student ended {self.points(estimate, student.estimate)} below {description}. "
                    "So few texts can't tell them apart, so it is kept. To be sure, give a larger --paths.dev.",
                )
        if lost := [label for labels in lost_labels(changes).values() for label in labels]:
            yield (
                "lost_labels",
                f"The pipeline no longer finds some of what its source found of {some_names(lost)}. "
                "If you need those, add them to your labels, or run the source pipeline beside it.",
            )

    def _better_fit(self, student: Fit) -> Fit | None:
        # One that lacks some of the components can't stand in for the student.
        earlier = filter(None, [self.results.baseline, self.results.first_fit])
        fits = [student, *(fit for fit in earlier if set(fit.roles.trained) == set(student.roles.trained))]
        leader = max(fits, key=lambda fit: self.scorer.lead(fit.estimate, student.estimate))
        return None if leader is student else leader

    def has_weak_teacher(self) -> bool:
        teacher, baseline = self.results.teacher, self.results.baseline
        if not (teacher and teacher.estimate and baseline) or teacher.rejection:
            return False
        error = self.scorer.error_of_lead(teacher.estimate, baseline.estimate)
        return error is not None and self.scorer.lead(teacher.estimate, baseline.estimate) + error < USEFUL_LEAD

    def leads(self, first: Estimate, second: Estimate) -> bool:
        """By more than the standard error."""
        error = self.scorer.error_of_lead(first, second)
        return error is not None and self.scorer.lead(first, second) > error

    def points(self, first: Estimate, second: Estimate) -> str:
        return f"{format_score(self.scorer.lead(first, second), self.scorer.error_of_lead(first, second))} points"
