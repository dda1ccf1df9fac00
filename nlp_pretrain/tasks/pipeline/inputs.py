"""A pipeline run's inputs, read and matched to each other. All that can be refused is refused here."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import get_lang_class
from thinc.api import Model
from threadpoolctl import threadpool_limits

from ...annotation import Kind
from ...annotation.raw_text import Ranking, RawText
from ...annotation.segments import chunks
from ...annotation.selection import annotation_order
from ...checkpoint.manager import PreviousRun
from ...checkpoint.schema import RunIdentity
from ...config.load import Settings
from ...config.pipeline import NoTok2Vec, build_nlp, build_pipeline, locate_layer
from ...config.tree import lookup
from ...data.cache import Cache
from ...data.corpus import Corpus, read_spans
from ...data.prepare import open_corpus
from ...engines.device import use_device
from ...errors import ConfigError
from ...events import Emit, Notice, RunWarning, ignore
from ...inference.pipeline import InferenceOptions
from ...jit.thread_pool import ThreadPool
from ...teachers import Teacher, TeacherRequest, open_teacher
from ...training.task import Runtime
from ...utils.processes import available_cpus
from ..corpora import corpus_identities, read_on_each_machine
from .adaptation import Original, open_original
from .identity import run_identity
from .labels import Labels, load_labels
from .roles import Components, Roles, assign_roles
from .student import build_student

_SAMPLE_WORDS = 2000
# A narrower network gains little from BLAS's threads, and on a busy machine they make it many times as slow.
_MIN_THREADED_WIDTH = 192
# For each word of a budget in words, which counts the student's.
_ANNOTATED_PER_WORD = 0.5
_MULTILINGUAL = ("xx", "mul")


@dataclass(frozen=True, kw_only=True)
class Inputs:
    settings: Settings
    runtime: Runtime
    cache: Cache
    pool: ThreadPool
    blas_threads: int
    inference: InferenceOptions
    # Of its components, only the sourced ones have weights. Every student shares its vocab.
    nlp: Language
    tok2vec: Model | None
    labels: Labels
    # The components that the labels have annotations for.
    labelled: list[str]
    original: Original
    corpus: Corpus | None
    teacher: Teacher | None
    roles: Roles
    identity: RunIdentity
    # How they were read, which a continued run must keep to.
    choices: dict[str, bool]

    @property
    def components(self) -> Components:
        return self.roles.components


def word_budget(settings: Settings) -> float:
    """The student's."""
    run = settings.run
    step_words = run.student.batch_words * run.accumulate * run.workers
    return min(run.max_words or math.inf, (run.max_steps or math.inf) * step_words)


def annotation_budget(settings: Settings) -> float:
    return settings.run.teacher.max_words or _ANNOTATED_PER_WORD * word_budget(settings)


@contextmanager
def open_inputs(
    settings: Settings,
    runtime: Runtime,
    previous: PreviousRun,
    tokenized: Mapping[str, Path] | None = None,
    *,
    reads_text: bool = True,
    opens_teacher: bool = True,
) -> Iterator[Inputs]:
    """Collective. `tokenized` has the corpora's folders, if they are read already. Leaving it frees the teacher."""
    comm, emit = runtime.comm, runtime.emit
    has_text = bool(settings.reader.get("path", True))
    _check_settings(settings, has_text=has_text)
    has_text &= reads_text
    machine_threads = settings.run.threads or available_cpus()
    threads = max(1, machine_threads // comm.local_world_size)
    earlier = comm.run_on_main(lambda: previous.stages.get("choices", {}))
    choices = {
        name: earlier.get(name, True) for name in ("checks_labels", "maps_labels", "may_freeze", "selects_texts")
    }
    with ExitStack() as resources:
        resources.enter_context(use_device(runtime.gpu_id, lookup(settings.config, "training.gpu_allocator")))
        resources.enter_context(threadpool_limits(threads))
        store = resources.enter_context(closing(Cache(settings.run.cache_dir, emit)))
        pool = resources.enter_context(closing(ThreadPool(threads)))
        inference = InferenceOptions.of_run(settings.run, threads)

        nlp, tok2vec = _build_nlp(settings)
        components = Components(nlp, settings)
        kinds = components.known_kinds(components.learners)
        labels = load_labels(settings, nlp, list(kinds.values()), emit, is_checked=choices["checks_labels"])
        labelled = [name for name in components.learners if labels.annotates(components.kinds[name])]
        original = open_original(nlp, components, settings, labels, inference, emit)
        if unusable := [name for name in components.frozen if name not in components.sourced]:
            emit(RunWarning(f"nlp.disabled names {', '.join(unusable)}, which will be left untrained."))
        if labels.train and not has_text:
            emit(Notice("There is no raw text, so the run trains on the labels alone. Add some with --paths.raw_text"))

        # The text is read as late as can be, so that a wrong config or teacher is refused first.
        read_text = cache(
            partial(read_on_each_machine, settings, nlp, runtime, store, previous.corpora, machine_threads)
        )
        if tokenized:
            read_text = cache(partial(open_corpus, settings, nlp, store, tokenized))
        teacher = None
        if (name := settings.run.teacher.model) and opens_teacher:
            emit(Notice(f"Loading the teacher, {name}"))
            request = TeacherRequest(
                name=name,
                run=settings.run,
                nlp=nlp,
                kinds=kinds,
                labelled=labelled,
                examples=labels.train,
                examples_digest=labels.train_digest,
                scored=labels.valid,
                held_out_digest=labels.valid_digest if labels.valid_source == "held_out" else None,
                may_freeze=choices["may_freeze"],
                raw_text=lambda own: raw_text(read_text(), labels, list(kinds.values()), own) if has_text else None,
                max_raw_words=annotation_budget(settings),
                caches_texts=has_text,
                maps_labels=choices["maps_labels"],
                student=partial(_initialised, settings, components, labels, labelled, nlp),
                raw_sample=lambda: (
                    _raw_sample(read_text()) if has_text else [each.predicted for each in labels.train[:100]]
                ),
                runtime=runtime,
                threads=threads,
                inference=inference,
            )
            teacher = resources.enter_context(closing(open_teacher(request)))
            _check_teacher(teacher, nlp, components, labelled, emit)
        taught = teacher.kinds if teacher else kinds if name else {}
        roles = assign_roles(components, {*labelled, *taught}, has_raw_text=has_text or not opens_teacher, emit=emit)
        corpus = read_text() if has_text else None

        width = None if tok2vec is None else tok2vec.maybe_get_dim("nO")
        blas_threads = threads if (width or 0) >= _MIN_THREADED_WIDTH else 1
        resources.enter_context(threadpool_limits(blas_threads, "blas"))
        corpora = corpus_identities(corpus, {}) if corpus else {}
        yield Inputs(
            settings=settings,
            runtime=runtime,
            cache=store,
            pool=pool,
            blas_threads=blas_threads,
            inference=inference,
            nlp=nlp,
            tok2vec=tok2vec,
            labels=labels,
            labelled=labelled,
            original=original,
            corpus=corpus,
            teacher=teacher,
            roles=roles,
            identity=run_identity(settings, nlp, components, labels, corpora, teacher),
            choices=choices,
        )


def raw_text(
    corpus: Corpus, labels: Labels, kinds: Sequence[Kind], teacher: Teacher | None, ranking: Ranking | None = None
) -> RawText:
    """As the teacher is given it."""
    if teacher is None:
        return RawText(corpus, labels.train, kinds)
    return RawText(corpus, labels.train, kinds, is_scarce=teacher.is_slow, limit=teacher.max_words, ranking=ranking)


def is_for_another_language(teacher: Teacher, nlp: Language) -> bool:
    languages = [lang for lang in (teacher.lang, nlp.lang) if lang and lang not in _MULTILINGUAL]
    return len(set(map(get_lang_class, languages))) > 1


def _check_settings(settings: Settings, *, has_text: bool) -> None:
    for name in ("valid", "test"):
        if getattr(settings.run, name):
            raise ConfigError(f"run.{name} is for pretraining alone. A pipeline run is scored on --paths.dev.")
    if settings.run.teacher.model and not has_text:
        raise ConfigError("A teacher needs raw text to annotate. Name yours with --paths.raw_text FILE.")


def _build_nlp(settings: Settings) -> tuple[Language, Model | None]:
    """With the tok2vec that is pretrained. A bag of words has none."""
    try:
        nlp = build_pipeline(settings).nlp
        return nlp, locate_layer(nlp, settings)[2]
    except NoTok2Vec:
        return build_nlp(settings.config), None


def _initialised(
    settings: Settings, components: Components, labels: Labels, labelled: list[str], nlp: Language
) -> Language:
    roles = assign_roles(components, labelled, has_raw_text=True, emit=ignore)
    return build_student(settings, roles.on_labels_alone(components.known_kinds(labelled)), labels.train, nlp.vocab).nlp


def _raw_sample(corpus: Corpus) -> list[Doc]:
    spans = next(chunks(annotation_order(corpus, {})))
    count = 1 + int(np.searchsorted(np.cumsum([len(span) for span in spans]), _SAMPLE_WORDS))
    return [corpus.lexicon.doc(*read_spans([span])) for span in spans[:count]]


def _check_teacher(teacher: Teacher, nlp: Language, components: Components, labelled: list[str], emit: Emit) -> None:
    if not teacher.kinds:
        raise ConfigError(
            f"The teacher can teach none of the components ({', '.join(components.learners)}).\n"
            "Choose one that makes the annotations that your pipeline is to learn."
        )
    if is_for_another_language(teacher, nlp) and (
        unlabelled := [name for name in teacher.kinds if name not in labelled]
    ):
        raise ConfigError(
            f"The teacher is for the language {teacher.lang}, and the pipeline for {nlp.lang}, and no labels can show "
            f"that its annotations for {', '.join(unlabelled)} are right.\nChoose another teacher, or set nlp.lang."
        )
    if untaught := [name for name in labelled if name not in teacher.kinds]:
        emit(RunWarning(f"The teacher can't teach {', '.join(untaught)}, which will learn from your labels alone."))
