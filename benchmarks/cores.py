"""A bound on the speed-up from more cores than the machine has.

A run is divided as for N threads, but one thread makes all the tasks, and times each. They are then scheduled on N
imaginary cores, in the pool's order. All else is serial, an epoch's validation and save included. Memory bandwidth and
traffic between cores are left out, so real cores will do worse.
"""

import argparse
import heapq
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from common import print_machine, print_table

import nlp_pretrain
from nlp_pretrain.jit.thread_pool import ThreadPool
from nlp_pretrain.training.trainer import Trainer


def measure(corpus: Path, config: Path, n_threads: int, overrides: dict[str, object]) -> Counter[str]:
    """Milliseconds for each step."""
    seconds: Counter[str] = Counter()
    train = Trainer.train

    def run_serially(pool, phase, meanwhile=lambda: None):
        started = time.perf_counter()
        result = meanwhile()
        free_at = [0.0] * (n_threads - 1) + [time.perf_counter() - started]
        for task in phase._tasks:
            task_started = time.perf_counter()
            task.run()
            heapq.heapreplace(free_at, free_at[0] + time.perf_counter() - task_started)
        seconds["work"] += time.perf_counter() - started
        seconds["phases"] += max(free_at)
        return result

    def timed_train(trainer):
        seconds.clear()
        started = time.perf_counter()
        train(trainer)
        seconds["serial"] = time.perf_counter() - started - seconds["work"]

    with (
        patch.object(ThreadPool, "run", run_serially),
        patch.object(Trainer, "train", timed_train),
        tempfile.TemporaryDirectory() as work,
    ):
        settings = {"paths.raw_text": os.fspath(corpus), "pretraining.max_epochs": 1, "run.threads": n_threads}
        summary = nlp_pretrain.pretrain(config, Path(work, "out"), overrides=settings | overrides)
    return Counter({name: 1000 * value / summary["steps"] for name, value in seconds.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 8, 16])
    parser.add_argument("--steps", type=int, help="in place of a whole epoch")
    args = parser.parse_args()
    print_machine()
    overrides = {"run.max_steps": args.steps} if args.steps else {}
    results = {count: measure(args.corpus, args.config, count, overrides) for count in [1, *args.threads]}
    alone = results[1]["work"] + results[1]["serial"]
    rows = [
        [
            str(count),
            *(f"{ms[name]:.2f}" for name in ("work", "phases", "serial")),
            f"{alone / (ms['phases'] + ms['serial']):.1f}",
        ]
        for count, ms in results.items()
    ]
    print_table(["threads", "the phases' work, ms", "their span, ms", "serial, ms", "speed-up, at most"], rows)


if __name__ == "__main__":
    main()
