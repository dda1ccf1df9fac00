"""Training a whole pipeline on labels alone: our command beside stock `nlp.update`, in one run. Run nothing else.

Ours is timed from outside, with an empty cache. spaCy's time is that of its updates alone, on a sample of the labels.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from os import environ
from pathlib import Path

from common import ENVIRONMENT, print_machine, print_table
from pipelines import score
from spacy.training import Corpus
from spacy.training.batchers import minibatch_by_words
from spacy.util import load_config, load_model_from_config
from thinc.api import NumpyOps, set_current_ops

BATCH_WORDS = 1000


def stock_rate(config: Path, train: Path, words: int, use_blis: bool) -> float:
    set_current_ops(NumpyOps(use_blis=use_blis))
    nlp = load_model_from_config(load_config(config), auto_fill=True)
    examples = list(Corpus(train)(nlp))
    random.Random(0).shuffle(examples)
    optimizer = nlp.initialize(lambda: examples)
    done = 0
    started_at = time.perf_counter()
    for batch in minibatch_by_words(examples, BATCH_WORDS):
        nlp.update(batch, drop=nlp.config["training"]["dropout"], sgd=optimizer)
        if (done := done + sum(map(len, batch))) >= words:
            break
    return done / (time.perf_counter() - started_at)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options, such as --run.precision, go to our run."
    )
    parser.add_argument("config", type=Path, help="a config for spacy train")
    parser.add_argument("train", type=Path, help="a .spacy file")
    parser.add_argument("test", type=Path, help="a .spacy file, which the run never sees")
    parser.add_argument("--words", type=int, default=4_000_000)
    parser.add_argument("--peer-words", type=int, default=50_000)
    arguments, options = parser.parse_known_args()
    print_machine()
    environ.clear()
    environ.update(ENVIRONMENT)
    rates = {}
    for name, use_blis in {"`nlp.update` as shipped": True, "`nlp.update` on OpenBLAS": False}.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            peer = process.submit(stock_rate, arguments.config, arguments.train, arguments.peer_words, use_blis)
            rates[name] = peer.result()

    with tempfile.TemporaryDirectory() as scratch:
        config, output, cache = (Path(scratch) / name for name in ("config.cfg", "out", "cache"))
        command = [sys.executable, "-m", "nlp_pretrain"]
        subprocess.run([*command, "init", config, "--from", arguments.config, "--train", arguments.train], check=True)
        options += ["--run.max_words", str(arguments.words), "--run.max_minutes", "null", "--run.cache_dir", str(cache)]
        started_at = time.perf_counter()
        subprocess.run([*command, config, output, *options], check=True)
        seconds = time.perf_counter() - started_at
        summary = json.loads((output / "summary.json").read_bytes())
        scores = score(output / "pipeline", arguments.test)
    shipped, on_openblas = rates.values()
    rates["nlp-pretrain, the whole command"] = summary["words"] / seconds
    rates["nlp-pretrain, training and validation"] = summary["words"] / summary["seconds"]
    print()
    print_table(
        ["", "words a second", "against spaCy", "against spaCy on OpenBLAS"],
        ([name, f"{rate:,.0f}", f"{rate / shipped:.1f}", f"{rate / on_openblas:.1f}"] for name, rate in rates.items()),
    )
    print()
    print_table(list(scores), [[f"{100 * value:.1f}" for value in scores.values()]])


if __name__ == "__main__":
    main()
