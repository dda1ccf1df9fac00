"""`report.html`: one offline page for one run or several."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader

from ..config.migration import JsonObject, metrics_from_log, migrate_evaluation, migrate_summary
from ..errors import InputError
from ..utils.files import write_file
from . import charts
from .charts import Chart, Point, Series
from .description import Description, describe_run
from .sections import Sections, run_sections

REPORT = "report.html"


@dataclass(frozen=True, kw_only=True)
class _Plot:
    title: str
    # The plotted value's key in `metrics.jsonl`.
    key: str
    # A loss has no natural zero, and an axis for each objective.
    is_loss: bool = False


_PLOTS = (
    _Plot(title="Training loss", key="loss", is_loss=True),
    _Plot(title="Validation loss", key="valid_loss", is_loss=True),
    _Plot(title="Learning rate", key="learn_rate"),
    _Plot(title="Words a second", key="words_per_second"),
)


@dataclass(frozen=True, kw_only=True)
class _Run:
    name: str
    summary: JsonObject
    # The (words, value) points of each plot, by its key.
    points: dict[str, list[Point]]
    description: Description
    sections: Sections

    @property
    def best(self) -> Point | None:
        """The best weights' words and validation loss: from the summary, or else the lowest that is plotted."""
        best = self.summary.get("best")
        if isinstance(best, dict) and (points := _points([best], "words", "valid_loss")):
            return points[0]
        return min(self.points["valid_loss"], key=lambda point: point[1], default=None)


def write_report(folders: Sequence[Path]) -> Path:
    """Write the page to the first folder, and return its path."""
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = [str(folder) for folder in folders]
    runs = [_read_run(folder, name) for folder, name in zip(folders, names, strict=True)]
    plots = [chart for plot in _PLOTS for chart in _charts(plot, runs)]
    environment = Environment(loader=PackageLoader(__package__, ""), autoescape=True, trim_blocks=True)
    environment.filters.update(short=charts.short_number, number=_format_number)
    page = environment.get_template("report.html.j2").render(runs=runs, plots=plots, frame=charts)
    write_file(folders[0] / REPORT, page.encode(errors="replace"))
    return folders[0] / REPORT


def _charts(plot: _Plot, runs: Sequence[_Run]) -> Iterator[Chart]:
    groups: dict[str, list[int]] = {}
    for index, run in enumerate(runs):
        groups.setdefault(run.description.loss_key if plot.is_loss else "", []).append(index)
    for indices in groups.values():
        series = [
            Series(
                name=runs[index].name,
                colour=index,
                points=runs[index].points[plot.key],
                marked=runs[index].best if plot.key == "valid_loss" else None,
            )
            for index in indices
        ]
        title = f"{plot.title}: {runs[indices[0]].description.objective}" if len(groups) > 1 else plot.title
        yield Chart(title, series, x_label="words trained", from_zero=not plot.is_loss)


def _read_run(folder: Path, name: str) -> _Run:
    """The run may be in progress."""
    metrics = _read_json_lines(folder / "metrics.jsonl") or metrics_from_log(_read_json_lines(folder / "log.jsonl"))
    points = {plot.key: _points(metrics, "words", plot.key) for plot in _PLOTS}
    if not any(points.values()):
        raise InputError(f"{folder} holds no run to report on: it has no metrics.jsonl or log.jsonl with a loss in it.")
    summary, evaluation = _read_json(folder / "summary.json"), _read_json(folder / "evaluation.json")
    migrate_summary(summary)
    migrate_evaluation(evaluation)
    return _Run(
        name=name,
        summary=summary,
        points=points,
        description=describe_run(folder),
        sections=run_sections(summary, evaluation, _read_json(folder / "errors.json"), folder),
    )


def _read_json(path: Path) -> JsonObject:
    """Empty if the file is missing or malformed."""
    return _parse_object(_read_text(path)) or {}


def _read_json_lines(path: Path) -> list[JsonObject]:
    """Malformed lines are left out."""
    return [entry for entry in map(_parse_object, _read_text(path).split("\n")) if entry is not None]


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def _parse_object(text: str) -> JsonObject | None:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(text), dict):
            return value
    return None


def _points(entries: Sequence[JsonObject], x_key: str, y_key: str) -> list[Point]:
    return [
        (entry[x_key], entry[y_key])
        for entry in entries
        if _is_number(entry.get(x_key)) and _is_number(entry.get(y_key))
    ]


def _is_number(value: object) -> bool:
    """Finite, and small enough that the axes' arithmetic can't overflow."""
    return isinstance(value, int | float) and abs(value) < 1e100 and math.isfinite(value)


def _format_number(value: object, decimals: int = 0) -> str:
    return f"{value:,.{decimals}f}" if _is_number(value) else "–"
