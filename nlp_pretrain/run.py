"""One run, from its config to its summary. `_train` is the whole of it, and is the same on every rank."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType

from .checkpoint.folder import TRAIN_CONFIG
from .checkpoint.identity import differences
from .checkpoint.manager import CheckpointManager, PreviousRun
from .checkpoint.results import Summary
from .checkpoint.schema import StartOptions
from .config.load import Settings, check_functions, load_settings
from .config.memory import memory_errors
from .config.options import RunOptions
from .config.pipeline import NoTok2Vec
from .data.statistics import Statistics, tokenise_and_describe
from .distributed.communicator import Communicator
from .distributed.consistency import check_ranks_agree, check_same_settings
from .distributed.environment import RankInfo, rank_from_environment, require_torch
from .distributed.failures import ErrorCallback
from .distributed.launcher import spawn_ranks
from .errors import PretrainError
from .events import Emit, Event, RunAborted, RunFinished, RunWarning
from .reporting.dispatch import Reporters
from .tasks.vectors import with_vectors
from .training.budget import CacheFillTimer, short_run_warning
from .training.build import build_trainer
from .training.final_evaluation import score_test_corpus
from .training.task import Runtime
from .utils import clock


@clock.excluding_suspensions()
def run(options: RunOptions, observer: Emit) -> Summary:
    """Train in this process, on ranks that we spawn, or as one of torchrun's ranks. `observer` gets rank 0's events."""
    if rank_info := rank_from_environment():
        require_torch()

        def show_error(error: PretrainError) -> None:
            if not error.is_duplicate:
                observer(RunAborted(str(error)))

        return _run_rank(options, None, rank_info, observer, show_error)
    settings = options.load_settings()
    if settings.run.workers == 1:
        reporters = Reporters(observer, options.output_dir, options.code_paths)
        return _train(options, settings, Communicator(), reporters)
    require_torch()
    # A new process's clock has excluded nothing yet.
    started_at = options.started_at + clock.suspended_seconds()
    # The ranks get the loaded settings, since the config may be an object, or a stream that is now used up.
    run_rank = partial(_run_rank, replace(options, config="", overrides={}, started_at=started_at), settings)
    return spawn_ranks(
        run_rank, world_size=settings.run.workers, hang_seconds=settings.run.hang_seconds, observer=observer
    )


def prepare(options: RunOptions, n_samples: int, observer: Emit) -> tuple[Statistics, Settings]:
    """Fill the cache with all that a run would need but a teacher's targets, and describe the corpus."""
    settings = options.load_settings()
    emit = Reporters(observer, options.output_dir, options.code_paths).emit
    runtime = Runtime(comm=Communicator(), gpu_id=-1, started_at=options.started_at, emit=emit)
    # No run has begun, so the time budget doesn't limit how much is read.
    unlimited = settings.with_run(max_minutes=None)
    with memory_errors(settings):
        try:
            task = _task_module("transformer" if settings.run.task == "transformer" else "tok2vec")
            with with_vectors(unlimited, runtime, PreviousRun(), None) as prepared:
                return task.prepare(prepared.settings, runtime, n_samples), settings
        except NoTok2Vec:
            # A pipeline needs none, as with a bag of words. Its teacher still reads the raw text.
            if settings.run.task != "pipeline":
                raise
        return tokenise_and_describe(unlimited, n_samples, emit), settings


def _task_module(name: str) -> ModuleType:
    """It has an `open_task`. A run need not wait for the others' imports."""
    return import_module(f".tasks.{name}", __package__)


def _train(options: RunOptions, settings: Settings, comm: Communicator, reporters: Reporters) -> Summary:
    reporters.configure(settings.run)
    cache_timer = CacheFillTimer(reporters.emit)
    emit = cache_timer.emit
    gpu_id = -1 if options.gpu_id is None else options.gpu_id
    runtime = Runtime(comm=comm, gpu_id=gpu_id, started_at=options.started_at, emit=emit)
    start_options = _start_options(options, settings, emit)
    checkpoints = CheckpointManager(
        options.output_dir, start_options, settings, comm, emit, skip_last=options.skip_last
    )
    check_same_settings(comm, settings)
    open_task = _task_module(settings.run.task).open_task
    with memory_errors(settings), checkpoints, ExitStack() as resources:
        previous = checkpoints.previous_run()
        prepared = resources.enter_context(with_vectors(settings, runtime, previous, options.output_dir))
        task = resources.enter_context(open_task(prepared.settings, runtime, previous, prepared.tokenized))
        runtime = replace(runtime, cache_fill_seconds=cache_timer.seconds())
        check_ranks_agree(comm, task.identity, differences)
        try:
            trainer = build_trainer(task, checkpoints, settings, runtime)
            if comm.is_main:
                prepared.keep(options.output_dir)
            if exporter := task.exporter if comm.is_main else None:
                exporter.write_beside(options.output_dir)
            was_finished = trainer.state.stop_reason is not None
            if not was_finished:
                trainer.train()
            summary = checkpoints.final_summary()
            if task.finish(trainer.state.words):
                checkpoints.write_export()
                summary.update(comm.run_on_main(lambda: task.summary(None)))  # type: ignore[typeddict-item]
            if exporter:
                exporter.write_beside(options.output_dir)
            # A command that only scores the test corpus has no time limit.
            should_stop = (lambda: False) if was_finished else trainer.budget.overrun_check(trainer.state)
            summary["test"] = score_test_corpus(trainer, checkpoints, summary["test"], should_stop)
            checkpoints.write_summary(summary)
        except PretrainError as error:
            reporters.note_failure(error)
            raise
        for warning in exporter.warnings() if exporter else []:
            emit(RunWarning(warning))
        train_config = options.output_dir / TRAIN_CONFIG
        too_short = short_run_warning(summary)
        emit(
            RunFinished(
                summary=summary, train_config=train_config, was_already_finished=was_finished, is_usable=not too_short
            )
        )
        if too_short:
            emit(RunWarning(too_short))
    # No rank leaves before rank 0 has written everything, so that a failed write fails every rank.
    comm.barrier()
    return summary


def _start_options(options: RunOptions, settings: Settings, emit: Emit) -> StartOptions:
    run = settings.run
    budgets = str([settings.pretraining.max_epochs, run.max_words, run.max_steps, run.max_minutes])
    path = options.resume_path
    if path is None:
        if options.epoch_resume is not None:
            emit(RunWarning("--epoch-resume has no effect without --resume-path."))
        return StartOptions(overwrite=options.overwrite, budgets=budgets)
    # A file's own name is kept, even if it is a link, since the name may tell the epoch.
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return StartOptions(
        overwrite=options.overwrite, resume_path=str(path), epoch_resume=options.epoch_resume, budgets=budgets
    )


def _run_rank(
    options: RunOptions,
    settings: Settings | None,
    rank_info: RankInfo,
    observer: Emit,
    on_error: ErrorCallback,
) -> Summary:
    """Set up the process group, and train. `on_error` gets an error that a blocked main thread can't raise."""
    # Importing these imports torch.
    from .distributed.gpus import select_gpu
    from .distributed.rendezvous import init_process_group

    def observe(event: Event) -> None:
        # A paused terminal blocks the run, but is not a hang.
        with comm.unmonitored():
            observer(event)

    def report_error(error: PretrainError) -> None:
        on_error(error)
        reporters.note_failure(error)

    reporters = Reporters(observe, options.output_dir, options.code_paths, is_enabled=rank_info.rank == 0)
    with init_process_group(rank_info, report_error) as comm:
        settings = _load_on_rank(options, settings, comm)
        if settings.run.workers not in (1, comm.local_world_size, comm.world_size):
            reporters.emit(
                RunWarning(f"run.workers has no effect under torchrun, which has started {comm.world_size}.")
            )
        comm.watchdog.hang_seconds = settings.run.hang_seconds
        gpu_id = select_gpu(options.gpu_id, comm, reporters.emit, needs_cupy=settings.run.task != "transformer")
        options = replace(options, gpu_id=gpu_id)
        return _train(options, settings.with_run(workers=comm.world_size), comm, reporters)


def _load_on_rank(options: RunOptions, loaded: Settings | None, comm: Communicator) -> Settings:
    """The settings, with the user's code imported. `loaded` is given to the ranks that we spawn."""
    if loaded is None and options.config != "-":
        return options.load_settings()
    options.import_code()
    # torchrun's ranks share one standard input, so only one can read it.
    settings = loaded or comm.run_on_main(lambda: load_settings(options.config, options.overrides))
    check_functions(settings.config, settings.pretraining)
    return settings
