"""The task that trains a tok2vec layer, under the head of a pretraining objective."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import cast

import numpy as np
from thinc.api import Config
from thinc.types import Floats1d
from threadpoolctl import threadpool_limits

from ...checkpoint.manager import PreviousRun
from ...checkpoint.results import TaskSummary
from ...checkpoint.start import StartPoint
from ...config import memory
from ...config.functions import resolve
from ...config.handoff import training_config, with_listeners_kept
from ...config.load import Settings
from ...config.pipeline import build_pipeline
from ...config.tree import lookup
from ...data.batch import Batch
from ...data.cache import Cache
from ...data.sampler import StepBatches
from ...data.statistics import Statistics, describe
from ...distributed.consistency import warn_of_other_engines
from ...engines.base import Engine
from ...engines.build import build_engine, check_engine
from ...engines.device import use_device
from ...errors import ConfigError
from ...events import RunWarning, TrainingStarted
from ...jit.thread_pool import ThreadPool
from ...optim.base import FlatOptimizer
from ...optim.build import build_optimizer, resolve_optimizer
from ...optim.schedules import Scheduler
from ...training.task import Runtime
from ...utils.processes import available_cpus
from ...utils.stats import LossStats
from ..raw_text_task import RawTextTask
from .model import build_model
from .stages import DataStages
from .weights import load_weights

# Each step evicts the sampler's code from the processor's caches, so batches cost less when drawn several at a time.
_PREFETCHED_BATCHES = 8


@contextmanager
def open_task(
    settings: Settings, runtime: Runtime, previous: PreviousRun | None, tokenized: Mapping[str, Path] | None = None
) -> Iterator["Tok2VecTask"]:
    """Collective: the task, on its device and with its data prepared. With no `previous`, no teacher is run.

    `tokenized` has the corpora's folders in the cache, if an earlier stage has read them.
    """
    machine_threads = settings.run.threads or available_cpus()
    with (
        use_device(runtime.gpu_id, lookup(settings.config, "training.gpu_allocator")),
        threadpool_limits(1),
        closing(ThreadPool(max(1, machine_threads // runtime.comm.local_world_size))) as pool,
        closing(Cache(settings.run.cache_dir, runtime.emit)) as cache,
        ExitStack() as resources,
    ):
        yield Tok2VecTask(
            settings,
            runtime,
            previous,
            tokenized,
            pool=pool,
            cache=cache,
            resources=resources,
            machine_threads=machine_threads,
        )


def prepare(settings: Settings, runtime: Runtime, n_samples: int) -> Statistics:
    """Fill the cache with the tokens and the engine's tables, and describe the corpus."""
    with open_task(settings, runtime, None) as task:
        task.build_engine()
        return describe(task.data.corpus, task.sampler, n_samples)


class Tok2VecTask(RawTextTask):
    # From `setup` on.
    engine: Engine
    optimizer: FlatOptimizer

    def __init__(
        self,
        settings: Settings,
        runtime: Runtime,
        previous: PreviousRun | None,
        tokenized: Mapping[str, Path] | None,
        *,
        pool: ThreadPool,
        cache: Cache,
        resources: ExitStack,
        machine_threads: int,
    ) -> None:
        comm = runtime.comm
        self._pool = pool
        self._resources = resources

        # All that the config can get wrong is refused before the corpus is read.
        pipeline = build_pipeline(settings)
        # A pipeline run goes on to train the components.
        checked = pipeline if settings.run.task == "pipeline" else with_listeners_kept(settings, pipeline, runtime.emit)
        if checked.unused_warning:
            runtime.emit(RunWarning(checked.unused_warning))
        self.model = build_model(settings, pipeline, resolve(settings.objective, "pretraining.objective"))
        check_engine(self.model.network, settings)
        if self.model.parameters.shims and comm.world_size > 1:
            raise ConfigError(
                "This model keeps parameters in a shim, as torch layers do, and workers can't share their gradients.\n"
                "Train it with one worker."
            )
        self._thinc_optimizer = resolve_optimizer(settings.optimizer)
        self.scheduler = Scheduler(self._thinc_optimizer)

        stages = DataStages(self.model, settings, runtime, cache, machine_threads, tokenized)
        self._prepared = stages.tokenize_only() if previous is None else stages.run(previous)
        self.data = self._prepared.data
        self.identity = self._prepared.identity
        super().__init__(self.data.corpus, settings, runtime)
        memory.check_step(min(self.sizes.step, self.sizes.epoch) // comm.world_size, settings)

    def setup(self, start: StartPoint) -> None:
        parameters = self.model.parameters
        # A weights file also sets attributes of the layers, such as the hash seeds, so it comes before the engine.
        if start.weights is not None:
            load_weights(self.model.pipeline, start.weights, start.source)
            parameters.copy_from_layers()
        self.engine = self.build_engine()
        warn_of_other_engines(self._comm, self.engine.name, self._runtime.emit)
        is_fused = self.engine.fallback_reason is None
        self.optimizer = self._build_optimizer(self._settings.run.engine if is_fused else "generic")
        # The replicas stay equal only if every rank rounds its updates alike.
        if len(set(self._comm.all_gather_object(type(self.optimizer)))) > 1:
            self.optimizer = self._build_optimizer("generic")
        if start.state_dict is not None:
            self.optimizer.load_state_dict(start.state_dict, with_optimizer=start.with_optimizer)
        self.scheduler.step(start.metadata.progress.step)
        # A user's own layer may not be initialised alike on every rank.
        self._comm.broadcast(cast(Floats1d, parameters.values))
        # The generic engine's only threads are those of BLAS. This also limits libraries that were loaded meanwhile.
        self._resources.enter_context(threadpool_limits(1 if is_fused else self._pool.size))

    def build_engine(self) -> Engine:
        return build_engine(
            self.model.network,
            self.model.targets(self.data),
            self.data,
            self._settings,
            pool=self._pool,
            probe=self.sampler.first,
            emit=self._runtime.emit,
        )

    def _build_optimizer(self, engine: str) -> FlatOptimizer:
        return build_optimizer(
            self._thinc_optimizer,
            self.model.parameters,
            self._pool,
            self._settings.run.clip_global_norm,
            engine=engine,
            emit=self._runtime.emit,
        )

    def train_steps(self, epoch: int, first_batch: int) -> Iterator[StepBatches[Batch]]:
        steps = super().train_steps(epoch, first_batch)
        # A GPU reads and masks the tokens itself. A user's batcher seeds the global generators, so it can't run ahead.
        if self._runtime.gpu_id >= 0 or self.sampler.is_stateful:
            return steps
        return self._pool.prefetch(
            map(_with_tokens, steps), max(1, _PREFETCHED_BATCHES // self._settings.run.accumulate)
        )

    def forward_backward(self, step: StepBatches[Batch]) -> LossStats:
        """The mean is over scored tokens. Until the ranks have summed their counts, each divides by its own."""
        parameters = self.model.parameters
        own_tokens = sum(map(self.engine.count, step.own_batches))
        own = LossStats()
        for batch in step.own_batches if own_tokens else []:
            own += self.engine.train(batch, 1 / own_tokens)
            self._comm.heartbeat()
        # The optimizer skips a tensor only if no rank's gradient has reached it.
        loss, tokens, *reached = self._comm.all_reduce_scalars([own.loss, own.tokens, *parameters.reached.tolist()])
        parameters.reached[:] = np.array(reached) > 0
        if tokens not in (0, own_tokens):
            parameters.gradients *= own_tokens / tokens
        self._comm.all_reduce(cast(Floats1d, parameters.gradients))
        return LossStats(loss, int(tokens))

    def evaluate(self, batches: Iterator[Batch]) -> LossStats:
        with self.optimizer.averaged():
            return sum(map(self.engine.evaluate, batches), LossStats())

    def fixed_batch_loss(self) -> LossStats:
        return self.engine.evaluate(self.sampler.first)

    def has_finite_weights(self) -> bool:
        return self.model.parameters.are_finite()

    def export(self) -> bytes:
        with self.optimizer.averaged():
            return self.model.pipeline.saved.to_bytes()

    def training_config(self, weights: Path) -> Config:
        return training_config(self._settings, self.model.pipeline, weights)

    def start_event(self) -> TrainingStarted:
        return TrainingStarted(
            engine=self.engine.name,
            precision=self.engine.precision,
            fallback_reason=self.engine.fallback_reason,
            gpu_id=self._runtime.gpu_id,
            threads=self._pool.size,
            workers=self._comm.world_size,
            layers=self.model.parameters.layer_sizes(),
            train_words=self.sizes.epoch,
            valid_words=self.sizes.valid,
        )

    def summary(self, best_loss: float | None) -> TaskSummary:
        return {
            "engine": self.engine.name,
            "precision": self.engine.precision,
            "threads": self._pool.size,
            "workers": self._comm.world_size,
            "corpus": self._with_discarded(self._prepared.summary(self.sizes.valid)),
        }


def _with_tokens(step: StepBatches[Batch]) -> StepBatches[Batch]:
    """Read and mask the batches' tokens now."""
    for batch in step.own_batches:
        _ = batch.inputs
    return step
