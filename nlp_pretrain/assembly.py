"""Building the parts of a run from its config, and wiring them together."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from .config.functions import resolve
from .config.handoff import training_config
from .config.load import Settings
from .config.pipeline import build_pipeline
from .config.tree import lookup
from .data.cache import Cache
from .data.order import Batches
from .data.statistics import Statistics, describe
from .engines.build import Learner, build_engine, build_learner, check_engine
from .engines.device import use_device
from .errors import ConfigError, PretrainError
from .jit.team import Team
from .notices import Caution, Emit, ignore
from .objectives import Material
from .reporting.hub import Reporters
from .supply import Supplier, Supply
from .threads import available_cpus
from .training.agreement import check_identity, check_settings, compare_engines
from .training.budget import Budget, build_budget
from .training.checkpoints import Checkpoints
from .training.crew import Crew
from .training.events import Finished, Started
from .training.finish import finish, settle_if_finished
from .training.folder import BEST, CONFIG, TRAIN_CONFIG, RunFolder
from .training.identity import Identity
from .training.job import Job
from .training.loop import Loop
from .training.optimizers import Updater, build_updater
from .training.recorder import Recorder
from .training.resume import choose_start
from .training.retention import report_disk_use
from .training.spikes import SpikeGuard
from .training.start import Start
from .training.stepper import Stepper
from .training.summary import run_facts


@dataclass(frozen=True)
class _Parts:
    """What a run is made of, wherever it starts from."""

    job: Job
    settings: Settings
    crew: Crew
    team: Team
    learner: Learner
    updater: Updater
    material: Material
    batches: Batches
    identity: Identity
    emit: Emit

    def budget(self) -> Budget:
        batches, schedules = self.batches, list(self.updater.run_schedules.values())
        # The first worker scores the test corpus alone, so each word takes as long as a word of each worker's.
        words = batches.train_words, batches.valid_words, batches.test_words * self.crew.size
        return build_budget(self.settings, schedules, *words)


def lead(job: Job, settings: Settings, crew: Crew, reporters: Reporters) -> dict[str, Any]:
    """A run as its first worker, or its only one, makes it. The folder is this worker's."""
    reporters.configure(settings.run)
    emit, folder, origin = reporters.emit, RunFolder(job.output_dir), job.origin(settings, reporters.emit)
    folder.check_usable()
    with ExitStack() as stack:
        parts = stack.enter_context(_parts(job, settings, crew, lambda by: by.for_run(crew, folder, origin), emit))
        try:
            budget, pipeline = parts.budget(), parts.learner.pipeline
            if existed := folder.path.exists():
                stack.enter_context(folder.locked())
            start = choose_start(folder, parts.identity, origin, budget, emit)
            configs = {CONFIG: settings.written, TRAIN_CONFIG: training_config(settings, pipeline, folder.path / BEST)}
            checkpoints = Checkpoints(folder, start.record, start.best_weights, configs, job.skip_last, emit)
            recorder = _take_up(parts, budget, start, checkpoints, stack)
            if not existed:
                stack.enter_context(folder.created())
            # Nothing can be refused from here on, so the folder may now be written to.
            if was_finished := settle_if_finished(recorder):
                reporters.leave_folder_alone()
            checkpoints.open(start.weights if start.is_continuation else None)
            # A state takes much memory, and has now been loaded.
            del start
            if not was_finished:
                _announce(parts, recorder)
                Loop(parts.batches, recorder).run()
            summary = finish(recorder, folder, parts.batches, parts.material.corpus.test, is_timed=not was_finished)
            checkpoints.write_summary(summary)
        except PretrainError as error:
            reporters.note_failure(error)
            raise
        emit(Finished(summary, folder.path / TRAIN_CONFIG, was_finished))
    return crew.gather(summary)[0]


def follow(job: Job, settings: Settings, crew: Crew) -> dict[str, Any]:
    """A run as every other worker makes it, with no sight of the folder."""
    with ExitStack() as stack:
        parts = stack.enter_context(_parts(job, settings, crew, lambda by: by.after_first(crew), ignore))
        recorder = _take_up(parts, parts.budget(), None, None, stack)
        if not settle_if_finished(recorder):
            Loop(parts.batches, recorder).run()
    return crew.gather(dict[str, Any]())[0]


def prepare_job(job: Job, n_samples: int, observer: Emit) -> tuple[Statistics, Settings]:
    """Fill the cache with all that a run would need but a teacher's targets, and describe the corpus."""
    settings = job.load()
    emit = Reporters(observer, job.output_dir, job.code_paths).emit
    # There is no run yet whose budget the reading could eat.
    with _parts(job, settings.with_run(max_minutes=None), Crew(), Supplier.texts_only, emit) as parts:
        build_engine(parts.learner, settings, parts.material, parts.team, parts.batches.first, emit)
        return describe(parts.material.corpus, parts.batches, n_samples), settings


@contextmanager
def _parts(
    job: Job, settings: Settings, crew: Crew, get_supply: Callable[[Supplier], Supply], emit: Emit
) -> Iterator[_Parts]:
    check_settings(crew, settings)
    threads = settings.run.threads or available_cpus()
    with (
        use_device(job.gpu_id, lookup(settings.config, "training.gpu_allocator")),
        threadpool_limits(1),
        closing(Team(max(1, threads // crew.local_size))) as team,
        closing(Cache(settings.run.cache_dir, emit)) as cache,
    ):
        learner = _learner(settings, crew, emit)
        optimizer = resolve(settings.optimizer, "pretraining.optimizer")
        updater = build_updater(optimizer, learner.parameters, team, settings.run.clip_global_norm)
        supply = get_supply(Supplier(job, settings, learner, cache, threads, emit))
        check_identity(crew, supply.identity)
        batches = Batches(supply.material.corpus, settings)
        yield _Parts(job, settings, crew, team, learner, updater, supply.material, batches, supply.identity, emit)


def _learner(settings: Settings, crew: Crew, emit: Emit) -> Learner:
    pipeline = build_pipeline(settings)
    if pipeline.why_unused:
        emit(Caution(pipeline.why_unused))
    learner = build_learner(settings, pipeline, resolve(settings.objective, "pretraining.objective"))
    check_engine(learner, settings)
    if learner.parameters.shims and crew.size > 1:
        raise ConfigError(
            "This model keeps parameters in a shim, as torch layers do, and workers can't share their gradients.\n"
            "Train it with one worker."
        )
    return learner


def _take_up(
    parts: _Parts, budget: Budget, start: Start | None, checkpoints: Checkpoints | None, stack: ExitStack
) -> Recorder:
    """Load the first worker's starting point."""
    settings, crew, learner, batches, emit = parts.settings, parts.crew, parts.learner, parts.batches, parts.emit
    start = crew.from_first(start)
    start.load(learner.pipeline, parts.updater)
    crew.level(learner.parameters)
    engine = build_engine(learner, settings, parts.material, parts.team, batches.first, emit)
    compare_engines(crew, engine, emit)
    record, progress = start.record, start.record.progress
    guard = SpikeGuard(settings.run, progress, parts.updater, start.snapshot, emit)
    stepper = Stepper(engine, parts.updater, guard, progress, batches.first, crew, emit)
    facts = run_facts(engine, parts.team.size, crew.size, parts.material.corpus, batches)
    # The fused engine gives each thread a shard. The generic one has only BLAS's threads.
    stack.enter_context(threadpool_limits(parts.team.size if engine.why_not_fused else 1))
    crew.meet()
    progress.prepare_seconds += crew.from_first(time.perf_counter() - parts.job.began)
    return Recorder(record, stepper, learner.pipeline.saved, checkpoints, budget, settings, facts, crew, emit)


def _announce(parts: _Parts, recorder: Recorder) -> None:
    job, settings, batches, store = parts.job, parts.settings, parts.batches, parts.learner.parameters
    weights_bytes = len(parts.learner.pipeline.saved.to_bytes())
    # Four bytes each for the values, two moments and the averages; and all again in the snapshot.
    state_bytes = weights_bytes + 16 * store.size * (2 if settings.run.spike_factor else 1)
    sizes = len(batches.first) * settings.run.accumulate * parts.crew.size, weights_bytes, state_bytes
    report_disk_use(job.output_dir, settings, recorder.budget, recorder.record.progress, sizes, parts.emit)
    engine, words = recorder.stepper.engine, (batches.train_words, batches.valid_words)
    what, where = (engine.name, engine.precision, engine.why_not_fused), (job.gpu_id, parts.team.size, parts.crew.size)
    parts.emit(Started(*what, *where, store.layer_sizes(), *words))
