"""Pipeline runs that differ in their settings, on several seeds, scored on labels that they never see.

Give a budget in words, so that no score depends on the machine's load. The runs share a cache, so a teacher is
fine-tuned and annotates once. Finished runs are kept in the work folder, and the same command continues.
"""

import argparse
import shlex
import statistics
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import ENVIRONMENT, our_command, print_table
from pipelines import score

from nlp_pretrain.utils.files import digest


def train(config: Path, corpus: Path, work: Path, *options: object) -> Path:
    """The run's output folder."""
    options = ("--run.max_minutes", "null", *options)
    output = work / digest(config.read_bytes(), str(corpus), list(map(str, options)))[:16]
    finished = output.with_suffix(".finished")
    if not finished.exists():
        command = our_command(config, output, corpus, work / "cache", *options)
        work.mkdir(parents=True, exist_ok=True)
        with output.with_suffix(".log").open("w") as log:
            subprocess.run(command, env=ENVIRONMENT, stdout=log, stderr=log, check=True)
        finished.touch()
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to every run.")
    parser.add_argument("config", type=Path, help="as init writes it")
    parser.add_argument("corpus", type=Path, help="the raw text")
    parser.add_argument("test", type=Path, help="a .spacy file")
    parser.add_argument("--variant", action="append", required=True, help="overrides, in quotes, or '' for none")
    parser.add_argument("--metric", default="dep_las")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--at-once", type=int, default=2, help="how many runs, each on one thread")
    parser.add_argument("--work", type=Path, default=Path("build/recipes"))
    arguments, shared = parser.parse_known_args()
    with ThreadPoolExecutor(arguments.at_once) as pool:
        runs = {
            variant: [
                pool.submit(
                    train,
                    *(arguments.config, arguments.corpus, arguments.work),
                    *(*shared, *shlex.split(variant), "--run.threads", 1, "--system.seed", seed),
                )
                for seed in range(arguments.seeds)
            ]
            for variant in arguments.variant
        }

        def row(variant: str) -> list[str]:
            scores = [100 * score(run.result() / "pipeline", arguments.test)[arguments.metric] for run in runs[variant]]
            return [variant or "defaults", f"{statistics.mean(scores):.1f}", ", ".join(f"{x:.1f}" for x in scores)]

        print_table(["", arguments.metric, "by seed"], map(row, runs))


if __name__ == "__main__":
    main()
