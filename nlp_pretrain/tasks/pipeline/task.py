"""The task that trains a pipeline's components, on labels and on annotated text."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
from spacy.training import Example
from thinc.api import Config
from thinc.types import Floats1d

from ...annotation.store import AnnotatedCorpus
from ...checkpoint.results import TaskSummary
from ...checkpoint.start import StartPoint
from ...config import memory
from ...config.handoff import training_config
from ...data.sampler import Partition, StepBatches
from ...distributed.consistency import warn_of_other_engines
from ...errors import ConfigError, InputError
from ...events import TrainingStarted
from ...jit.thread_pool import ThreadPool
from ...objectives import Objective
from ...optim.base import FlatOptimizer, GradNorm, PendingGradNorm
from ...optim.build import build_optimizer
from ...optim.registered import create_adamw
from ...optim.schedules import Scheduler, create_warmup_decay
from ...scoring.thresholds import best_threshold
from ...training.task import DataSizes, Split, Task
from ...utils.files import digest
from ...utils.stats import LossStats
from ..corpora import corpus_summary
from . import scoring
from .inputs import Inputs
from .student import Student
from .training.anchor import Anchor
from .training.backward import Backward
from .training.sampler import ExampleBatch, ExampleSampler

# Validation and saving take at most about a tenth of the time, however few the labels are.
_MIN_VALID_INTERVAL = 20_000
# By the engine: an interval's words for each word of validation, whose scorers are spaCy's.
_VALID_INTERVAL_FACTORS = {"generic": 3, "fused": 100}
# Roughly, that of the difference between two checkpoints' scores on one text.
_SCORE_DEVIATION = 0.25


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    learn_rate: float
    dropout: float

    @classmethod
    def choose(cls, inputs: Inputs, student: Student, *, has_annotations: bool) -> "Hyperparameters":
        """Trained weights take a low rate. Dropout helps where the same texts are seen many times."""
        given = inputs.settings.run.student
        learn_rate, dropout = (0.005, 0.0) if has_annotations else (0.003, 0.2)
        if student.roles.has_trained_start:
            learn_rate = 0.0005
        elif has_annotations and inputs.teacher:
            dropout = 0.1
        return cls(
            learn_rate=given.learn_rate or learn_rate, dropout=dropout if given.dropout is None else given.dropout
        )


class PipelineTask(Task[ExampleBatch]):
    """The validation loss is 1 less the weighted score, and the validation accuracy is that score."""

    test_digest = None
    has_steady_loss = False
    # Adds the results of the whole run to a summary. The exporter knows them.
    add_results: Callable[[TaskSummary], None] | None = None
    # Collective: what follows the training, given the words that it has had.
    last_stage: Callable[[int], None] | None = None
    # From `setup` on.
    optimizer: FlatOptimizer

    def __init__(
        self,
        inputs: Inputs,
        student: Student,
        annotated: AnnotatedCorpus | None = None,
        objective: Objective | None = None,
    ) -> None:
        """`objective` is that of the student's cloze head, if it has one."""
        settings, runtime, labels = inputs.settings, inputs.runtime, inputs.labels
        self.student = student
        self.identity = inputs.identity
        self.scorer = scoring.open_scorer(student.nlp, labels.train, labels.valid)
        self._settings = settings
        self._labels = labels
        self._runtime = runtime
        self._comm = comm = runtime.comm
        self._cache = inputs.cache
        self._inference = inputs.inference
        # By the digest of the weights, and then by the example.
        self._predictions: dict[str, dict[Example, Example]] = {}
        self._pool = inputs.pool
        self._blas_threads = inputs.blas_threads
        if student.parameters.shims and comm.world_size > 1:
            raise ConfigError("This pipeline has torch layers, whose gradients workers can't share. Use one worker.")
        chosen = Hyperparameters.choose(inputs, student, has_annotations=bool(annotated))
        self._thinc_optimizer = create_adamw(create_warmup_decay(chosen.learn_rate), beta2=0.98, use_averages=False)
        self.scheduler = Scheduler(self._thinc_optimizer)
        self._anchor = Anchor(student, settings.run.student.decay_to_start)

        kinds = [kind for kind in student.roles.kinds.values() if kind]
        self._sampler = ExampleSampler(labels, annotated, kinds, settings)
        if not student.parameters.device:
            models = [student.pipeline.tok2vec]
            memory.check_batch(models, self._sampler.batch_words, "run.student.batch_words", is_fused=True)
        self._backward = Backward(
            student, labels, annotated, self._sampler, settings, runtime, dropout=chosen.dropout, objective=objective
        )
        self.held_out_annotations = (
            [scoring.hardened(text.example(annotated.corpus), kinds) for text in annotated.held_out]
            if annotated
            else []
        )
        self._held_out_probabilities = [text.cats for text in annotated.held_out] if annotated else []
        # A few held-out labels would choose by chance, so agreement with the annotations counts as well.
        self.valid = labels.valid + ([] if labels.valid_source == "dev" else self.held_out_annotations)
        is_noisy = self.valid and labels.valid_source != "dev"
        self.best_tolerance = _SCORE_DEVIATION / math.sqrt(len(self.valid)) if is_noisy else 0.0
        valid_words = sum(map(len, self.valid))
        self.sizes = DataSizes(
            epoch=self._sampler.epoch_words,
            step=self._sampler.batch_words * settings.run.accumulate * comm.world_size,
            valid=valid_words,
            test=0,
            min_valid_interval=max(_MIN_VALID_INTERVAL, _VALID_INTERVAL_FACTORS[self._backward.engine] * valid_words),
        )

    def setup(self, start: StartPoint) -> None:
        parameters = self.student.parameters
        if start.weights is not None:
            self.student.load_tok2vec(start.weights, start.source)
        self._backward.setup(self._pool, self._cache)
        warn_of_other_engines(self._comm, self._backward.engine, self._runtime.emit)
        # On a GPU, our Adam needs the device that only the fused engine opens.
        lacks_device = self._runtime.gpu_id >= 0 and not parameters.device
        self.optimizer = self._build_optimizer("generic" if lacks_device else self._settings.run.engine)
        # The replicas stay equal only if every rank rounds its updates alike.
        if len(set(self._comm.all_gather_object(type(self.optimizer)))) > 1:
            self.optimizer = self._build_optimizer("generic")
        if start.state_dict is not None:
            if not self.student.fits(start.state_dict):
                raise InputError(
                    f"The components in {start.source} have other labels than this run's annotations give.\n"
                    "Start afresh with --overwrite, or use another folder."
                )
            self.optimizer.load_state_dict(start.state_dict, with_optimizer=start.with_optimizer)
        self.scheduler.step(start.metadata.progress.step)
        self._comm.broadcast(cast(Floats1d, parameters.values))
        parameters.update_host_layers()

    def train_steps(self, epoch: int, first_batch: int) -> Iterator[StepBatches[ExampleBatch]]:
        comm = self._comm
        return self._sampler.steps(epoch, first_batch, Partition(comm.rank, comm.world_size, comm.heartbeat))

    def eval_batches(self, split: Split) -> Iterator[ExampleBatch]:
        """One batch, on rank 0, since an F-score is no sum over batches."""
        if split == "valid" and self.valid and self._comm.is_main:
            yield ExampleBatch([], [], self.sizes.valid, 0)

    def forward_backward(self, step: StepBatches[ExampleBatch]) -> LossStats:
        """As in spaCy, the gradient is of the summed losses. The loss is reported for each word."""
        parameters = self.student.parameters
        own_loss = sum(map(self._backward, step.own_batches))
        loss, *reached = self._comm.all_reduce_scalars([own_loss, *parameters.reached.tolist()])
        parameters.reached[:] = np.array(reached) > 0
        self._comm.all_reduce(cast(Floats1d, parameters.gradients))
        return LossStats(loss, step.words)

    def optimizer_step(self) -> GradNorm | PendingGradNorm:
        self._anchor.pull(self._thinc_optimizer.learn_rate)
        return self.optimizer.step()

    def evaluate(self, batches: Iterator[ExampleBatch]) -> LossStats:
        if examples := self.valid if list(batches) else []:
            self.tune_thresholds()
        estimate = self.scorer.score(self.predict(examples))
        if not estimate.metrics:
            return LossStats()
        overall = estimate.weighted(self.scorer.weights(estimate))
        return LossStats(loss=1 - overall, tokens=1, correct=overall, guesses=1)

    def tune_thresholds(self) -> None:
        """For the present weights, on the labels that the run chooses by and on the held-out annotations."""
        for pipe in self.student.tunable.values():
            docs = [example.predicted for example in self.predict([*self._labels.valid, *self.held_out_annotations])]
            truths = [*(example.reference.cats for example in self._labels.valid), *self._held_out_probabilities]
            scores, targets = (
                [[cats.get(name, np.nan) for name in pipe.labels] for cats in each]
                for each in ([doc.cats for doc in docs], truths)
            )
            pipe.cfg["threshold"] = best_threshold(np.array(scores), np.array(targets))[0] if docs else 0.5
            self.scorer = self.scorer.with_thresholds_of(self.student.nlp)

    def predict(self, examples: Sequence[Example]) -> list[Example]:
        """They are kept until the weights change, since a new best state is scored again for its export."""
        key = digest(*(each.tobytes() for name, each in self.student.values().items() if "thresholds/" not in name))
        known = self._predictions = {key: self._predictions.get(key, {})}
        new = [example for example in examples if example not in known[key]]
        annotate = scoring.annotate_with(self.student.nlp, self._inference)
        known[key].update(zip(new, scoring.predict(annotate, new, self._comm.heartbeat), strict=True))
        self.student.check_layers()
        return [known[key][example] for example in examples]

    def fixed_batch_loss(self) -> LossStats:
        with self.student.parameters.discarding_gradients():
            loss = self._backward(self._sampler.first)
        self.optimizer.zero_grad()
        return LossStats(loss, self._sampler.first.words)

    def has_finite_weights(self) -> bool:
        return self.student.parameters.are_finite()

    def finish(self, words: int) -> bool:
        if self.last_stage:
            self.last_stage(words)
        return bool(self.last_stage)

    def export(self) -> bytes:
        return self.student.weights_file()

    def training_config(self, weights: Path) -> Config:
        return training_config(self._settings, self.student.pipeline, weights)

    def start_event(self) -> TrainingStarted:
        return TrainingStarted(
            engine=self._backward.engine,
            precision=self._backward.precision,
            fallback_reason=self._backward.fallback_reason,
            gpu_id=self._runtime.gpu_id,
            threads=self._threads,
            workers=self._comm.world_size,
            layers=self.student.parameters.layer_sizes(),
            train_words=self.sizes.epoch,
            valid_words=self.sizes.valid,
        )

    def summary(self, best_loss: float | None) -> TaskSummary:
        summary: TaskSummary = {
            "engine": self._backward.engine,
            "precision": self._backward.precision,
            "threads": self._threads,
            "workers": self._comm.world_size,
            "corpus": corpus_summary([], self.sizes.valid),
        }
        if self.add_results and self._comm.is_main:
            self.add_results(summary)
        return summary

    @property
    def _threads(self) -> int:
        return self._pool.size if self._backward.engine == "fused" else self._blas_threads

    def _build_optimizer(self, engine: str) -> FlatOptimizer:
        # Between the generic engine's steps, the pool's threads would spin against those of BLAS.
        pool = self._pool if self._backward.engine == "fused" else ThreadPool(1)
        max_norm = self._settings.run.clip_global_norm
        parameters = self.student.parameters
        return build_optimizer(
            self._thinc_optimizer, parameters, pool, max_norm, engine=engine, emit=self._runtime.emit
        )
