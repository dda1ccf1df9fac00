"""Words a second of several checkouts of nlp-pretrain, in one run. Other options are passed to each. POSIX only.

A shared machine's speed drifts by more than most changes gain. So all the runs are started, and then given the cores in
turn, for about a tenth of a second each. After the first round, the slices are such that the runs end together.
As in speed.py, a run is timed from the line that announces training to its end.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import ENVIRONMENT, our_command, print_machine, print_table

SLICE_SECONDS = 0.1


def start_paused(command: list[str], checkout: Path) -> subprocess.Popen[str]:
    process = subprocess.Popen(command, cwd=checkout, env=ENVIRONMENT, stdout=subprocess.PIPE, encoding="utf-8")
    if not any("total loss" in line.lower() for line in process.stdout or ()):
        sys.exit(f"{checkout} failed")
    process.send_signal(signal.SIGSTOP)
    return process


def run_in_turns(processes: list[subprocess.Popen[str]], slices: list[float]) -> list[float]:
    """The seconds for which each one ran."""
    seconds = [0.0] * len(processes)
    while running := [index for index, process in enumerate(processes) if process.poll() is None]:
        for index in running:
            started = time.perf_counter()
            processes[index].send_signal(signal.SIGCONT)
            try:
                processes[index].communicate(timeout=slices[index])
            except subprocess.TimeoutExpired:
                processes[index].send_signal(signal.SIGSTOP)
            seconds[index] += time.perf_counter() - started
    if any(process.returncode for process in processes):
        sys.exit("A run failed")
    return seconds


def run_round(args: argparse.Namespace, options: list[str], work: Path, slices: list[float]) -> list[tuple]:
    """Each run's words a second, and the last line of its log."""
    outputs = [work / f"out{index}" for index in range(len(args.checkouts))]
    processes = []
    try:
        for checkout, output in zip(args.checkouts, outputs, strict=True):
            paths = args.config.resolve(), output, args.corpus.resolve(), work / "cache"
            processes.append(start_paused(our_command(*paths, "--pretraining.max_epochs", 1, *options), checkout))
        seconds = run_in_turns(processes, slices)
    finally:
        for process in processes:
            process.kill()
    logs = [json.loads((output / "log.jsonl").read_text().splitlines()[-1]) for output in outputs]
    return [(log["nr_word"] / own, log) for log, own in zip(logs, seconds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("checkouts", type=Path, nargs="+", help="the ratios are to the first")
    parser.add_argument("--rounds", type=int, default=3)
    args, options = parser.parse_known_args()
    print_machine()
    rates = np.zeros((args.rounds, len(args.checkouts)))
    slices = [SLICE_SECONDS] * len(args.checkouts)
    with tempfile.TemporaryDirectory() as work:
        for number in range(args.rounds):
            rates[number], logs = zip(*run_round(args, options, Path(work), slices), strict=True)
            slices = list(SLICE_SECONDS * rates[number, 0] / rates[number])
    rows = [
        [
            str(checkout),
            f"{np.median(own):,.0f}",
            f"{np.median(ratios):.3f} ({ratios.min():.3f} to {ratios.max():.3f})",
            f"{log['valid_loss']:.4f}",
        ]
        for checkout, own, ratios, log in zip(args.checkouts, rates.T, rates.T / rates[:, 0], logs, strict=True)
    ]
    print_table(["checkout", "words a second", "ratio, median of the rounds", "validation loss"], rows)


if __name__ == "__main__":
    main()
