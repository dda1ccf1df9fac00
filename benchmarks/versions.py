"""Words a second of several checkouts of nlp-pretrain, in one run. Other options are passed to each. POSIX only.

A shared machine's speed drifts by more than most changes gain. So all the runs are started, and then given the cores in
turn, for a tenth of a second each. As in speed.py, a run is timed from the line that announces training to its end.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ENVIRONMENT, our_command, print_machine, print_table

SLICE_SECONDS = 0.1


def start_paused(command: list[str], checkout: Path) -> subprocess.Popen[str]:
    process = subprocess.Popen(command, cwd=checkout, env=ENVIRONMENT, stdout=subprocess.PIPE, encoding="utf-8")
    if not any("total loss" in line.lower() for line in process.stdout or ()):
        sys.exit(f"{checkout} failed")
    process.send_signal(signal.SIGSTOP)
    return process


def run_in_turns(processes: list[subprocess.Popen[str]]) -> list[float]:
    """The seconds for which each one ran."""
    seconds = [0.0] * len(processes)
    while running := [index for index, process in enumerate(processes) if process.poll() is None]:
        for index in running:
            started = time.perf_counter()
            processes[index].send_signal(signal.SIGCONT)
            try:
                processes[index].communicate(timeout=SLICE_SECONDS)
            except subprocess.TimeoutExpired:
                processes[index].send_signal(signal.SIGSTOP)
            seconds[index] += time.perf_counter() - started
    if any(process.returncode for process in processes):
        sys.exit("A run failed")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("checkouts", type=Path, nargs="+", help="the ratios are to the first")
    args, options = parser.parse_known_args()
    print_machine()
    with tempfile.TemporaryDirectory() as work:
        outputs = [Path(work, f"out{index}") for index in range(len(args.checkouts))]
        processes = []
        try:
            for checkout, output in zip(args.checkouts, outputs, strict=True):
                paths = args.config.resolve(), output, args.corpus.resolve(), Path(work, "cache")
                processes.append(start_paused(our_command(*paths, "--pretraining.max_epochs", 1, *options), checkout))
            seconds = run_in_turns(processes)
        finally:
            for process in processes:
                process.kill()
        logs = [json.loads((output / "log.jsonl").read_text().splitlines()[-1]) for output in outputs]
    rates = [log["nr_word"] / own for log, own in zip(logs, seconds, strict=True)]
    print_table(
        ["checkout", "words a second", "ratio", "validation loss"],
        (
            [str(checkout), f"{rate:,.0f}", f"{rate / rates[0]:.3f}", f"{log['valid_loss']:.4f}"]
            for checkout, rate, log in zip(args.checkouts, rates, logs, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
