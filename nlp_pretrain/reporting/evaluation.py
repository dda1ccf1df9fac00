"""`evaluation.json`, as the report shows it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..utils.files import digest


@dataclass(frozen=True)
class Row:
    weights: str
    # The mean and the deviation of each metric.
    scores: list[tuple[Any, Any]]
    # Whether the file has changed or gone since it was evaluated.
    is_stale: bool


@dataclass(frozen=True)
class Evaluation:
    steps: Any
    seeds: Any
    best: Any
    metrics: list[str]
    rows: list[Row]


def parse_evaluation(content: dict[str, Any], folder: Path) -> Evaluation | None:
    with suppress(KeyError, TypeError, AttributeError):
        metrics = list(content["results"]["none"]["scores"])
        rows = [
            Row(
                name,
                [(result["scores"][metric]["mean"], result["scores"][metric]["deviation"]) for metric in metrics],
                Path(name).name == name and result["digest"] not in (None, _digest(folder / name)),
            )
            for name, result in content["results"].items()
        ]
        return Evaluation(content["steps"], content["seeds"], content["best"], metrics, rows)
    return None


def _digest(path: Path) -> str:
    with suppress(OSError, ValueError):
        return digest(path.read_bytes()) if path.is_file() else ""
    return ""
