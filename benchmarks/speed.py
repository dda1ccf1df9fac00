"""Words a second over one epoch: nlp-pretrain beside `spacy pretrain`, in one run. Run nothing else meanwhile.

Every program is timed from outside. The epoch runs from the line that announces training to the end of the
process, so it includes validation and saving. The command also includes start-up and our tokenising.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from common import ENVIRONMENT, our_command, print_machine, print_table, read_lines

from nlp_pretrain.utils.processes import available_cpus

SPACY_ON_OPENBLAS = """
from spacy.cli import setup_cli
from thinc.api import NumpyOps, set_current_ops
set_current_ops(NumpyOps(use_blis=False))
setup_cli()
"""
SHIPPED = "`spacy pretrain` as shipped"


@dataclass(frozen=True)
class Measurement:
    words: int
    epoch_rate: float
    command_rate: float
    megabytes: float


def measure(name: str, command: list[str], output: Path) -> Measurement:
    started = training_started = time.perf_counter()
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in process.stdout or ():
            if "total loss" in line.lower():
                training_started = time.perf_counter()
        _, status, usage = os.wait4(process.pid, 0)
    ended = time.perf_counter()
    if status or training_started == started:
        sys.exit(f"{name} failed")
    words = json.loads((output / "log.jsonl").read_text().splitlines()[-1])["nr_word"]
    shutil.rmtree(output)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    result = Measurement(words, words / (ended - training_started), words / (ended - started), megabytes)
    print(f"{name}: {result.epoch_rate:,.0f} words a second", file=sys.stderr, flush=True)
    return result


def variants(gpu_id: int, is_brief: bool) -> dict[str, list[object]]:
    if gpu_id >= 0:
        # Asked for by name, the fused engine stops rather than give way to the generic one.
        fused: list[object] = ["--run.engine", "fused", "--run.precision"]
        return {f"nlp-pretrain, precision {name}": [*fused, name] for name in ("fp32", "auto")}
    chosen: dict[str, list[object]] = {f"nlp-pretrain, {available_cpus()} threads": []}
    others = {"the same in fp32": ["--run.precision", "fp32"], "nlp-pretrain, one thread": ["--run.threads", 1]}
    return chosen if is_brief else chosen | others


def run(args: argparse.Namespace, work: Path) -> dict[str, list[Measurement]]:
    corpus, config, gpu_id = args.corpus, args.config, args.gpu_id
    output, cache, peer_corpus = work / "out", work / "cache", work / "corpus.jsonl"
    # spaCy can't read gzip.
    peer_corpus.write_bytes(b"".join(read_lines(corpus)[:: args.peer_share]))
    options = ["--gpu-id", str(gpu_id), "--pretraining.max_epochs"]
    peer = ["pretrain", str(config), str(output), "--paths.raw_text", str(peer_corpus), *options, "1"]
    peers = {SHIPPED: [sys.executable, "-m", "spacy", *peer]}
    if gpu_id < 0:
        peers["`spacy pretrain` on OpenBLAS"] = [sys.executable, "-c", SPACY_ON_OPENBLAS, *peer]
    results: dict[str, list[Measurement]] = {name: [] for name in peers}

    def run_ours() -> None:
        for name, variant in variants(gpu_id, args.brief).items():
            shutil.rmtree(cache)
            command = our_command(config, output, corpus, cache, *options, args.epochs, *variant)
            results.setdefault(name, []).append(measure(name, command, output))

    # The kernels are compiled once for an installation, so not on the clock.
    measure("warm-up", our_command(config, output, corpus, cache, *options, 1, "--run.max_steps", 1), output)
    # Our short runs stand before, between and after spaCy's long ones, to share the machine's moods.
    run_ours()
    for name, command in peers.items():
        results[name].append(measure(name, command, output))
        run_ours()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="JSON lines, plain or gzipped")
    parser.add_argument("config", type=Path)
    parser.add_argument("--peer-share", type=int, default=1, metavar="N", help="give spaCy only every Nth text")
    parser.add_argument("--gpu-id", type=int, default=-1, help="run both programs on this GPU")
    parser.add_argument("--epochs", type=int, default=1, help="ours, where one is too short to time")
    parser.add_argument("--brief", action="store_true", help="run ours only with its defaults")
    args = parser.parse_args()
    print_machine(args.gpu_id)
    with tempfile.TemporaryDirectory() as work:
        results = run(args, Path(work))
    shipped, rows = results[SHIPPED][0], []
    for name, runs in results.items():
        epoch, command = (sorted(getattr(each, rate) for each in runs) for rate in ("epoch_rate", "command_rate"))
        middle = len(runs) // 2
        spread = f" ({epoch[0]:,.0f} to {epoch[-1]:,.0f})" if middle else ""
        rows.append(
            [
                name,
                f"{runs[0].words:,}",
                f"{epoch[middle]:,.0f}{spread}",
                f"{epoch[middle] / shipped.epoch_rate:.1f}",
                f"{command[middle]:,.0f}",
                f"{command[middle] / shipped.command_rate:.1f}",
                f"{max(each.megabytes for each in runs):,.0f}",
            ]
        )
    print_table(["program", "words", "epoch, words/s", "ratio", "command, words/s", "ratio", "peak MB"], rows)


if __name__ == "__main__":
    main()
