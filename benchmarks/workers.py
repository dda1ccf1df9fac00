"""The speed of one and of two workers, with one thread each, and where the time of a step of two goes."""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from common import ENVIRONMENT, our_command, print_machine, print_table

WARM_UP_STEPS = 5


@dataclass(frozen=True, kw_only=True)
class Timing:
    """Means for one step on rank 0."""

    batch_words: float
    gradient_bytes: int
    compute_seconds: float
    # In the step's first collective, which is small, and so is mostly a wait for the slower rank.
    wait_seconds: float
    all_reduce_seconds: float
    words_per_second: float


def measure(corpus: Path, config: Path, work: Path, *, workers: int, steps: int) -> Timing:
    out = Path(tempfile.mkdtemp(dir=work))
    times_path = work / "times.json"
    options = ["--run.workers", workers, "--run.threads", workers, "--run.max_steps", steps, "--gpu-id", -1, "--quiet"]
    command = our_command(config, out, corpus, work / "cache", *options, "-c", Path(__file__).with_name("stopwatch.py"))
    subprocess.run(command, env=ENVIRONMENT | {"STOPWATCH": str(times_path)}, check=True)
    times = json.loads(times_path.read_bytes())
    summary = json.loads((out / "summary.json").read_bytes())

    def mean_seconds(method: str) -> float:
        return mean(step[method] for step in times["steps"][WARM_UP_STEPS:])

    step_words = summary["words"] / summary["steps"]
    step_seconds = mean_seconds("train_step")
    wait_seconds = mean_seconds("all_reduce_scalars")
    all_reduce_seconds = mean_seconds("all_reduce")
    return Timing(
        batch_words=step_words / workers,
        gradient_bytes=times["gradient_bytes"],
        compute_seconds=step_seconds - wait_seconds - all_reduce_seconds,
        wait_seconds=wait_seconds,
        all_reduce_seconds=all_reduce_seconds,
        words_per_second=step_words / step_seconds,
    )


def column(one: Timing, two: Timing) -> dict[str, str]:
    return {
        "words in a batch": f"{two.batch_words:,.0f}",
        "gradients, MB": f"{two.gradient_bytes / 1e6:.1f}",
        "a batch and its update, ms": f"{1000 * two.compute_seconds:.1f}",
        "waiting for the other worker, ms": f"{1000 * two.wait_seconds:.1f}",
        "all-reduce of the gradients, ms": f"{1000 * two.all_reduce_seconds:.1f}",
        "words a second, one worker": f"{one.words_per_second:,.0f}",
        "words a second, two workers": f"{two.words_per_second:,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("configs", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=100, help=f"the first {WARM_UP_STEPS} are not counted")
    args = parser.parse_args()
    print_machine()
    columns = []
    with tempfile.TemporaryDirectory() as work:
        for config in args.configs:
            one, two = (measure(args.corpus, config, Path(work), workers=n, steps=args.steps) for n in (1, 2))
            columns.append(column(one, two))
    rows = [[name, *(each[name] for each in columns)] for name in columns[0]]
    print_table(["one thread a worker", *(f"`{config.name}`" for config in args.configs)], rows)


if __name__ == "__main__":
    main()
