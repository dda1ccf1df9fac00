"""The CPU engine's use of threads and of arithmetic, and its start-up time. Run nothing else meanwhile."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ENVIRONMENT, our_command, print_machine, print_table

from nlp_pretrain.utils.processes import available_cpus

SGEMM = """
import timeit, numpy, threadpoolctl
threadpoolctl.threadpool_limits(1)
matrix = numpy.ones((1500, 1500), "f")
print(2 * 1500**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20)))
"""
# FLOP a word, forwards and back: of plain products over the cone's rows and distinct words, and of those we make.
COUNT = """
from nlp_pretrain.cli import main
from nlp_pretrain.engines.fused.cpu.engine import FusedEngine
sums, train = [0, 0, 0], FusedEngine.train

def counting_train(self, batch, scale):
    net, stages = self._net, self._stages.matrices.values()
    for stage in stages:
        stage.register[:, 0] = 0
    score = train(self, batch, scale)
    shard, head = self._passes[0].lists.shard, [*(block.maxout for block in [net.hidden] if block), net.output]
    nodes = [net.mix.maxout, *(block.maxout for block in net.layers), *head]
    rows = [shard.types.words, *shard.cone.rows[1:], *[shard.cone.rows[-1]] * len(head)]
    sums[0] += sum(6 * int(counted[0]) * node.get_param("W").size for node, counted in zip(nodes, rows))
    sums[1] += sum(6 * int(stage.register[0, 0]) * stage.size for stage in stages)
    sums[2] += len(batch)
    print("FLOP", sums[0] / sums[2], sums[1] / sums[2], flush=True)
    return score

FusedEngine.train = counting_train
main()
"""


class Runs:
    def __init__(self, corpus: Path, config: Path, work: Path) -> None:
        self._corpus, self._config, self._work = corpus, config, work

    def command(self, name: str, *options: object) -> list[str]:
        paths = self._config, self._work / name, self._corpus, self._work / "cache"
        return our_command(*paths, "--pretraining.max_epochs", 1, *options)

    def rate(self, count: int, *options: object) -> float:
        """Words a second over an epoch, of so many runs at once."""
        names = [str(index) for index in range(count)]
        quiet = {"env": ENVIRONMENT, "stdout": subprocess.DEVNULL}
        processes = [subprocess.Popen(self.command(name, *options), **quiet) for name in names]
        if {process.wait() for process in processes} != {0}:
            sys.exit("a run failed")
        return sum(json.loads((self._work / name / "summary.json").read_text())["words_per_second"] for name in names)

    def start_up(self) -> float:
        """Seconds to the table's first row, which follows the first update and a validation."""
        command, started = self.command("first", "--run.max_steps", 1), time.perf_counter()
        with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, encoding="utf-8") as process:
            times = [time.perf_counter() for line in process.stdout or () if line.split()[:1] == ["0"]]
        return times[0] - started

    def flop_per_word(self) -> list[float]:
        options = self.command("count", "--run.threads", 1, "--run.max_steps", 50, "--run.precision", "fp32")[3:]
        lines = subprocess.check_output([sys.executable, "-c", COUNT, *options], env=ENVIRONMENT, encoding="utf-8")
        return [float(word) for word in lines.rpartition("FLOP")[2].split()[:2]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args, cpus = parser.parse_args(), available_cpus()
    print_machine()
    with tempfile.TemporaryDirectory() as work:
        runs, rounds = Runs(args.corpus, args.config, Path(work)), []
        flops = runs.flop_per_word()
        runs.start_up()
        for _ in range(args.rounds):
            scaling = runs.rate(1, "--run.threads", cpus) / runs.rate(cpus, "--run.threads", 1)
            sgemm = float(subprocess.check_output([sys.executable, "-c", SGEMM], env=ENVIRONMENT))
            fp32 = runs.rate(1, "--run.threads", 1, "--run.precision", "fp32")
            rounds.append([100 * scaling, sgemm / 1e9, *(100 * fp32 * each / sgemm for each in flops), runs.start_up()])
    names = [
        f"{cpus} threads, as % of {cpus} one-thread runs together",
        "sgemm on one core, GFLOP/s",
        f"fp32 on one thread, as % of that: useful work ({flops[0] / 1e6:.2f} MFLOP a word)",
        f"the same, counting only the products that are made ({flops[1] / 1e6:.2f})",
        "seconds from the command to the first update, with warm caches",
    ]
    figures = zip(names, zip(*rounds, strict=True), strict=True)
    rows = [[name, f"{statistics.median(own):.1f} ({min(own):.1f} to {max(own):.1f})"] for name, own in figures]
    print_table(["figure", "median"], rows)


if __name__ == "__main__":
    main()
