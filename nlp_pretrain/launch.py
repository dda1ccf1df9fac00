"""Running a job: alone, on workers that we start, or as one of torchrun's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from .assembly import follow, lead
from .config.load import Settings, check_functions
from .errors import PretrainError
from .notices import Caution, Emit, Event, ignore
from .reporting.hub import Reporters
from .training.crew import Crew
from .training.events import Abandoned
from .training.job import Job
from .workers.local import run_locally
from .workers.seat import Seat, launchers_seat, require_torch

if TYPE_CHECKING:
    from .workers.group import Group


def run_job(job: Job, observer: Emit) -> dict[str, Any]:
    if seat := launchers_seat():
        require_torch()
        return _work(
            job, None, seat, observer, lambda error: None if error.is_echo else observer(Abandoned(str(error)))
        )
    settings = job.load()
    if (workers := settings.run.workers) == 1:
        return lead(job, settings, Crew(), Reporters(observer, job.output_dir, job.code_paths))
    require_torch()
    # Workers are given the settings, since the config may be an object, or a stream that is now used up.
    work = partial(_work, replace(job, config="", overrides={}), settings)
    return run_locally(work, workers, settings.run.hang_seconds, observer)


def _work(
    job: Job, settings: Settings | None, seat: Seat, observer: Emit, last_words: Callable[[PretrainError], None]
) -> dict[str, Any]:
    """The whole run, as one of several workers."""
    # Importing them imports torch.
    from .workers.gpus import take_gpu
    from .workers.meeting import joined

    def observe(event: Event) -> None:
        # A paused terminal holds the run up, but is no hang.
        with group.unhurried():
            observer(event)

    def abandon(error: PretrainError) -> None:
        last_words(error)
        if seat.rank == 0:
            reporters.note_failure(error)

    reporters = Reporters(observe, job.output_dir, job.code_paths)
    with joined(seat, abandon) as group:
        emit = reporters.emit if group.is_first else ignore
        settings = _settings(job, settings, group)
        if settings.run.workers not in (1, group.local_size, group.size):
            emit(Caution(f"run.workers has no effect under torchrun, which has started {group.size}."))
        settings = settings.with_run(workers=group.size)
        group.watchdog.limit = settings.run.hang_seconds
        job = replace(job, gpu_id=take_gpu(job, group, emit))
        return lead(job, settings, group, reporters) if group.is_first else follow(job, settings, group)


def _settings(job: Job, given: Settings | None, group: "Group") -> Settings:
    if given is None and job.config != "-":
        return job.load()
    # torchrun's workers share one standard input.
    settings: Settings = given or group.from_first(job.load() if group.is_first else None)
    if given or not group.is_first:
        job.import_code()
    check_functions(settings.config, settings.pretraining)
    return settings
