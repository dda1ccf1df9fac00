"""Choosing the pipeline to hand over, and recording its scores and origin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from spacy.training import Example

from ... import __version__
from ...checkpoint.exporter import ORIGIN_KEY
from ...checkpoint.folder import PIPELINE
from ...checkpoint.results import StageSummary, TaskSummary
from ...config.load import Settings
from ...data.corpus import Corpus
from ...errors import some_names
from ...optim.base import StateDict
from ...scoring import (
    SCORE,
    Estimate,
    Findings,
    LabelChanges,
    Scorer,
    jackknife_error,
    label_changes,
    labels_of,
    lost_labels,
)
from ...utils.stats import format_score
from ..corpora import corpus_summary
from . import scoring
from .labels import Labels
from .packaging import rebuild_student, write_pipeline
from .roles import Roles
from .student import Student

STUDENT = "student"
# A teacher that is less than this above the labels alone has learned little.
_USEFUL_LEAD = 0.02
# What adapting may cost before the run warns.
_TOLERATED_LOSS = 0.01

Origin = dict[str, str | None]


@dataclass(frozen=True, kw_only=True)
class Fit:
    """A pipeline that an earlier stage has trained on the labels."""

    # For `summary.json`, and for messages.
    name: str
    description: str
    roles: Roles
    values: StateDict
    weights_file: bytes
    estimate: Estimate


@dataclass(kw_only=True)
class StageResults:
    """What the stages before the student's have found. Scores are on the labels that the run chooses by."""

    corpus: Corpus | None = None
    annotated_words: int = 0
    teacher: Origin | None = None
    teacher_estimate: Estimate | None = None
    teacher_speed: float | None = None
    # The trained pipelines that components were sourced from, and the score before adapting.
    sources: list[Origin] = field(default_factory=list)
    source_estimate: Estimate | None = None
    # Their predictions, on the texts of validation, of labels that those don't annotate.
    source_findings: Findings | None = None
    baseline: Fit | None = None
    # Where it is a whole pipeline. Like the baseline, it may be handed over in the student's place.
    first_fit: Fit | None = None
    stages: dict[str, StageSummary] = field(default_factory=dict)


class PipelineExporter:
    folder_name = PIPELINE

    def __init__(
        self,
        student: Student,
        predict: Callable[[Sequence[Example]], list[Example]],
        scorer: Scorer,
        sample: Sequence[Example],
        labels: Labels,
        held_out_annotations: Sequence[Example],
        results: StageResults,
        settings: Settings,
    ) -> None:
        """`predict` runs the student, and `sample` is what it was initialised from."""
        self.has_changed = False
        self._student = student
        self._predict = predict
        self._scorer = scorer
        self._sample = sample
        self._labels = labels
        self._results = results
        self._settings = settings
        self._examples = labels.valid or held_out_annotations
        self._scored_on = labels.valid_source or ("annotations" if held_out_annotations else None)
        self._held_out_annotations = held_out_annotations
        # The components that only the annotations can score.
        self._unlabelled = [
            name
            for name, kind in student.roles.kinds.items()
            if kind and not any(kind.is_in(example.reference) for example in labels.valid)
        ]
        self._agreement = scorer.score([])
        # The student's predictions of labels that the scored texts don't annotate.
        self._findings: Findings = {}
        self._speed: float | None = None
        self._best: Fit | None = None
        self._chosen: Fit | None = None
        self._clean_copies: dict[str, Student] = {}

    def set_best(self, state_dict: StateDict, words: int) -> None:
        student = self._student
        present = student.values()
        student.load_values(state_dict)
        try:
            predicted = self._predict(self._examples)
            self._best = Fit(
                name=STUDENT,
                description="the student",
                roles=student.roles,
                values=student.values(),
                weights_file=student.weights_file(),
                estimate=self._scorer.score(predicted),
            )
            # As in validation, held-out annotations add to a few held-out labels, but not to a development set.
            if self._scored_on == "held_out":
                predicted = predicted + self._predict(self._held_out_annotations)
            self._findings = self._scorer.coverage.unscored(predicted) if self._labels.valid else {}
            annotated = self._predict(self._held_out_annotations if self._unlabelled else [])
            self._agreement = self._scorer.score(annotated, self._unlabelled)
            self._speed = self._speed or scoring.words_per_second(student.nlp, self._examples or self._sample)
        finally:
            student.load_values(present)
        self._chosen = self._choose(self._best)
        self.has_changed = True

    def write(self, folder: Path) -> None:
        assert self._chosen
        nlp = self._clean_copy(self._chosen).nlp
        results = self._results
        is_student = self._chosen is self._best
        nlp.meta["performance"] = self._chosen.estimate.scores
        nlp.meta[ORIGIN_KEY] = {
            "version": __version__,
            "teacher": results.teacher if is_student else None,
            "sources": results.sources,
            "human_labelled_words": self._labels.words,
            "model_labelled_words": results.annotated_words if is_student else 0,
            "scored_on": self._scored_on,
            "scored_texts": len(self._examples),
            "standard_errors": self._chosen.estimate.errors(),
        }
        write_pipeline(nlp, folder, self._labels, self._settings)
        self.has_changed = False

    def add_results(self, summary: TaskSummary) -> None:
        results = self._results
        chosen = self._chosen.estimate if self._chosen else self._scorer.score([])
        weights = self._scorer.weights(chosen)
        if results.corpus:
            summary["corpus"] = corpus_summary(results.corpus.train, summary["corpus"]["valid_words"])
        if results.teacher:
            summary["corpus"]["teacher_words"] = results.stages["annotation"]["words"]
        estimates = {
            "scores": chosen,
            "teacher_scores": results.teacher_estimate,
            "baseline_scores": results.baseline.estimate if results.baseline else None,
            "first_fit_scores": results.first_fit.estimate if results.first_fit else None,
            "source_scores": results.source_estimate,
        }
        summary["standard_errors"] = {"agreement": self._agreement.errors()} if self._agreement.metrics else {}
        summary["weighted_scores"] = {}
        for key, estimate in estimates.items():
            summary[key] = (estimate and estimate.scores) or None  # type: ignore[literal-required]
            if estimate and estimate.metrics:
                errors = summary["standard_errors"][key] = estimate.errors()
                if weights and weights.keys() <= errors.keys():
                    summary["weighted_scores"][key] = estimate.weighted(weights)
                    errors[SCORE] = jackknife_error(estimate.weighted_replicates(weights))
        summary["unscored_labels"] = labels_of(self._findings) if self._chosen is self._best else {}
        summary["source_changes"] = self._source_changes()
        summary["stages"] = results.stages
        summary["pipeline"] = {
            "source": self._chosen.name if self._chosen else STUDENT,
            "scored_on": self._scored_on,
            "scored_texts": len(self._examples),
            "metrics": list(weights),
            "agreement": {key: self._agreement.scores[key] for key in self._scorer.weights(self._agreement)} or None,
            "words_per_second": self._speed,
            "teacher_words_per_second": results.teacher_speed,
            "human_labelled_words": self._labels.words,
            "model_labelled_words": results.annotated_words if self._chosen is self._best else 0,
        }

    def warnings(self) -> list[str]:
        results = self._results
        best = self._best
        if not (best and self._chosen):
            return []
        found = []
        if self._has_weak_teacher():
            found.append(
                "The teacher has learned little: it is no clear gain on the labels alone. "
                "Choose one that knows this language, or give it more labels or more time."
            )
        if self._chosen is not best:
            found.append(
                f"The student ended {self._points(self._chosen.estimate, best.estimate)} below "
                f"{self._chosen.description}, so that is the pipeline that you get. "
                "More time or more raw text may change this."
            )
        elif better := self._better_alternative(best):
            found.append(
                f"The student ended {self._points(better.estimate, best.estimate)} below {better.description}. "
                "So few held-out texts can't tell them apart, so it is kept. To be sure, give --paths.dev."
            )
        source = results.source_estimate
        if source and self._scorer.lead(source, best.estimate) > _TOLERATED_LOSS:
            found.append(
                f"The pipeline ended {self._points(source, best.estimate)} below the one that it started "
                "from. Keep using that one, or lower run.student.learn_rate."
            )
        if lost := [label for labels in lost_labels(self._source_changes()).values() for label in labels]:
            found.append(
                f"The pipeline no longer finds some of what its source found of {some_names(lost)}. "
                "If you need those, add them to your labels, or run the source pipeline beside it."
            )
        return found

    def _source_changes(self) -> LabelChanges:
        source = self._results.source_findings
        return label_changes(source, self._findings) if source is not None and self._best else {}

    def _choose(self, best: Fit) -> Fit:
        """On a few held-out labels, an alternative must lead by more than the standard error, or beat the teacher."""
        better = self._better_alternative(best)
        if better is None:
            return best
        if self._scored_on == "held_out" and not self._has_weak_teacher():
            error = self._scorer.error_of_lead(better.estimate, best.estimate)
            if error is None or self._scorer.lead(better.estimate, best.estimate) <= error:
                return best
        return better

    def _better_alternative(self, best: Fit) -> Fit | None:
        fits = filter(None, [best, self._results.baseline, self._results.first_fit])
        leader = max(fits, key=lambda fit: self._scorer.lead(fit.estimate, best.estimate))
        return None if leader is best else leader

    def _has_weak_teacher(self) -> bool:
        teacher, baseline = self._results.teacher_estimate, self._results.baseline
        return bool(teacher and baseline and self._scorer.lead(teacher, baseline.estimate) < _USEFUL_LEAD)

    def _points(self, first: Estimate, second: Estimate) -> str:
        return f"{format_score(self._scorer.lead(first, second), self._scorer.error_of_lead(first, second))} points"

    def _clean_copy(self, fit: Fit) -> Student:
        """One that has never run, so that its strings don't grow with the raw text, or depend on restarts."""
        if fit.name not in self._clean_copies:
            self._clean_copies = {fit.name: self._build(fit, is_clean=True)}
        copy = self._clean_copies[fit.name]
        copy.load(fit.weights_file, fit.values)
        return copy

    def _build(self, fit: Fit, *, is_clean: bool) -> Student:
        is_student = fit.name == STUDENT
        student = rebuild_student(
            self._student,
            fit.roles,
            self._sample if is_student else self._labels.train,
            self._labels,
            self._settings,
            is_student=is_student,
            is_clean=is_clean,
        )
        student.load(fit.weights_file, fit.values)
        return student
