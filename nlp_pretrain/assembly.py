"""Building the parts of a run from its config, and wiring them together."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from threadpoolctl import threadpool_limits

from .config.functions import import_code, resolve
from .config.handoff import training_config
from .config.load import Settings, load_settings
from .config.pipeline import build_pipeline
from .config.tree import lookup
from .data.cache import Cache
from .data.order import Batches
from .data.prepare import prepare_corpus
from .data.statistics import Statistics, describe
from .data.vectors import WordVectors
from .engines.build import Learner, build_engine, build_learner, check_engine
from .engines.device import use_device
from .errors import PretrainError
from .notices import Caution, Emit
from .objectives import Material
from .reporting.hub import Reporters
from .teaching import teachers_turn
from .threads import Team, available_cpus
from .training.budget import build_budget
from .training.checkpoints import Checkpoints
from .training.events import Finished, Started
from .training.finish import finish, settle_if_finished
from .training.folder import BEST, CONFIG, TRAIN_CONFIG, RunFolder
from .training.identity import Identity, identify
from .training.job import Job
from .training.loop import Loop
from .training.optimizers import Updater, build_updater
from .training.recorder import Recorder
from .training.resume import choose_start, corpora_read_before, holds_same_run
from .training.retention import report_disk_use
from .training.spikes import SpikeGuard
from .training.state import Origin
from .training.stepper import Stepper
from .training.summary import run_facts


@dataclass(frozen=True)
class _Parts:
    """What a run is made of, wherever it starts from."""

    settings: Settings
    team: Team
    learner: Learner
    updater: Updater
    material: Material
    batches: Batches
    identity: Identity


def run_job(job: Job, observer: Emit) -> dict[str, Any]:
    reporters = Reporters(observer, job.output_dir, job.code_paths)
    settings = _load(job)
    reporters.configure(settings.run)
    emit, folder, origin = reporters.emit, RunFolder(job.output_dir), job.origin(settings, reporters.emit)
    folder.check_usable()
    with ExitStack() as stack:
        parts = stack.enter_context(_parts(job, settings, (folder, origin), emit))
        try:
            recorder, weights = _take_up(job, parts, folder, origin, stack, emit)
            # Nothing can be refused from here on, so the folder may now be written to.
            if was_finished := settle_if_finished(recorder):
                reporters.leave_folder_alone()
            recorder.checkpoints.open(weights)
            # The fused engine gives each thread a shard. The generic one has only BLAS's threads.
            stack.enter_context(threadpool_limits(parts.team.size if recorder.stepper.engine.why_not_fused else 1))
            if not was_finished:
                _announce(job, parts, recorder)
                Loop(parts.batches, recorder).run()
            summary = finish(recorder, folder, parts.batches, parts.material.corpus.test, is_timed=not was_finished)
        except PretrainError as error:
            reporters.note_failure(error)
            raise
        emit(Finished(summary, folder.path / TRAIN_CONFIG, was_finished))
    return summary


def prepare_job(job: Job, n_samples: int, observer: Emit) -> tuple[Statistics, Settings]:
    """Fill the cache with all that a run would need but a teacher's targets, and describe the corpus."""
    settings = _load(job)
    # There is no run yet whose budget the reading could eat.
    untimed = replace(settings, run=settings.run.model_copy(update={"max_minutes": None}))
    emit = Reporters(observer, job.output_dir, job.code_paths).emit
    with _parts(job, untimed, None, emit) as parts:
        build_engine(parts.learner, settings, parts.material, parts.team, parts.batches.first, emit)
        return describe(parts.material.corpus, parts.batches, n_samples), settings


def _load(job: Job) -> Settings:
    for path in job.code_paths:
        import_code(path)
    return load_settings(job.config, job.overrides)


@contextmanager
def _parts(job: Job, settings: Settings, place: tuple[RunFolder, Origin] | None, emit: Emit) -> Iterator[_Parts]:
    """With no place to run in, there is no call for a teacher's slow work."""
    earlier = corpora_read_before(*place) if place else {}
    with (
        use_device(job.gpu_id, lookup(settings.config, "training.gpu_allocator")),
        threadpool_limits(1),
        closing(Team(settings.run.threads or available_cpus())) as team,
        closing(Cache(settings.run.cache_dir, emit)) as cache,
    ):
        pipeline = build_pipeline(settings)
        if pipeline.why_unused:
            emit(Caution(pipeline.why_unused))
        learner = build_learner(settings, pipeline, resolve(settings.objective, "pretraining.objective"))
        check_engine(learner, settings)
        optimizer = resolve(settings.optimizer, "pretraining.optimizer")
        updater = build_updater(optimizer, learner.parameters, team, settings.run.clip_global_norm)
        with teachers_turn(learner, job.gpu_id, team.size, emit) if place else nullcontext() as turn:
            corpus = prepare_corpus(settings, pipeline.nlp, cache, team.size, earlier, emit, keeps_cuts=bool(turn))
            material, teacher = (
                Material(corpus, WordVectors(corpus.lexicon)),
                turn.encoder.fingerprint if turn else None,
            )
            if turn and place:
                is_same = holds_same_run(place[0], identify(settings, learner, material, teacher), place[1])
                lessons = turn.take(job, settings, corpus, cache, earlier if is_same else {}, emit)
                material = replace(material, lessons=lessons)
        identity = identify(settings, learner, material, teacher)
        yield _Parts(settings, team, learner, updater, material, Batches(corpus, settings), identity)


def _take_up(
    job: Job, parts: _Parts, folder: RunFolder, origin: Origin, stack: ExitStack, emit: Emit
) -> tuple[Recorder, bytes | None]:
    """Lock the folder and load the starting point. Also returns the weights of a save that is continued."""
    settings, learner, corpus, batches = parts.settings, parts.learner, parts.material.corpus, parts.batches
    schedules = list(parts.updater.run_schedules.values())
    budget = build_budget(settings, schedules, batches.train_words, batches.valid_words, batches.test_words)
    if existed := folder.path.exists():
        stack.enter_context(folder.locked())
    start = choose_start(folder, parts.identity, origin, budget, emit)
    start.load(learner.pipeline, parts.updater)
    engine = build_engine(learner, settings, parts.material, parts.team, batches.first, emit)
    record, progress = start.record, start.record.progress
    configs = {CONFIG: settings.written, TRAIN_CONFIG: training_config(settings, learner.pipeline, folder.path / BEST)}
    checkpoints = Checkpoints(folder, record, start.best_weights, configs, job.skip_last, emit)
    guard = SpikeGuard(settings.run, progress, parts.updater, start.snapshot, emit)
    stepper = Stepper(engine, parts.updater, guard, progress, batches.first, emit)
    facts = run_facts(engine, parts.team.size, corpus, batches)
    if not existed:
        stack.enter_context(folder.created())
    progress.prepare_seconds += time.perf_counter() - job.began
    recorder = Recorder(record, stepper, learner.pipeline.saved, checkpoints, budget, settings, facts, emit)
    return recorder, start.weights if start.is_continuation else None


def _announce(job: Job, parts: _Parts, recorder: Recorder) -> None:
    settings, batches, store = parts.settings, parts.batches, parts.learner.parameters
    weights_bytes = len(parts.learner.pipeline.saved.to_bytes())
    # Four bytes each for the values, two moments and the averages; and all again in the snapshot.
    state_bytes = weights_bytes + 16 * store.size * (2 if settings.run.spike_factor else 1)
    sizes = len(batches.first) * settings.run.accumulate, weights_bytes, state_bytes
    report_disk_use(job.output_dir, settings, recorder.budget, recorder.record.progress, sizes, recorder.emit)
    words = batches.train_words, batches.valid_words
    engine = recorder.stepper.engine
    what = engine.name, engine.precision, engine.why_not_fused
    recorder.emit(Started(*what, job.gpu_id, parts.team.size, store.layer_sizes(), *words))
