"""Running trainings side by side."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from threadpoolctl import threadpool_limits

from ..engines.device import use_device
from ..utils.process_pool import map_in_workers

Trial = TypeVar("Trial")
Outcome = TypeVar("Outcome")


def run_trials(
    task: Callable[[Trial], Outcome], trials: Sequence[Trial], processes: int, gpu_id: int
) -> Iterator[tuple[Trial, Outcome]]:
    """Each has one thread."""
    with use_device(gpu_id, None), threadpool_limits(1):
        if gpu_id >= 0 or processes == 1 or not trials:
            yield from ((trial, task(trial)) for trial in trials)
        else:
            yield from map_in_workers(task, trials, processes, ahead=len(trials))
