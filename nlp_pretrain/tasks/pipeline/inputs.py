"""A pipeline run's inputs, read and matched to each other. All that can be refused is refused here."""

from contextlib import ExitStack, closing

import numpy as np
from thinc.api import Model

from ...annotation.segments import chunks
from ...annotation.selection import annotation_order
from ...checkpoint.manager import PreviousRun
from ...config.load import Settings
from ...config.pipeline import NoTok2Vec, build_nlp, build_pipeline, locate_layer
from ...config.trained import is_trained_pipeline
from ...data.cache import Cache
from ...data.corpus import Corpus, read_spans
from ...errors import ConfigError
from ...events import Notice, RunWarning
from ...jit.thread_pool import ThreadPool
from ...training.task import Runtime
from ..corpora import corpus_identities
from .adaptation import Original
from .identity import label_digests, run_identity
from .labels import load_labels
from .raw_text import has_raw_text, read_raw_text
from .roles import Components, assign_roles
from .student import build_student
from .teachers import EncoderTeacher, PipelineTeacher, Teacher

_PROBE_WORDS = 2000
# A narrower network gains little from BLAS's threads, and on a busy machine they make it many times as slow.
_MIN_THREADED_WIDTH = 192


class Inputs:
    def __init__(
        self,
        settings: Settings,
        runtime: Runtime,
        previous: PreviousRun,
        *,
        cache: Cache,
        resources: ExitStack,
        machine_threads: int,
        reads_text: bool = True,
    ) -> None:
        """Collective. Closing `resources` frees the teacher."""
        self.settings = settings
        self.runtime = runtime
        self.rank_threads = max(1, machine_threads // runtime.comm.local_world_size)
        self.cache = cache
        self.pool = resources.enter_context(closing(ThreadPool(self.rank_threads)))
        emit = runtime.emit
        has_text = has_raw_text(settings)
        _check_settings(settings, has_text=has_text)
        has_text = has_text and reads_text
        # Of its components, only the sourced ones have weights. Every student shares its vocab.
        self.tok2vec: Model | None = None
        try:
            self.nlp = nlp = build_pipeline(settings).nlp
            self.tok2vec = locate_layer(nlp, settings)[2]
        except NoTok2Vec:
            self.nlp = nlp = build_nlp(settings.config)
        width = None if self.tok2vec is None else self.tok2vec.maybe_get_dim("nO")
        self.blas_threads = self.rank_threads if (width or 0) >= _MIN_THREADED_WIDTH else 1
        self.components = components = Components(nlp, settings)
        kinds = list(components.known_kinds(components.learners).values())
        stored = runtime.comm.run_on_main(lambda: label_digests(previous.identity) if previous.identity else None)
        self.labels = labels = load_labels(settings, nlp, kinds, stored, emit)
        if unusable := [name for name in components.frozen if name not in components.sourced]:
            emit(RunWarning(f"nlp.disabled names {', '.join(unusable)}, which will be left untrained."))
        self.original = Original(nlp, components, settings)
        self.original.complete_entities(labels, emit)
        # The components that the labels have annotations for.
        self.labelled = [name for name in components.learners if labels.annotates(components.kinds[name])]
        if labels.train and not has_text:
            emit(Notice("There is no raw text, so the run trains on the labels alone. Add some with --paths.raw_text"))

        self.teacher: Teacher | None = None
        if name := settings.run.teacher.model:
            emit(Notice(f"Loading the teacher, {name}"))
        if name and is_trained_pipeline(name):
            self.teacher = PipelineTeacher(name)
        else:
            self.roles = assign_roles(components, self.labelled, has_raw_text=has_text, emit=emit)
            self.teacher = self._open_encoder(name) if name else None
        if self.teacher:
            resources.callback(self.teacher.close)

        self.corpus: Corpus | None = None
        if has_text:
            self.corpus = read_raw_text(settings, nlp, runtime, cache, previous.corpora, machine_threads)
        if isinstance(self.teacher, PipelineTeacher) and self.corpus:
            self._match(self.teacher, self.corpus)
        if self.teacher and (untaught := [name for name in self.labelled if name not in self.teacher.kinds]):
            emit(RunWarning(f"The teacher can't teach {', '.join(untaught)}, which will learn from your labels alone."))
        corpora = corpus_identities(self.corpus, {}) if self.corpus else {}
        self.identity = run_identity(settings, nlp, components, labels, corpora, self.teacher)

    def _open_encoder(self, name: str) -> EncoderTeacher:
        kinds = self.components.known_kinds(self.labelled)
        if not kinds:
            raise ConfigError(
                f"The teacher {name} is no installed spaCy pipeline, so it has to be fine-tuned, "
                "and there are no labels for a component that it can teach.\nGive some with --paths.train."
            )
        # A classifier's categories are known once it is initialised.
        nlp = build_student(self.settings, self.roles.on_labels_alone(kinds), self.labels.train, self.nlp.vocab).nlp
        kinds = {each: kind.narrowed_to(nlp.get_pipe(each)) for each, kind in kinds.items()}
        return EncoderTeacher(self.settings.run.teacher, kinds, self.labels, nlp, self.runtime, self.rank_threads)

    def _match(self, teacher: PipelineTeacher, corpus: Corpus) -> None:
        components = self.components
        emit = self.runtime.emit
        spans = next(chunks(annotation_order(corpus, {})))
        count = 1 + int(np.searchsorted(np.cumsum([len(span) for span in spans]), _PROBE_WORDS))
        probe = [corpus.lexicon.doc(*read_spans([span])) for span in spans[:count]]
        teacher.match(components.known_kinds(components.learners), self.labels, probe, emit)
        if not teacher.kinds:
            raise ConfigError(
                f"The teacher can teach none of the components ({', '.join(components.learners)}).\n"
                "Choose one that makes the annotations that your pipeline is to learn."
            )
        self.roles = assign_roles(components, {*self.labelled, *teacher.kinds}, has_raw_text=True, emit=emit)


def _check_settings(settings: Settings, *, has_text: bool) -> None:
    for name in ("valid", "test"):
        if getattr(settings.run, name):
            raise ConfigError(f"run.{name} is for pretraining alone. A pipeline run is scored on --paths.dev.")
    if settings.run.teacher.model and not has_text:
        raise ConfigError("A teacher needs raw text to annotate. Name yours with --paths.raw_text FILE.")
