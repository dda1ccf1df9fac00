"""Accuracy against speed at inference, for each preset and for their teacher. Run nothing else meanwhile.

All presets learn from the same annotations. Finished runs are kept in the work folder, as in recipes.py.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import spacy
from common import print_machine, print_table
from matplotlib import rc_context
from matplotlib.figure import Figure
from pipelines import score
from quality_plot import COLOURS, GREY, STYLE
from recipes import train
from spacy.tokens import DocBin

from nlp_pretrain.recipes.options import PRESETS


def words_per_second(pipeline: Path, test: Path) -> float:
    """Of stock spaCy, which uses one core, with tokenising. The best of three."""
    nlp = spacy.load(pipeline)
    texts = [doc.text for doc in DocBin().from_disk(test).get_docs(nlp.vocab)]

    def measure() -> float:
        started_at = time.perf_counter()
        return sum(map(len, nlp.pipe(texts))) / (time.perf_counter() - started_at)

    return max(measure() for _ in range(3))


@rc_context(STYLE)
def draw(points: Mapping[str, tuple[float, float]], title: str, path: Path) -> None:
    """Each point is a speed and a score."""
    figure = Figure(figsize=(6.4, 3.3))
    axes = figure.subplots()
    axes.grid(axis="y", color=GREY, alpha=0.2)
    axes.set_xlabel("words a second at inference")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_title(title, loc="left", fontsize=12)
    axes.plot(*zip(*(points[name] for name in PRESETS), strict=True), color=COLOURS[1], linewidth=2.2)
    for name, point in points.items():
        colour = COLOURS[name in PRESETS]
        axes.plot(*point, color=colour, marker="o", markersize=6)
        axes.annotate(f"{point[1]:.1f}  {name}", point, (7, 5), textcoords="offset points", color=colour, weight="bold")
    axes.margins(x=0.18, y=0.15)
    axes.set_xlim(left=0)
    figure.savefig(path, transparent=True, bbox_inches="tight", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --teacher, go to init.")
    parser.add_argument("corpus", type=Path, help="the raw text")
    parser.add_argument("test", type=Path, help="a .spacy file")
    parser.add_argument("--words", type=int, required=True, help="to pretrain on, and then to train on")
    parser.add_argument("--annotated-words", type=int, required=True)
    parser.add_argument("--overrides", type=shlex.split, default=[], help="for every run, in quotes")
    parser.add_argument("--metric", default="dep_las")
    parser.add_argument("--title", help="the plot's name for it")
    parser.add_argument("--work", type=Path, default=Path("build/recipes"))
    parser.add_argument("--plot", type=Path, default=Path("docs/presets.svg"))
    arguments, init_options = parser.parse_known_args()
    print_machine()

    def run(preset: str, words: int, *options: object) -> Path:
        config = arguments.work / f"{preset}.cfg"
        arguments.work.mkdir(parents=True, exist_ok=True)
        init = [sys.executable, "-m", "nlp_pretrain", "init", config, "--overwrite", "--preset", preset, *init_options]
        subprocess.run(init, stdout=subprocess.DEVNULL, check=True)
        budget = ["--run.max_words", words, "--run.student.pretrain_words", words]
        data = ["--run.teacher.max_words", arguments.annotated_words, "--run.student.held_out_share", 0]
        return train(config, arguments.corpus, arguments.work, *budget, *data, *arguments.overrides, *options)

    pipelines = {preset: run(preset, arguments.words) / "pipeline" for preset in PRESETS}
    points = {
        preset: (words_per_second(pipeline, arguments.test), 100 * score(pipeline, arguments.test)[arguments.metric])
        for preset, pipeline in pipelines.items()
    }
    # A run scores its teacher on the development set, and doesn't choose it by that. This run's student is not used.
    summary = json.loads((run("small", 1, "--paths.dev", arguments.test) / "summary.json").read_bytes())
    points["teacher, on all cores"] = (
        summary["pipeline"]["teacher_words_per_second"],
        100 * summary["teacher_scores"][arguments.metric],
    )
    rows = ([name, f"{speed:,.0f}", f"{value:.1f}"] for name, (speed, value) in points.items())
    print_table(["", "words a second", arguments.metric], rows)
    draw(points, arguments.title or arguments.metric, arguments.plot)


if __name__ == "__main__":
    main()
