"""Downstream score against minutes of pretraining: nlp-pretrain beside `spacy pretrain`. Run nothing else meanwhile.

Minutes are the wall clock of the whole command, with an empty cache. Each finished measurement is kept in the work
folder, so the same command continues an interrupted benchmark, adds marks to a finished one, or only redraws.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, dataclass, field
from multiprocessing import get_context
from pathlib import Path

from common import ENVIRONMENT, our_command, print_machine, print_table, read_lines
from quality_plot import draw
from quality_scorers import Evaluate, Script

from nlp_pretrain.utils.files import write_file

NONE, SPACY, OURS = "no pretraining", "spacy pretrain", "nlp-pretrain"
# In batches. At spaCy's speed, it is a save every second or two.
SPACY_SAVE_EVERY = 2


@dataclass
class Measurement:
    series: str
    mark: float
    minutes: float
    words: int
    # By the scorer's description, then by metric.
    scores: dict[str, dict[str, float]] = field(default_factory=dict)


class Ledger:
    """The work folder: the measurements so far, and their weights."""

    def __init__(self, folder: Path, inputs: dict[str, str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._inputs, self._path = folder, inputs, folder / "measurements.json"
        saved = json.loads(self._path.read_text()) if self._path.exists() else {"inputs": inputs, "measurements": []}
        if saved["inputs"] != inputs:
            sys.exit(f"{folder} holds measurements of other inputs: {saved['inputs']}")
        self.measurements = [Measurement(**each) for each in saved["measurements"]] or [Measurement(NONE, 0, 0, 0)]

    def missing(self, series: str, marks: list[float]) -> list[float]:
        return sorted(set(marks) - {each.mark for each in self.measurements if each.series == series})

    def weights(self, of: Measurement) -> Path | None:
        return None if of.series == NONE else self.folder / f"{of.series}, {of.mark:g} minutes.bin"

    def add(self, measurement: Measurement, weights: Path) -> None:
        shutil.copyfile(weights, self.weights(measurement))
        self.measurements.append(measurement)
        self.save()
        print(f"{measurement.series}: {measurement.words:,} words in {measurement.minutes:.2f} min", file=sys.stderr)

    def save(self) -> None:
        content = {"inputs": self._inputs, "measurements": [asdict(each) for each in self.measurements]}
        write_file(self._path, json.dumps(content, indent=2).encode())


def run(command: list[object]) -> None:
    subprocess.run(list(map(str, command)), env=ENVIRONMENT, stdout=subprocess.DEVNULL, check=True)


def pretrain_ours(ledger: Ledger, series: str, marks: list[float], args: argparse.Namespace) -> None:
    if not (marks := ledger.missing(series, marks)):
        return
    with tempfile.TemporaryDirectory() as scratch:
        config, output, cache = (Path(scratch, name) for name in ("config.cfg", "out", "cache"))
        teacher = ["--teacher", args.teacher] * (series != OURS)
        run([sys.executable, "-m", "nlp_pretrain", "init", config, "--from", args.config, *teacher])
        # The kernels are compiled, and a teacher is downloaded, once for an installation: so not on the clock.
        run(our_command(config, output, args.corpus, cache, "--run.max_words", 10_000))
        for mark in marks:
            shutil.rmtree(cache)
            shutil.rmtree(output)
            started = time.perf_counter()
            run(our_command(config, output, args.corpus, cache, "--run.max_minutes", mark))
            minutes = (time.perf_counter() - started) / 60
            words = json.loads((output / "summary.json").read_text())["words"]
            ledger.add(Measurement(series, mark, minutes, words), output / "model-best.bin")


def pretrain_spacy(ledger: Ledger, marks: list[float], args: argparse.Namespace) -> None:
    """One run serves every mark, since its learning rate doesn't depend on its length."""
    if not (marks := ledger.missing(SPACY, marks)):
        return
    with tempfile.TemporaryDirectory() as scratch:
        corpus, output = Path(scratch, "corpus.jsonl"), Path(scratch, "out")
        # spaCy can't read gzip.
        corpus.write_bytes(b"".join(read_lines(args.corpus)))
        options = ["--paths.raw_text", corpus, "--pretraining.n_save_every", SPACY_SAVE_EVERY]
        command = [sys.executable, "-m", "spacy", "pretrain", *map(str, [args.config, output, *options])]
        started = time.perf_counter()
        with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as process:
            try:
                for save in follow(output / "log.jsonl", process):
                    minutes, weights = (time.perf_counter() - started) / 60, output / f"model{save['epoch']}.temp.bin"
                    while marks and minutes >= marks[0]:
                        ledger.add(Measurement(SPACY, marks.pop(0), minutes, save["nr_word"]), weights)
                    if not marks:
                        return
            finally:
                process.kill()
    sys.exit(f"spacy pretrain ended before {marks[0]:g} minutes")


def follow(log: Path, process: subprocess.Popen) -> Iterator[dict]:
    """Each save as it is logged, which is when its file is whole and the next is furthest off."""
    size = 0
    while process.poll() is None:
        time.sleep(0.02)
        if log.exists() and log.stat().st_size > size and (content := log.read_bytes()).endswith(b"\n"):
            size = len(content)
            yield json.loads(content.splitlines()[-1])


def score(ledger: Ledger, wanted: list[Measurement], scorer: Evaluate | Script, at_once: int) -> None:
    with ProcessPoolExecutor(at_once, get_context("spawn")) as pool:
        jobs = {pool.submit(scorer, ledger.weights(each)): each for each in wanted if str(scorer) not in each.scores}
        try:
            for job in as_completed(jobs):
                jobs[job].scores[str(scorer)] = scores = job.result()
                ledger.save()
                print(f"{jobs[job].series}, {jobs[job].mark:g} min: {scores}", file=sys.stderr)
        finally:
            pool.shutdown(cancel_futures=True)


def present(measurements: list[Measurement], scorer: str, args: argparse.Namespace) -> None:
    metrics = list(measurements[0].scores[scorer])
    rows = [
        [each.series, f"{each.minutes:.2f}", f"{each.words:,}", *(f"{each.scores[scorer][m]:.1f}" for m in metrics)]
        for each in measurements
    ]
    print_table(["pretraining", "minutes", "words", *metrics], rows)
    if args.metric not in metrics:
        sys.exit(f"--metric must be one of {', '.join(metrics)}")
    curves: dict[str, list[tuple[float, float]]] = {}
    for each in measurements:
        curves.setdefault(each.series, []).append((each.minutes, each.scores[scorer][args.metric]))
    [(_, level)] = curves.pop(NONE)
    draw(curves, (NONE, level), args.title or args.metric, args.plot)
    print(f"\nScored by {scorer}. Drew {args.plot}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    minutes = {"type": float, "nargs": "+", "metavar": "MINUTES"}
    parser.add_argument("corpus", type=Path, help="JSON lines, plain or gzipped")
    parser.add_argument("config", type=Path, help="spaCy's config, with its [pretraining] block")
    parser.add_argument("train", type=Path, help="a labelled .spacy file to train on")
    parser.add_argument("dev", type=Path, help="one to score on")
    parser.add_argument("--marks", **minutes, default=[0.25, 0.5, 1, 2, 4])
    parser.add_argument("--spacy-marks", **minutes, help="if spaCy's are to differ")
    parser.add_argument("--teacher", metavar="MODEL", help="add a series that learns from this encoder")
    parser.add_argument("--teacher-marks", **minutes, default=[5, 20])
    parser.add_argument("--seeds", type=int, default=3, help="how many times to train from each set of weights")
    parser.add_argument("--steps", type=int, default=600, help="how long to train each time, as in `evaluate`")
    parser.add_argument("--scorer", type=Path, metavar="SCRIPT", help=Script.__doc__)
    parser.add_argument("--at-once", type=int, default=2, metavar="N", help="how many sets of weights to score at once")
    parser.add_argument("--metric", default="dep_las", help="the score to plot")
    parser.add_argument("--title", help="the plot's name for it")
    parser.add_argument("--work", type=Path, default=Path("build/quality"), help="where the measurements are kept")
    parser.add_argument("--plot", type=Path, default=Path("docs/score.svg"))
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    inputs = {name: getattr(args, name).resolve() for name in ("corpus", "config", "train", "dev")}
    for path in filter(None, [*inputs.values(), args.scorer]):
        if not path.exists():
            sys.exit(f"{path} does not exist")
    print_machine()
    ledger = Ledger(args.work.resolve(), {name: str(path) for name, path in inputs.items()})
    marks = {NONE: [0], SPACY: args.spacy_marks or args.marks, OURS: args.marks}
    pretrain_spacy(ledger, marks[SPACY], args)
    pretrain_ours(ledger, OURS, marks[OURS], args)
    if args.teacher:
        with_teacher = f"{OURS} + {Path(args.teacher).name}"
        marks[with_teacher] = args.teacher_marks
        pretrain_ours(ledger, with_teacher, marks[with_teacher], args)
    by_mark = sorted(ledger.measurements, key=lambda each: each.mark)
    wanted = [each for series in marks for each in by_mark if each.series == series and each.mark in marks[series]]
    task = inputs["config"], inputs["train"], inputs["dev"], args.seeds
    scorer = Script(*task, args.scorer) if args.scorer else Evaluate(*task, args.steps)
    score(ledger, wanted, scorer, args.at_once)
    present(wanted, str(scorer), args)


if __name__ == "__main__":
    main()
