"""Writing the best pipeline so far, with its scores and its origin."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from spacy.training import Example

from ... import __version__
from ...checkpoint.exporter import ORIGIN_KEY, replace_export
from ...checkpoint.folder import ERRORS, PIPELINE, TEACHER
from ...checkpoint.results import StageSummary, TaskSummary
from ...events import Notice
from ...optim.base import StateDict
from ...scoring import SCORE, Estimate, Findings, LabelChanges, jackknife_error, label_changes, labels_of
from ...scoring.calibration import Calibration
from ...utils.files import write_file
from ..corpora import corpus_summary
from ..vectors import vectors_origin
from . import scoring
from .calibration import calibrate, fit_calibrations
from .choice import Judge
from .inputs import Inputs
from .next_step import next_step
from .packaging import credit_sources, rebuild_student, write_pipeline
from .results import Fit, Results
from .student import Student
from .task import PipelineTask

STUDENT = "student"


class PipelineExporter:
    folder_name = PIPELINE

    def __init__(
        self,
        inputs: Inputs,
        results: Results,
        stages: Mapping[str, StageSummary],
        task: PipelineTask,
        sample: Sequence[Example],
    ) -> None:
        """`sample` is what the task's student was initialised from."""
        self.has_changed = False
        self._inputs = inputs
        self._results = results
        self._stages = dict(stages)
        self._task = task
        self._sample = sample
        self._vectors_origin = vectors_origin(inputs.settings) if task.student.nlp.vocab.vectors.size else None
        self._labels = labels = inputs.labels
        self._scorer = scorer = task.scorer
        self._examples = labels.valid or task.held_out_annotations
        self._scored_on = labels.valid_source or ("annotations" if task.held_out_annotations else None)
        self._judge = Judge(scorer=scorer, results=results, scored_on=self._scored_on)
        # The scores before adapting, and the predictions then of labels that the scored texts don't annotate.
        self._source: Estimate | None = None
        self._source_findings: Findings | None = None
        if inputs.roles.has_trained_start and labels.valid:
            predicted = inputs.original.predict(task.valid)
            self._source = scorer.score(predicted[: len(labels.valid)], inputs.components.sourced)
            self._source_findings = scorer.coverage.unscored(predicted)
        self._agreement = scorer.score([])
        self._findings: Findings = {}
        self._saved_teacher = results.teacher.saved if results.teacher else None
        # The chosen one's predictions of the labels that the run chooses by, and a scorer with its thresholds.
        self._predicted: list[Example] = []
        self._error_scorer = scorer
        self._speed: float | None = None
        self._best: Fit | None = None
        self._chosen: Fit | None = None
        # The chosen one, once it has learned the held-out labels too.
        self._last: Fit | None = None
        self._calibrations: dict[str, Calibration] = {}
        self._clean_copies: dict[str, Student] = {}

    def set_best(self, state_dict: StateDict, words: int) -> None:
        student = self._task.student
        present = student.values()
        student.load_values(state_dict)
        try:
            self._best = best = self._measure(student)
            self._learn_from_predictions(student, self._task.predict)
        finally:
            student.load_values(present)
        is_worse = self._judge.is_worse_than_source(best.estimate, self._source)
        self._chosen = (self._with_source(best) if is_worse else None) or self._judge.choose(best)
        if self._chosen is not best:
            copy = self._build(self._chosen, is_clean=False)
            annotate = scoring.annotate_with(copy.nlp, self._inputs.inference)
            self._learn_from_predictions(copy, partial(scoring.predict, annotate))
        self.has_changed = True

    @property
    def chosen(self) -> Fit | None:
        return self._chosen

    def set_last_fit(self, fit: Fit, summary: StageSummary) -> None:
        self._last = fit
        self._stages["last_fit"] = summary
        self.has_changed = True

    def write(self, folder: Path) -> None:
        assert self._chosen
        copy = self._clean_copy(self._last or self._chosen)
        calibrate(copy, self._calibrations)
        nlp = copy.nlp
        teacher = self._results.teacher
        teacher_origin = teacher.origin if teacher and not teacher.rejection and self._annotated_words else None
        credit_sources(nlp.meta, self._inputs.original.origins, teacher_origin, self._vectors_origin)
        nlp.meta["performance"] = self._chosen.estimate.scores
        nlp.meta[ORIGIN_KEY] = {
            "version": __version__,
            "teacher": teacher_origin,
            "sources": self._inputs.original.origins,
            "vectors": self._vectors_origin,
            "human_labelled_words": self._human_labelled_words,
            "model_labelled_words": self._model_labelled_words,
            "scored_on": self._scored_on,
            "scored_texts": len(self._examples),
            "scored_before_last_fit": self._last is not None,
            "standard_errors": self._chosen.estimate.errors(),
        }
        write_pipeline(nlp, folder, self._inputs.settings)
        self.has_changed = False

    def write_beside(self, output_dir: Path) -> None:
        if saved := self._saved_teacher:
            copy = partial(shutil.copytree, saved, dirs_exist_ok=True)
            replace_export(output_dir / TEACHER, copy, self._inputs.runtime.emit)
            self._inputs.runtime.emit(Notice(f"The teacher is saved in {output_dir / TEACHER}"))
            self._saved_teacher = None
        if self._predicted:
            errors = self._error_scorer.errors(self._predicted)
            write_file(output_dir / ERRORS, json.dumps(errors, indent=2).encode())
        else:
            (output_dir / ERRORS).unlink(missing_ok=True)

    def add_results(self, summary: TaskSummary) -> None:
        results = self._results
        chosen = self._chosen.estimate if self._chosen else self._scorer.score([])
        weights = self._scorer.weights(chosen)
        taught = self._stages["annotation"] if self._inputs.teacher else None
        if self._inputs.corpus:
            summary["corpus"] = corpus_summary(self._inputs.corpus.train, summary["corpus"]["valid_words"])
        if taught:
            summary["corpus"]["teacher_words"] = taught["words"]
        estimates = {
            "scores": chosen,
            "teacher_scores": results.teacher.estimate if results.teacher else None,
            "baseline_scores": results.baseline.estimate if results.baseline else None,
            "first_fit_scores": results.first_fit.estimate if results.first_fit else None,
            "source_scores": self._source,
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
        summary["stages"] = self._stages
        summary["warnings"] = self._warnings()
        is_timed = self._inputs.teacher and not self._inputs.teacher.reads_in_fit
        summary["next_step"] = next_step(self._inputs, results, self._judge, chosen)
        summary["pipeline"] = {
            "source": self._chosen.name if self._chosen else STUDENT,
            "scored_on": self._scored_on,
            "scored_texts": len(self._examples),
            "metrics": list(weights),
            "agreement": {key: self._agreement.scores[key] for key in self._scorer.weights(self._agreement)} or None,
            "words_per_second": self._speed,
            "teacher_words_per_second": round(taught["words"] / max(taught["seconds"], 1e-9))
            if taught and is_timed
            else None,
            "human_labelled_words": self._human_labelled_words,
            "model_labelled_words": self._model_labelled_words,
        }

    def warnings(self) -> list[str]:
        return list(self._warnings().values())

    def _warnings(self) -> dict[str, str]:
        if not (self._best and self._chosen):
            return {}
        return self._judge.warnings(self._best, self._chosen, self._source, self._source_changes())

    @property
    def _human_labelled_words(self) -> int:
        if self._chosen and not self._chosen.roles.trained:
            return 0
        labels = self._labels
        return labels.words - labels.model_labelled_words + (sum(map(len, labels.valid)) if self._last else 0)

    @property
    def _model_labelled_words(self) -> int:
        has_learned = not self._chosen or self._chosen.roles.trained
        return self._annotated_words + (self._labels.model_labelled_words if has_learned else 0)

    @property
    def _annotated_words(self) -> int:
        annotated = self._results.annotation
        has_learned = self._chosen and not self._chosen.is_earlier and self._chosen.roles.trained
        return annotated.words if annotated and has_learned else 0

    def _measure(self, student: Student) -> Fit:
        predict, annotations = self._task.predict, self._task.held_out_annotations
        predicted = predict(self._examples)
        self._task.tune_thresholds()
        estimate = self._task.scorer.score(predicted)
        # As in validation, held-out annotations add to a few held-out labels, but not to a development set.
        if self._scored_on == "held_out":
            predicted = predicted + predict(annotations)
        self._findings = self._scorer.coverage.unscored(predicted) if self._labels.valid else {}
        references = [example.reference for example in self._labels.valid]
        unlabelled = [
            name for name, kind in student.roles.kinds.items() if kind and not any(map(kind.is_in, references))
        ]
        self._agreement = self._scorer.score(predict(annotations if unlabelled else []), unlabelled)
        self._speed = self._speed or scoring.words_per_second(student.nlp, self._examples or self._sample)
        return Fit(
            name=STUDENT,
            description="the student",
            roles=student.roles,
            values=student.values(),
            weights_file=student.weights_file(),
            estimate=estimate,
        )

    def _learn_from_predictions(self, student: Student, predict: Callable[[Sequence[Example]], list[Example]]) -> None:
        self._predicted = predict(self._labels.valid)
        self._error_scorer = self._scorer.with_thresholds_of(student.nlp)
        accuracies = self._inputs.teacher.accuracies if self._inputs.teacher else {}
        annotated = partial(predict, self._task.held_out_annotations)
        self._calibrations = fit_calibrations(student, self._predicted, annotated, accuracies)

    def _with_source(self, best: Fit) -> Fit | None:
        """The sourced components as they were, with the student's new ones. None if those listen to a sourced one."""
        if (roles := best.roles.without_sourced()) is None:
            return None
        fit = replace(best, name="source", description="the pipeline that it started from", roles=roles)
        copy = self._build(fit, is_clean=False)
        return replace(
            fit,
            estimate=self._scorer.score(
                scoring.predict(scoring.annotate_with(copy.nlp, self._inputs.inference), self._examples)
            ),
        )

    def _source_changes(self) -> LabelChanges:
        is_adapted = self._source_findings is not None and self._best and self._chosen is self._best
        return label_changes(self._source_findings or {}, self._findings) if is_adapted else {}

    def _clean_copy(self, fit: Fit) -> Student:
        if fit.name not in self._clean_copies:
            self._clean_copies = {fit.name: self._build(fit, is_clean=True)}
        copy = self._clean_copies[fit.name]
        copy.load(fit.weights_file, fit.values)
        return copy

    def _build(self, fit: Fit, *, is_clean: bool) -> Student:
        return rebuild_student(
            self._task.student, fit, self._sample, self._labels, self._inputs.settings, is_clean=is_clean
        )
