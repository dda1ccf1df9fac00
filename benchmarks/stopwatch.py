"""For `--code-path`: times each step and its collectives. Rank 0 writes the times to the file named by $STOPWATCH."""

import json
import os
import time
from collections import defaultdict
from pathlib import Path

from nlp_pretrain.training.trainer import Trainer

untimed_train = Trainer.train


def timed_train(trainer: Trainer) -> None:
    comm = trainer.comm
    # For each step, the seconds spent in each timed method. Calls between steps, such as a save's, are left out.
    steps = []
    seconds = defaultdict(float)

    def time_calls(owner, name):
        method = getattr(owner, name)

        def timed(*arguments):
            if name == "train_step":
                seconds.clear()
            started_at = time.perf_counter()
            result = method(*arguments)
            seconds[name] += time.perf_counter() - started_at
            if name == "train_step":
                steps.append(dict(seconds))
            return result

        setattr(owner, name, timed)

    time_calls(trainer, "train_step")
    time_calls(comm, "all_reduce_scalars")
    time_calls(comm, "all_reduce")
    untimed_train(trainer)
    if comm.is_main:
        gradient_bytes = trainer.task.model.parameters.gradients.nbytes
        Path(os.environ["STOPWATCH"]).write_text(json.dumps({"steps": steps, "gradient_bytes": gradient_bytes}))


Trainer.train = timed_train
