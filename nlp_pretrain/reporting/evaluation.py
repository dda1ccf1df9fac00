"""`evaluation.json` as a table for the report. `evaluation/results.py` has its schema, but it may have been edited."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..utils.files import digest


@dataclass(frozen=True, kw_only=True)
class EvaluationRow:
    weights: str
    # The mean and the standard deviation of each metric.
    scores: list[tuple[float, float | None]]
    # Whether the file has changed or gone since it was evaluated.
    is_stale: bool


@dataclass(frozen=True, kw_only=True)
class EvaluationTable:
    steps: int
    seeds: int
    best: str
    metrics: list[str]
    rows: list[EvaluationRow]


def evaluation_table(content: Mapping[str, Any], folder: Path) -> EvaluationTable | None:
    """None if the content is empty or malformed."""
    with suppress(KeyError, TypeError, AttributeError):
        metrics = list(content["results"]["none"]["scores"])
        rows = []
        for name, result in content["results"].items():
            stats = [result["scores"][metric] for metric in metrics]
            is_in_folder = Path(name).name == name
            rows.append(
                EvaluationRow(
                    weights=name,
                    scores=[(each["mean"], each["deviation"]) for each in stats],
                    is_stale=is_in_folder and result["digest"] not in (None, _file_digest(folder / name)),
                )
            )
        return EvaluationTable(
            steps=content["steps"], seeds=content["seeds"], best=content["best"], metrics=metrics, rows=rows
        )
    return None


def _file_digest(path: Path) -> str:
    """Empty if the file can't be read."""
    with suppress(OSError, ValueError):
        return digest(path.read_bytes()) if path.is_file() else ""
    return ""
