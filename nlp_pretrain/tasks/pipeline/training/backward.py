"""A batch's gradients: from the fused engine for the components that it can train, and from spaCy for the rest."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from thinc.api import fix_random_seed

from ....annotation.store import AnnotatedCorpus
from ....config.load import Settings
from ....data.batch import mask_batch
from ....data.cache import Cache
from ....data.corpus import Corpus, Span
from ....data.vectors import WordVectors
from ....engines.base import warn_of_fallback
from ....engines.generic import GenericEngine, collect_gradients
from ....engines.network import Network
from ....engines.pipeline import CLOZE_HEAD, EncoderStates, FusedPlan, PipelineEngine
from ....errors import ConfigError, PretrainError, brief
from ....events import RunWarning
from ....inference.annotator import bounded_vocab
from ....jit.thread_pool import ThreadPool
from ....objectives import Objective, TrainingData
from ....training.task import Runtime
from ..labels import Labels
from ..student import Student
from .fused import FusedTexts, plan_components, refusal
from .sampler import ExampleBatch, ExampleSampler
from .update import SharedStates, Updater

# spaCy raises this where its loss is NaN.
_NAN_LOSS_CODE = "[E910]"


class Backward:
    def __init__(
        self,
        student: Student,
        labels: Labels,
        annotated: AnnotatedCorpus | None,
        sampler: ExampleSampler,
        settings: Settings,
        runtime: Runtime,
        *,
        dropout: float,
        objective: Objective | None,
    ) -> None:
        """`objective` is that of the student's cloze head, if it has one."""
        self._student = student
        self._labels = labels
        self._annotated = annotated
        self._sampler = sampler
        self._settings = settings
        self._runtime = runtime
        self._dropout = dropout
        self._objective = objective if annotated and student.cloze_head else None
        self._refusal = refusal(student.roles.components, labels, settings)
        self._plan = FusedPlan() if self._refusal else plan_components(student, labels)
        self._fused: tuple[PipelineEngine, FusedTexts] | None = None
        if settings.run.engine == "fused" and self.fallback_reason:
            raise ConfigError(
                f'run.engine = "fused" can\'t train this pipeline: {self.fallback_reason}.\nUse "auto" or "generic".'
            )

    @property
    def engine(self) -> str:
        return "fused" if self._plan.models else "generic"

    @property
    def precision(self) -> str:
        return self._fused[0].precision if self._fused else "fp32"

    @property
    def fallback_reason(self) -> str | None:
        """What trains through spaCy, and why. None if nothing does."""
        reasons = (f"{name} trains through spaCy, since {reason}" for name, reason in self._plan.reasons.items())
        return self._refusal or "; ".join(reasons) or None

    def setup(self, pool: ThreadPool, cache: Cache) -> None:
        """Once the weights are loaded, since the layers' hash seeds come with them."""
        run = self._settings.run
        student = self._student
        if self._plan.models:
            self._start_fused(pool, cache)
        if not self._fused and run.precision not in ("auto", "fp32"):
            self._runtime.emit(
                RunWarning(f'run.precision = "{run.precision}" has no effect on components that train through spaCy.')
            )
        self._updater = Updater(
            student, dropout=self._dropout, mask_rate=run.student.mask_rate, skipped=self._plan.components
        )
        self._uses_spacy = any(name not in self._plan.components for name in student.roles.kinds)
        self._cloze = None
        if self._objective and student.cloze_head and self._annotated and not self._plan.has_cloze:
            corpus = self._annotated.corpus
            heads = {CLOZE_HEAD: student.cloze_head}
            network = Network(encoder=student.pipeline.tok2vec, heads=heads, parameters=student.parameters)
            self._cloze = GenericEngine(network, {CLOZE_HEAD: self._objective.targets(_data(corpus))}, corpus.lexicon)

    def __call__(self, batch: ExampleBatch) -> float:
        """Add the batch's gradients to the store, and return its loss."""
        if self._uses_spacy or self._cloze or self._plan.has_classifier:
            # Thinc's dropout and the augmenters draw from the global generators.
            fix_random_seed(batch.seed)
        random = np.random.default_rng(batch.seed)
        loss = self._run_fused(batch, random) if self._fused else self._run_spacy(batch, random, {})
        if self._cloze and self._annotated and batch.annotated:
            corpus = self._annotated.corpus
            texts = self._sampler.annotated_texts(batch)
            spans = [Span(corpus.train[text.part], text.start, text.stop) for text in texts]
            run = self._settings.run
            weight = run.student.cloze_weight
            loss += weight * self._cloze.run(mask_batch(corpus, spans, run.mask_rate, random), weight).loss
        collect_gradients(self._student.parameters)
        self._runtime.comm.heartbeat()
        return loss

    def _start_fused(self, pool: ThreadPool, cache: Cache) -> None:
        run = self._settings.run
        parameters = self._student.parameters
        is_on_gpu = self._runtime.gpu_id >= 0
        if run.precision == "fp16" and not is_on_gpu:
            raise ConfigError('run.precision = "fp16" is for GPUs. Use "auto", or give --gpu-id.')
        texts = FusedTexts(self._student, self._labels, self._annotated, self._settings, cache)
        data = _data(texts.corpus)
        objective = self._objective if self._plan.has_cloze else None
        cloze = (objective.targets(data), run.student.cloze_weight) if objective else None
        try:
            # This imports Numba, which may fail too.
            from ....jit.compiling import announce_compilation

            with announce_compilation(self._runtime.emit):
                engine = PipelineEngine(
                    self._plan, parameters, data, cloze=cloze, dropout=self._dropout, pool=pool, precision=run.precision
                )
                texts.encode(engine, self._runtime)
                engine.start(texts.probe(self._sampler.first))
            self._fused = engine, texts
        except PretrainError:
            raise
        # The errors of Numba, LLVM and CuPy have no common base.
        except Exception as error:
            problem = f"The fused engine can't be used on this {'GPU' if is_on_gpu else 'CPU'}: {brief(error)}."
            is_required = run.engine == "fused"
            warn_of_fallback(problem, replacement="spaCy's update", is_required=is_required, emit=self._runtime.emit)
            self._plan = FusedPlan()
            self._refusal = "the fused one failed its check"

    def _run_fused(self, batch: ExampleBatch, random: np.random.Generator) -> float:
        assert self._fused
        engine, texts = self._fused
        # Even with a cloze loss: at pretraining's rate, the components would learn to distrust the words.
        columns = texts.batch(batch, mask_rate=self._settings.run.student.mask_rate, is_cloze=self._plan.has_cloze)
        if columns is None:
            return 0.0

        def run_spacy(encoded: EncoderStates) -> float:
            rows = [slice(*bounds) for bounds in pairwise([0, *np.cumsum(columns.lengths).tolist()])]
            shared = {
                name: SharedStates([states[each] for each in rows], [d_states[each] for each in rows])
                for name, (states, d_states) in encoded.items()
            }
            return self._run_spacy(batch, random, shared)

        return engine.backward(columns, run_spacy if self._uses_spacy else None)

    def _run_spacy(
        self, batch: ExampleBatch, random: np.random.Generator, encoded: Mapping[str, SharedStates]
    ) -> float:
        nlp = self._student.nlp
        try:
            with bounded_vocab(nlp.vocab):
                labelled, annotated = self._sampler.examples(batch, nlp)
                examples = labelled + annotated
                loss = self._updater.backward(examples, len(labelled), random, encoded) if examples else 0.0
        except (ValueError, KeyError) as error:
            if _NAN_LOSS_CODE not in str(error):
                raise PretrainError(f"spaCy can't train on a batch: {type(error).__name__}: {brief(error)}") from error
            loss = math.nan
        self._student.check_layers()
        return loss


def _data(corpus: Corpus) -> TrainingData:
    return TrainingData(corpus, WordVectors(corpus.lexicon))
