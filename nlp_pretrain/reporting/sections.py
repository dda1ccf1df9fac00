"""The report's sections on one run's results. The files may have been edited, so a malformed part is left out."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from markupsafe import Markup

from .charts import Chart, Series
from .description import stages_table
from .drawings import draw
from .errors import ErrorSection, error_section
from .evaluation import curve_table, label_tables, results_table, row_name, worse_labels_line
from .labels import unscored_line
from .scores import next_step_line, score_table, source_change_tables
from .tables import Table

_Part = TypeVar("_Part")


@dataclass(frozen=True, kw_only=True)
class Sections:
    stages: Table | None
    scores: Table | None
    unscored: str | None
    source_changes: list[Table] | None
    verdict: str | None
    warnings: list[str] | None
    results: Table | None
    worse_labels: str | None
    labels: list[Table] | None
    errors: ErrorSection | None
    next_step: str | None
    curve: Table | None
    curve_chart: Chart | None
    # For each example: each annotator's name, with its drawings.
    examples: list[list[tuple[str, list[Markup]]]] | None


def run_sections(
    summary: Mapping[str, Any], evaluation: Mapping[str, Any], errors: Mapping[str, Any], folder: Path
) -> Sections:
    """`errors` are the run's own. Those of an evaluation are on more texts, which the run has never seen."""
    return Sections(
        stages=_unless_malformed(lambda: stages_table(summary)),
        scores=_unless_malformed(lambda: score_table(summary)),
        unscored=_unless_malformed(lambda: unscored_line(summary)),
        source_changes=_unless_malformed(lambda: source_change_tables(summary)),
        verdict=_unless_malformed(lambda: str(evaluation["verdict"]["text"])),
        warnings=_unless_malformed(lambda: list(map(str, evaluation["warnings"]))),
        results=_unless_malformed(lambda: results_table(evaluation, folder)),
        worse_labels=_unless_malformed(lambda: worse_labels_line(evaluation)),
        labels=_unless_malformed(lambda: list(label_tables(evaluation))),
        errors=_unless_malformed(lambda: error_section(evaluation["errors"], "development texts of the evaluation"))
        or _unless_malformed(lambda: error_section(errors, "texts that the run chose by")),
        next_step=_unless_malformed(lambda: next_step_line(summary)),
        curve=_unless_malformed(lambda: curve_table(evaluation["curve"])),
        curve_chart=_unless_malformed(lambda: _curve_chart(evaluation["curve"])),
        examples=_unless_malformed(lambda: _examples(evaluation)),
    )


def _unless_malformed(build: Callable[[], _Part]) -> _Part | None:
    with suppress(LookupError, TypeError, AttributeError, ValueError, ArithmeticError):
        return build()
    return None


def _curve_chart(curve: Mapping[str, Any]) -> Chart:
    arms = {"labels_alone": ("labels alone", 7), "with_run": ("with the run", 0)}
    series = [
        Series(
            name=name, colour=colour, points=[(float(p["examples"]), float(p[arm]["mean"])) for p in curve["points"]]
        )
        for arm, (name, colour) in arms.items()
    ]
    return Chart("Score", series, x_label="labelled examples", from_zero=False)


def _examples(evaluation: Mapping[str, Any]) -> list[list[tuple[str, list[Markup]]]]:
    verdict = evaluation["verdict"]
    names = {
        "reference": "Your labels",
        "before": f"Before: {row_name(verdict['against'])}",
        "after": f"After: {row_name(verdict['ours'])}",
    }
    return [[(name, draw(example[key])) for key, name in names.items()] for example in evaluation["examples"]]
