"""`report.html`: one offline page for one run or several."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from ..errors import InputError
from ..utils.files import write_file
from . import charts
from .charts import Chart, Point, Series
from .evaluation import Evaluation, parse_evaluation

REPORT = "report.html"
# Title, key in metrics.jsonl, key in log.jsonl, and whether the axis starts at zero.
_PLOTS = (
    ("Training loss", "loss", "epoch_loss", False),
    ("Validation loss", "valid_loss", "valid_loss", False),
    ("Learning rate", "learn_rate", "learn_rate", True),
    ("Words a second", "words_per_second", "words_per_second", True),
)


@dataclass(frozen=True)
class Run:
    name: str
    summary: dict[str, Any]
    # The points of each plot, by its key.
    points: dict[str, list[Point]]
    evaluation: Evaluation | None

    @property
    def best(self) -> Point | None:
        best = self.summary.get("best")
        for point in _points([best] if isinstance(best, dict) else [], "words", "valid_loss"):
            return point
        return min(self.points["valid_loss"], key=lambda point: point[1], default=None)


def write_report(folders: Sequence[Path]) -> Path:
    names = [folder.resolve().name for folder in folders]
    labels = names if len(set(names)) == len(names) else map(str, folders)
    runs = [_read_run(folder, label) for folder, label in zip(folders, labels, strict=True)]
    max_words = max(x for run in runs for points in run.points.values() for x, _ in points)
    plots = [
        Chart(
            title,
            [Series(n, run.points[key], run.best if key == "valid_loss" else None) for n, run in enumerate(runs)],
            max_words,
            from_zero,
        )
        for title, key, _, from_zero in _PLOTS
    ]
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    environment.filters.update(short=charts.short_number, number=_format_number)
    page = environment.get_template("report.html.j2").render(runs=runs, plots=plots, frame=charts)
    write_file(folders[0] / REPORT, page.encode(errors="replace"))
    return folders[0] / REPORT


def _read_run(folder: Path, name: str) -> Run:
    """The run may be in progress, or be one of `spacy pretrain`'s, which has only a log."""
    metrics, log = (_objects(_read(folder / file).split("\n")) for file in ("metrics.jsonl", "log.jsonl"))
    points = {
        key: _points(metrics, "words", key) if metrics else _points(log, "nr_word", log_key)
        for _, key, log_key, _ in _PLOTS
    }
    if not any(points.values()):
        raise InputError(f"{folder} holds no run to report on: it has no metrics.jsonl or log.jsonl with a loss in it.")
    summary, evaluation = (
        next(iter(_objects([_read(folder / file)])), {}) for file in ("summary.json", "evaluation.json")
    )
    return Run(name, summary, points, parse_evaluation(evaluation, folder))


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def _objects(texts: Sequence[str]) -> list[dict[str, Any]]:
    values = []
    for text in texts:
        with suppress(ValueError, RecursionError):
            values.append(json.loads(text))
    return [value for value in values if isinstance(value, dict)]


def _points(entries: Sequence[dict[str, Any]], x_key: str, y_key: str) -> list[Point]:
    pairs: list[Any] = [(entry.get(x_key), entry.get(y_key)) for entry in entries]
    return [pair for pair in pairs if all(map(_is_number, pair))]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e100 and math.isfinite(value)


def _format_number(value: Any, decimals: int = 0) -> str:
    return f"{value:,.{decimals}f}" if _is_number(value) else "–"
