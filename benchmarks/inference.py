"""`apply` beside stock `nlp.pipe`, in one run, and what its precision and its scores are worth. Run nothing else.

Ours is the whole command, timed from outside, with the kernels compiled. The peers are timed on an even sample of the
texts, once the pipeline is loaded, and write nothing.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from os import environ
from pathlib import Path

import numpy as np
import psutil
import spacy
from common import ENVIRONMENT, print_machine, print_table, read_lines
from pipelines import score
from spacy.tokens import DocBin
from thinc.api import NumpyOps, set_current_ops

import nlp_pretrain
from nlp_pretrain.data.tokenising.chunks import enlarge_cache
from nlp_pretrain.inference.tokenising import make_doc
from nlp_pretrain.scoring.calibration import calibration_error


def pipe_rate(model: str, texts: list[str], kind: str) -> float:
    set_current_ops(NumpyOps(use_blis=kind != "openblas"))
    nlp = nlp_pretrain.load(model) if kind == "ours" else spacy.load(model)
    started_at = time.perf_counter()
    docs = nlp.pipe(texts, n_process=2, batch_size=128) if kind == "processes" else nlp.pipe(texts)
    return sum(map(len, docs)) / (time.perf_counter() - started_at)


def tokenise(model: str, texts: list[str]) -> tuple[int, float]:
    nlp = spacy.load(model)
    enlarge_cache(nlp)
    started_at = time.perf_counter()
    return sum(len(make_doc(nlp, text)) for text in texts), time.perf_counter() - started_at


def run_apply(model: str, corpus: Path, options: list[str]) -> tuple[float, float, float]:
    """Its seconds, its processes' seconds, and their peak memory in MB, in which shared pages count once."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "nlp_pretrain", "apply", model, corpus, Path(scratch) / "out.jsonl", *options]
        before, started_at, peak = psutil.Process().cpu_times(), time.perf_counter(), 0
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while True:
                try:
                    assert process.wait(0.5) == 0
                    break
                except psutil.TimeoutExpired:
                    peak = max(peak, sum(map(_memory, [process, *process.children()])))
        seconds, after = time.perf_counter() - started_at, psutil.Process().cpu_times()
    return seconds, sum(after[2:4]) - sum(before[2:4]), peak / 1e6


def _memory(process: psutil.Process) -> int:
    try:
        return int(process.memory_full_info().pss)
    except psutil.Error:
        return 0


def print_speed(model: str, corpus: Path, peer_words: int, options: list[str]) -> None:
    texts = [json.loads(line)["text"] for line in read_lines(corpus)]
    nlp_pretrain.load(model)
    seconds, cpu_seconds, megabytes = run_apply(model, corpus, options)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        words, tokenising = process.submit(tokenise, model, texts).result()
    sample = texts[:: max(1, words // peer_words)]
    peers = {"`nlp.pipe`": "stock", "`n_process=2`": "processes", "on OpenBLAS": "openblas", "`load().pipe`": "ours"}
    rates = {}
    for name, kind in peers.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            rates[name] = process.submit(pipe_rate, model, texts if kind == "ours" else sample, kind).result()
    rates["`apply`, the whole command"] = words / seconds
    stock = rates["`nlp.pipe`"]
    print_table(
        ["", "words a second", "against `nlp.pipe`"],
        ([name, f"{rate:,.0f}", f"{rate / stock:.1f}"] for name, rate in rates.items()),
    )
    print(f"\n{words:,} words in {seconds:.1f} s and {megabytes:.0f} MB.", end=" ")
    print(f"Tokenising is {tokenising / cpu_seconds:.0%} of the command's {cpu_seconds:.1f} CPU seconds.\n")


def print_quality(model: str, test: Path) -> None:
    stock = score(spacy.load(model), test)
    rows = []
    for precision in ("auto", "int8"):
        ours = score(nlp_pretrain.load(model, precision=precision), test)
        name = min(stock, key=lambda name: ours[name] - stock[name])
        rows.append([precision, name, f"{100 * (ours[name] - stock[name]):+.2f}"])
    print_table(["precision", "the score that loses most", "points"], rows)
    nlp = nlp_pretrain.load(model)
    references = list(DocBin().from_disk(test).get_docs(nlp.vocab))
    judged = []
    for doc, reference in zip(nlp.pipe(each.text for each in references), references, strict=True):
        if doc.cats and reference.cats:
            best = max(doc.cats, key=doc.cats.__getitem__)
            judged.append((doc.cats[best], reference.cats.get(best, 0)))
        truth = {(span.start_char, span.end_char, span.label_) for span in reference.ents}
        for span in doc.ents if reference.has_annotation("ENT_IOB") else ():
            judged.append((span._.score, (span.start_char, span.end_char, span.label_) in truth))
    if judged:
        scores, is_right = np.array(judged).T
        print(f"\nCalibration error {calibration_error(scores, is_right):.3f}", end=": ")
        print(f"{len(scores):,} answers, with a mean score of {scores.mean():.2f}, and {is_right.mean():.0%} right.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --run.precision, go to apply.")
    parser.add_argument("model", help="a trained pipeline")
    parser.add_argument("--corpus", type=Path, help="JSON lines, to measure the speed on")
    parser.add_argument("--test", type=Path, help="a .spacy file that the pipeline has never seen, to score it on")
    parser.add_argument("--peer-words", type=int, default=200_000)
    arguments, options = parser.parse_known_args()
    print_machine()
    environ.clear()
    environ.update(ENVIRONMENT)
    if arguments.corpus:
        print_speed(arguments.model, arguments.corpus, arguments.peer_words, options)
    if arguments.test:
        print_quality(arguments.model, arguments.test)


if __name__ == "__main__":
    main()
