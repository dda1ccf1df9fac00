"""For `--code-path`: times the parts of each step. The first worker writes them to the file named by $STOPWATCH."""

import json
import os
import time
from collections import defaultdict
from pathlib import Path

from nlp_pretrain.training.loop import Loop

from nlp_pretrain.data.sampler import Partition, Sampler

figures = defaultdict(list)
run = Loop.run


def time_calls(owner, name):
    function = getattr(owner, name)

    def timed(*arguments):
        started = time.perf_counter()
        result = function(*arguments)
        figures[name].append(time.perf_counter() - started)
        return result

    setattr(owner, name, timed)


def seconds_to_pass_a_batch(batches: Sampler) -> float:
    """As a worker does who has none of them, in steps of eight."""
    started = time.perf_counter()
    count = sum(step.batches for step in batches.steps(0, 0, Partition(rank=8, size=8)))
    return (time.perf_counter() - started) / count


def timed_run(loop: Loop) -> None:
    comm, stepper = loop._comm, loop._recorder.stepper
    for owner, name in ((stepper, "step"), (comm, "pool"), (comm, "sum_gradients")):
        time_calls(owner, name)
    run(loop)
    if comm.is_first:
        facts = {"pass": seconds_to_pass_a_batch(loop._batches), "bytes": stepper.updater.parameters.gradients.nbytes}
        Path(os.environ["STOPWATCH"]).write_text(json.dumps(figures | facts))


Loop.run = timed_run
