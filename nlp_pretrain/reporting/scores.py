"""The table that ends a pipeline run."""

from collections.abc import Iterator, Mapping
from typing import Any

from ..utils.stats import format_score
from .labels import change_tables, unscored_line
from .tables import Table

_SCORED_ON = {
    "dev": "Scores on the {:,} development texts. The run chose by them, so new texts may score lower",
    "held_out": "Scores on {:,} held-out texts. The run chose by them, and so few give only a rough figure",
    "annotations": "There are no labels, and so no true score. This is the agreement with the annotations of {:,} "
    "held-out texts",
}
_NEXT_STEPS = {"labels": "more labels", "text": "more text", "time": "more time", "teacher": "another teacher"}


def score_table(summary: Mapping[str, Any]) -> Table:
    """From the content of `summary.json`. Its note says what the scores are on."""
    pipeline = summary["pipeline"]
    metrics = pipeline["metrics"]
    errors, weighted = summary["standard_errors"], summary["weighted_scores"]
    # One metric is its own weighted score.
    columns = [*metrics, "score"] if weighted and len(metrics) > 1 else metrics

    def cells(name: str, key: str, speed: float | None) -> list[str]:
        scores = {"score": weighted.get(key), **(summary[key] or {})}
        own = errors.get(key, {})
        values = ("" if scores.get(each) is None else format_score(scores[each], own.get(each)) for each in columns)
        return [name, *values, f"{speed:,.0f}" if speed else ""]

    rows = [
        cells(name, key, speed)
        for name, key, speed in [
            ("labels alone", "baseline_scores", None),
            ("before self-training", "first_fit_scores", None),
            ("before adapting", "source_scores", None),
            ("teacher", "teacher_scores", pipeline["teacher_words_per_second"]),
            (
                "agreement" if pipeline["scored_on"] == "annotations" else "pipeline",
                "scores",
                pipeline["words_per_second"],
            ),
        ]
        if summary[key] or speed
    ]
    note = _SCORED_ON.get(pipeline["scored_on"], "").format(pipeline["scored_texts"])
    note += " (± one standard error)" if note and errors else ""
    if "last_fit" in summary["stages"]:
        note += ". The pipeline learned them too, after this"
    return Table(["", *columns, "words/s"], rows, note)


def next_step_line(summary: Mapping[str, Any]) -> str:
    step = summary["next_step"]
    had_teacher = summary["teacher_scores"] or "teacher_not_used" in summary["warnings"]
    name = "a teacher" if step["kind"] == "teacher" and not had_teacher else _NEXT_STEPS[step["kind"]]
    return f"What would help most: {name}. {step['reason']}."


def source_change_tables(summary: Mapping[str, Any]) -> list[Table]:
    return list(change_tables(summary, "the run's pipeline"))


def score_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    pipeline = summary["pipeline"]
    table = score_table(summary)
    if table.note:
        yield f"{table.note}:"
    yield from table.lines()
    if (agreement := pipeline["agreement"]) and pipeline["scored_on"] != "annotations":
        errors = summary["standard_errors"].get("agreement", {})
        listed = ", ".join(f"{metric} {format_score(value, errors.get(metric))}" for metric, value in agreement.items())
        yield f"The components with no labels agree with the annotations: {listed}"
    if unscored := unscored_line(summary):
        yield unscored
    for changes in source_change_tables(summary):
        yield from ["", *changes.lines(), changes.note]
