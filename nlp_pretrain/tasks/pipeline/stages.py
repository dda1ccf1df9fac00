"""The stages of a pipeline run. Each is cached, resumes, and has a share of the budget. The student has the rest.

with a teacher      baseline, fine-tuning (of an encoder), annotation, pretraining, student
with no teacher     baseline, pretraining, first fit, annotation by that fit, student
a trained pipeline  first fit (if there are labels), annotation by that fit and by the pipeline itself, student
with no raw text    student
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np
from spacy.training import Example
from threadpoolctl import threadpool_limits

from ...annotation import Kind
from ...annotation.store import AnnotatedCorpus
from ...checkpoint.manager import PreviousRun
from ...config.functions import resolve
from ...config.load import Settings
from ...config.tree import lookup
from ...data.cache import Cache
from ...engines.device import use_device
from ...errors import ConfigError
from ...inference.annotator import PipelineAnnotator
from ...objectives import Objective
from ...objectives.teacher import Teacher as TeacherObjective
from ...scoring import Estimate
from ...training.task import Runtime
from ...utils.files import digest
from ...utils.processes import available_cpus
from . import scoring
from .annotation_stage import AnnotationStage, Annotator, ChunkAnnotator
from .export import Fit, PipelineExporter, StageResults
from .identity import code_digest, identity_key
from .inputs import Inputs
from .stage_runner import StageRunner
from .student import build_student
from .task import PipelineTask
from .teachers import EncoderTeacher, PipelineTeacher, Teacher
from .training.fused import expected_engine
from .training_stages import Tok2VecStart, fit_on_labels

# By the student's engine: the stages in their order, each with the most of a time budget that it takes.
_WITH_TEACHER = {
    "fused": {"baseline": 0.02, "fine_tuning": 0.36, "annotation": 0.36, "pretraining": 0.03},
    "generic": {"baseline": 0.06, "fine_tuning": 0.25, "annotation": 0.25, "pretraining": 0.05},
}
_WITHOUT_TEACHER = {
    "fused": {"baseline": 0.06, "pretraining": 0.2, "first_fit": 0.08, "annotation": 0.25},
    "generic": {"baseline": 0.1, "pretraining": 0.12, "first_fit": 0.2, "annotation": 0.1},
}
# A budget in words counts the student's. These are other stages' words for each of those.
_ANNOTATED_PER_WORD = 0.5
_PRETRAINED_PER_WORD = 4
# A teacher's annotations soon teach more than further pretraining does.
_MAX_PRETRAINED_WITH_TEACHER = 6_000_000
_MAX_EPOCHS_ON_LABELS = 30
# In tokens, for raw texts that need not resemble the labelled ones.
_PARAGRAPH = 200
_DOCUMENT = 1000


@contextmanager
def open_task(settings: Settings, runtime: Runtime, previous: PreviousRun) -> Iterator[PipelineTask]:
    """Collective: the student's task, once the stages before it have run."""
    machine_threads = settings.run.threads or available_cpus()
    with (
        use_device(runtime.gpu_id, lookup(settings.config, "training.gpu_allocator")),
        threadpool_limits(max(1, machine_threads // runtime.comm.local_world_size)),
        closing(Cache(settings.run.cache_dir, runtime.emit)) as cache,
        ExitStack() as resources,
    ):
        inputs = Inputs(settings, runtime, previous, cache=cache, resources=resources, machine_threads=machine_threads)
        resources.enter_context(threadpool_limits(inputs.blas_threads, "blas"))
        earlier = runtime.comm.run_on_main(lambda: previous.stages if previous.can_continue(inputs.identity) else {})
        yield Stages(inputs, StageRunner(settings, runtime, cache, _plan(inputs), earlier)).run()


def _plan(inputs: Inputs) -> dict[str, float]:
    """The stages before the student's, with their shares."""
    if not inputs.corpus:
        return {}
    roles = inputs.roles
    settings = inputs.settings
    student = settings.run.student
    main = inputs.components.pretrained
    is_main_new = inputs.tok2vec is not None and main in roles.trained and main not in inputs.components.sourced
    can_self_train = not inputs.teacher and inputs.components.known_kinds(inputs.labelled)
    self_trains = can_self_train and (student.self_training or roles.has_trained_start)
    is_needed = {
        "baseline": inputs.labelled == roles.supervised and inputs.labels.valid and not roles.has_trained_start,
        "fine_tuning": isinstance(inputs.teacher, EncoderTeacher),
        "pretraining": is_main_new
        and student.pretrain_words != 0
        and not settings.config["initialize"]["init_tok2vec"],
        "first_fit": self_trains,
        "annotation": inputs.teacher or roles.rehearsed or self_trains,
    }
    engine = expected_engine(inputs.components, inputs.labels, inputs.tok2vec, settings)
    shares = (_WITH_TEACHER if inputs.teacher else _WITHOUT_TEACHER)[engine]
    return {name: share for name, share in shares.items() if is_needed[name]}


class Stages:
    def __init__(self, inputs: Inputs, runner: StageRunner) -> None:
        self._inputs = inputs
        self._runner = runner
        self._settings = inputs.settings
        run = inputs.settings.run
        step_words = run.student.batch_words * run.accumulate * run.workers
        self._word_budget = min(run.max_words or math.inf, (run.max_steps or math.inf) * step_words)
        self._results = StageResults(corpus=inputs.corpus, sources=inputs.original.origins(), stages=runner.summaries)

    def run(self) -> PipelineTask:
        inputs, runner, results = self._inputs, self._runner, self._results
        roles = inputs.roles
        start = Tok2VecStart(inputs, runner, self._pretraining_settings())
        if "baseline" in runner.shares:
            results.baseline = self._fit("baseline", None)
        if inputs.teacher:
            self._prepare_teacher(inputs.teacher)
        first_fit = self._fit("first_fit", start) if "first_fit" in runner.shares else None
        annotated = self._annotate(first_fit) if "annotation" in runner.shares else None
        if inputs.teacher:
            inputs.teacher.close()

        sample = self._sample(annotated)
        objective = self._cloze_objective()
        student = build_student(self._settings, roles, sample, inputs.nlp.vocab, objective)
        if first_fit and not roles.has_trained_start:
            results.first_fit = first_fit
            student.load(first_fit.weights_file, first_fit.values)
        # A continued run has the student's weights in its checkpoint, but not those that it decays towards.
        elif roles.rehearsed or not runner.is_continued:
            start.load_into(student)
        runner.announce("student")
        task = PipelineTask(
            student,
            inputs.labels,
            annotated,
            self._settings,
            inputs.runtime,
            identity=replace(inputs.identity, stages=runner.record()),
            cache=inputs.cache,
            pool=inputs.pool,
            blas_threads=inputs.blas_threads,
            objective=objective,
        )
        if roles.has_trained_start and inputs.labels.valid:
            predicted = inputs.original.predict(task.valid)
            results.source_estimate = task.scorer.score(
                predicted[: len(inputs.labels.valid)], inputs.components.sourced
            )
            results.source_findings = task.scorer.coverage.unscored(predicted)
        task.exporter = PipelineExporter(
            student,
            task.predict,
            task.scorer,
            sample,
            inputs.labels,
            task.held_out_annotations,
            results,
            self._settings,
        )
        return task

    def _pretraining_settings(self) -> Settings | None:
        if "pretraining" not in self._runner.shares:
            return None
        most = _MAX_PRETRAINED_WITH_TEACHER if self._inputs.teacher else math.inf
        words = self._settings.run.student.pretrain_words or min(most, _PRETRAINED_PER_WORD * self._word_budget)
        return self._runner.settings_for("pretraining", words=words)

    def _fit(self, name: str, start: Tok2VecStart | None) -> Fit:
        settings = self._runner.settings_for(name, words=self._word_budget, epochs=_MAX_EPOCHS_ON_LABELS)
        return fit_on_labels(name, self._inputs, self._runner, settings, start)

    def _prepare_teacher(self, teacher: Teacher) -> None:
        """Fine-tune it if it is an encoder, and score it."""
        inputs = self._inputs
        results = self._results
        results.teacher = teacher.origin
        if isinstance(teacher, EncoderTeacher):
            teacher.fine_tune(self._runner)
        if not inputs.labels.valid:
            return

        def score() -> Estimate:
            labels = inputs.labels
            nlp = teacher.nlp if isinstance(teacher, EncoderTeacher) else inputs.nlp
            predicted = scoring.predict(teacher.annotate, labels.valid, lambda: None)
            return scoring.open_scorer(nlp, labels.train, labels.valid).score(predicted, teacher.kinds)

        key = [teacher.key, identity_key(inputs.identity), code_digest(self._settings, inputs.nlp)]
        results.teacher_estimate = self._runner.cached_scores("teacher", key, score)
        self._runner.finish(f"The teacher is ready{scoring.describe(inputs.nlp, results.teacher_estimate)}")

    def _annotate(self, first_fit: Fit | None) -> AnnotatedCorpus:
        inputs = self._inputs
        assert inputs.corpus
        annotators = self._annotators(first_fit)
        lengths = self._text_lengths([kind for annotator in annotators for kind in annotator.kinds])
        labelled = Counter(token.text for example in inputs.labels.train for token in example.predicted)
        annotator = ChunkAnnotator(inputs.corpus, annotators, lengths, labelled)
        stage = AnnotationStage(annotator, self._runner, inputs.runtime)
        annotated = stage.run(self._settings.run.teacher.max_words or _ANNOTATED_PER_WORD * self._word_budget)
        self._results.annotated_words = annotated.words
        if inputs.teacher:
            summary = self._runner.summaries["annotation"]
            self._results.teacher_speed = round(summary["words"] / summary["seconds"])
        return annotated

    def _annotators(self, first_fit: Fit | None) -> list[Annotator]:
        inputs = self._inputs
        code = code_digest(self._settings, inputs.nlp)
        found: list[Annotator | None] = []
        if teacher := inputs.teacher:
            kinds = list(teacher.kinds.values())
            found.append(Annotator(annotate=teacher.annotate, kinds=kinds, key=teacher.key, nlp=teacher.nlp))
        if first_fit:
            fitted = build_student(self._settings, first_fit.roles, inputs.labels.train, inputs.nlp.vocab)
            fitted.load(first_fit.weights_file, first_fit.values)
            taught = inputs.components.known_kinds(inputs.labelled)
            annotate = PipelineAnnotator(fitted.nlp, inputs.components.needed_by(taught)).annotate
            key = [digest(*(array.tobytes() for array in first_fit.values.values())), inputs.identity.model, code]
            found.append(Annotator(annotate=annotate, kinds=list(taught.values()), key=key, nlp=fitted.nlp))
        # A spaCy teacher's entities are learned as they are.
        keeps_types = not isinstance(teacher, PipelineTeacher)
        found.append(
            inputs.original.annotator(inputs.roles, digest(self._results.sources, code), keeps_entity_types=keeps_types)
        )
        return [annotator for annotator in found if annotator]

    def _text_lengths(self, kinds: Sequence[Kind]) -> list[int]:
        """Raw texts are cut to resemble the labelled ones, unless they are to show where sentences end."""
        classifiers = [kind for kind in kinds if kind.is_classifier]
        if not classifiers and any(kind.splits_sentences for kind in kinds):
            return [_PARAGRAPH]
        docs = (example.reference for example in self._inputs.labels.train)
        lengths = [len(doc) for doc in docs if any(kind.is_in(doc) for kind in classifiers or kinds)]
        if not lengths:
            return [_DOCUMENT if classifiers else _PARAGRAPH]
        quantiles = np.quantile(lengths, np.linspace(0.01, 0.99, 50)).round().astype(int)
        return quantiles.clip(1, None if classifiers else _PARAGRAPH).tolist()

    def _sample(self, annotated: AnnotatedCorpus | None) -> list[Example]:
        """What the student takes its labels from. Only a teacher can add to those of the user's examples."""
        teacher = self._inputs.teacher
        if not (teacher and annotated):
            return self._inputs.labels.train
        kinds = list(teacher.kinds.values())
        examples = [scoring.hardened(text.example(annotated.corpus), kinds) for text in annotated.sample]
        return self._inputs.labels.train + examples

    def _cloze_objective(self) -> Objective | None:
        """A teacher's objective needs a stage of its own, and a user's own objective a model of its own."""
        inputs = self._inputs
        if not (inputs.roles.adapts and inputs.tok2vec is not None and self._settings.run.student.cloze_weight):
            return None
        objective = resolve(self._settings.objective, "pretraining.objective")
        if not isinstance(objective, Objective) or any(
            isinstance(each, TeacherObjective) for each in objective.members
        ):
            raise ConfigError(
                "A trained tok2vec can't be adapted with this pretraining.objective.\n"
                "Use the one that `nlp-pretrain init` writes, or set run.student.cloze_weight = 0."
            )
        return objective
