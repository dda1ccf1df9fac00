"""Training a whole pipeline, from labels, raw text and a teacher."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ...checkpoint.manager import PreviousRun
from ...config.load import Settings
from ...stages import StageRunner
from ...training.task import Runtime, Task
from .inputs import open_inputs
from .results import Results
from .stages import plan

__all__ = ["open_task"]


@contextmanager
def open_task(
    settings: Settings, runtime: Runtime, previous: PreviousRun, tokenized: Mapping[str, Path] | None = None
) -> Iterator[Task]:
    """Collective: the student's task, once the stages before it have run."""
    with open_inputs(settings, runtime, previous, tokenized) as inputs:
        earlier = runtime.comm.run_on_main(lambda: previous.stages if previous.can_continue(inputs.identity) else {})
        runner = StageRunner(settings, runtime, inputs.cache, earlier)
        runner.record.choices |= inputs.choices
        results = Results()
        while results.student is None:
            # Planned anew each time, since what a stage finds may change those after it.
            stage, *later = (each for each in plan(inputs, results) if each.name not in runner.finished)
            results = replace(results, **{stage.name: runner.run(stage, later)})
        yield results.student
