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
# FLOP a word, forward and backward: of plain gemms over the receptive field's rows and the distinct words, and of the
# gemms that the engine makes.
COUNT = """
from nlp_pretrain.cli import main
from nlp_pretrain.engines.fused.cpu.engine import CpuEngine
from nlp_pretrain.engines.fused.cpu.gemm.matrix import N_TILES

totals = {"useful": 0, "made": 0, "words": 0}
train = CpuEngine.train

def counting_train(self, batch, scale):
    for saved in self._packer.saved.values():
        saved.header[N_TILES] = 0
    stats = train(self, batch, scale)
    spec = self._spec
    n_rows = [int(rows[0]) for rows in self._shards[0].field.rows]
    gemms = [(spec.embed.mix.maxout, int(self._embed._inputs[0].types.words[0]))]
    gemms += zip((layer.block.maxout for layer in spec.layers), n_rows[1:])
    for head in spec.heads.values():
        gemms.append((head.output, n_rows[-1]))
        if head.hidden:
            gemms.append((head.hidden.maxout, n_rows[-1]))
    totals["useful"] += sum(6 * count * node.get_param("W").size for node, count in gemms)
    totals["made"] += sum(6 * int(saved.header[N_TILES]) * key[0].size for key, saved in self._packer.saved.items())
    totals["words"] += len(batch)
    print("FLOP", totals["useful"] / totals["words"], totals["made"] / totals["words"], flush=True)
    return stats

CpuEngine.train = counting_train
main()
"""


class Runs:
    def __init__(self, corpus: Path, config: Path, work: Path) -> None:
        self._corpus = corpus
        self._config = config
        self._work = work

    def command(self, name: str, *options: object) -> list[str]:
        return our_command(
            self._config, self._work / name, self._corpus, self._work / "cache", "--pretraining.max_epochs", 1, *options
        )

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
        command = self.command("first", "--run.max_steps", 1)
        started = time.perf_counter()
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
    args = parser.parse_args()
    cpus = available_cpus()
    print_machine()
    with tempfile.TemporaryDirectory() as work:
        runs = Runs(args.corpus, args.config, Path(work))
        rounds = []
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
        f"the same, counting only the gemms that are made ({flops[1] / 1e6:.2f})",
        "seconds from the command to the first update, with warm caches",
    ]
    figures = zip(names, zip(*rounds, strict=True), strict=True)
    rows = [[name, f"{statistics.median(own):.1f} ({min(own):.1f} to {max(own):.1f})"] for name, own in figures]
    print_table(["figure", "median"], rows)


if __name__ == "__main__":
    main()
