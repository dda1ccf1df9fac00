"""The table that ends a pipeline run."""

from collections.abc import Iterator, Mapping
from typing import Any

from .tables import Table

_SCORED_ON = {
    "dev": "Scores on the {:,} development texts. The run chose by them, so new texts may score lower",
    "held_out": "Scores on {:,} held-out texts. The run chose by them, and so few give only a rough figure",
    "annotations": "With no labels to score on, this is the agreement with the annotations of {:,} held-out texts",
}


def score_table(summary: Mapping[str, Any]) -> Table:
    """From the content of `summary.json`. Its note says what the scores are on."""
    pipeline = summary["pipeline"]
    metrics = pipeline["metrics"]

    def cells(name: str, scores: Mapping[str, Any] | None, speed: float | None) -> list[str]:
        values = [(scores or {}).get(metric) for metric in metrics]
        return [
            name,
            *("" if each is None else f"{100 * each:.1f}" for each in values),
            f"{speed:,.0f}" if speed else "",
        ]

    rows = [
        cells(name, summary[key], speed)
        for name, key, speed in [
            ("labels alone", "baseline_scores", None),
            ("before self-training", "first_fit_scores", None),
            ("before adapting", "source_scores", None),
            ("teacher", "teacher_scores", pipeline["teacher_words_per_second"]),
            ("pipeline", "scores", pipeline["words_per_second"]),
        ]
        if summary[key] or speed
    ]
    note = _SCORED_ON.get(pipeline["scored_on"], "").format(pipeline["scored_texts"])
    return Table(["", *metrics, "words/s"], rows, note)


def score_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    pipeline = summary["pipeline"]
    table = score_table(summary)
    if table.note:
        yield f"{table.note}:"
    yield from table.lines()
    if (agreement := pipeline["agreement"]) and pipeline["scored_on"] != "annotations":
        listed = ", ".join(f"{metric} {100 * value:.1f}" for metric, value in agreement.items())
        yield f"The components with no labels agree with the annotations: {listed}"
