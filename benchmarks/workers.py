"""The step and exchange times of one and two workers, and from them an estimate for a billion words."""

import argparse
import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist, mean

from common import ENVIRONMENT, our_command, print_machine, print_table

WORDS, DEVICES = 10**9, (8, 64)
BYTES_PER_SECOND, HOP_SECONDS = 10e9 / 8, 50e-6
WARM_UP_STEPS = 5
ASSUMPTIONS = f"""
The estimate assumes that:
- a device is as fast as one of these cores while another is busy, and has one batch in each step;
- each has a link of {BYTES_PER_SECOND * 8 / 1e9:g} Gbit/s, and a message takes {HOP_SECONDS * 1e6:g} microseconds;
- N devices sum gradients around a ring, in 2(N - 1)/N times the measured time or the link's, whichever is longer;
- the wait for the slowest grows as the largest of N normal draws does;
- tokenising, validating and saving take no time."""


@dataclass(frozen=True)
class Timing:
    """Means for one step, in seconds."""

    batch_words: float
    work: float
    wait: float
    exchange: float
    passing: float
    gradient_bytes: int
    words_per_second: float

    def estimate(self, devices: int) -> float:
        """The hours that so many devices would take."""
        ring = 2 * (devices - 1) / devices * max(self.exchange, self.gradient_bytes / BYTES_PER_SECOND)
        # Once around the ring for the figures, and twice for the gradients.
        hops = 3 * (devices - 1) * HOP_SECONDS
        step = self.work + self.wait * largest_draw(devices) / largest_draw(2) + ring + hops + devices * self.passing
        return WORDS / (devices * self.batch_words) * step / 3600


def largest_draw(count: int) -> float:
    """Blom's approximation of its expected value."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def measure(corpus: Path, config: Path, workers: int, steps: int, work: Path) -> Timing:
    out, times = Path(tempfile.mkdtemp(dir=work)), work / "times.json"
    options = ["--run.workers", workers, "--run.threads", workers, "--run.max_steps", steps, "--gpu-id", -1, "--quiet"]
    command = our_command(config, out, corpus, work / "cache", *options, "-c", Path(__file__).with_name("stopwatch.py"))
    subprocess.run(command, env=ENVIRONMENT | {"STOPWATCH": str(times)}, check=True)
    figures, summary = (json.loads(path.read_bytes()) for path in (times, out / "summary.json"))
    step, wait, exchange = (mean(figures[name][WARM_UP_STEPS:steps]) for name in ("step", "pool", "sum_gradients"))
    words = summary["words"] / summary["steps"]
    return Timing(
        words / workers, step - wait - exchange, wait, exchange, figures["pass"], figures["bytes"], words / step
    )


def column(one: Timing, two: Timing) -> dict[str, str]:
    alone = WORDS / one.words_per_second / 3600
    return {
        "measured: words in a batch": f"{two.batch_words:,.0f}",
        "measured: gradients, MB": f"{two.gradient_bytes / 1e6:.1f}",
        "measured: a batch and its update, ms": f"{1000 * two.work:.1f}",
        "measured: waiting for the other worker, ms": f"{1000 * two.wait:.1f}",
        "measured: summing the gradients of two, ms": f"{1000 * two.exchange:.1f}",
        "measured: passing over another's batch, ms": f"{1000 * two.passing:.2f}",
        "measured: words a second, one worker": f"{one.words_per_second:,.0f}",
        "measured: words a second, two workers": f"{two.words_per_second:,.0f}",
        "estimate: a billion words on 1 device, hours": f"{alone:.1f}",
        **{
            f"estimate: on {n} devices, hours (speed-up)": f"{two.estimate(n):.2f} ({alone / two.estimate(n):.1f})"
            for n in DEVICES
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("configs", type=Path, nargs="+")
    parser.add_argument("--steps", type=int, default=100, help="fewer than an epoch of two workers has")
    args = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as work:
        columns = [
            column(*(measure(args.corpus, config, workers, args.steps, Path(work)) for workers in (1, 2)))
            for config in args.configs
        ]
    rows = [[name, *(each[name] for each in columns)] for name in columns[0]]
    print_table(["one thread a worker", *(f"`{config.name}`" for config in args.configs)], rows)
    print(ASSUMPTIONS)


if __name__ == "__main__":
    main()
