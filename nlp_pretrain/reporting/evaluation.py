"""`evaluation.json` as tables, for the console and the report. `evaluation/results.py` has its schema.

A file from an earlier release lacks the later keys.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..utils.files import digest, format_size
from .tables import Table

_ROW_NAMES = {
    "none": "labels alone",
    "spacy_train": "labels alone, spacy train",
    "bow": "bag of words",
    "vectors": "static vectors",
    "source": "source pipeline",
}
_KINDS = {"ents": "Entity", "dep": "Dependency", "cats": "Category", "tag": "Tag", "pos": "POS", "morph": "Feature"}


def row_name(key: str) -> str:
    return _ROW_NAMES.get(key, key)


def results_table(content: Mapping[str, Any], folder: Path) -> Table:
    results = content["results"]
    metrics = list(results["none"]["scores"])
    # One metric is its own weighted sum.
    metrics = metrics[:1] if len(metrics) == 2 else metrics
    has_costs = "bytes" in results["none"]
    rows = []
    for name, result in results.items():
        is_stale = Path(name).name == name and result["digest"] not in (None, _file_digest(folder / name))
        cells = [row_name(name) + " (since replaced or removed)" * is_stale]
        cells += [_format_stats(result["scores"][metric]) for metric in metrics]
        if has_costs:
            error = "" if result["standard_error"] is None else f"{result['standard_error']:.2f}"
            cells += [error, format_size(result["bytes"]), f"{result['words_per_second']:,.0f}"]
        rows.append(cells)
    note = f"What was trained here had {content['steps']:,} steps"
    if content.get("trainer") == "nlp-pretrain":
        note = f"Trained as a pipeline run trains (the row for spacy train had {content['steps']:,} steps)"
    note += f"; ± is the standard deviation of {content['seeds']} seeds." if content["seeds"] > 1 else "."
    note += " The score is weighted by training.score_weights." * (len(metrics) > 1)
    note += " The error is the standard error that the development set's size gives." * has_costs
    return Table(["", *metrics, *["error", "size", "words/s"] * has_costs], rows, note)


def label_tables(content: Mapping[str, Any]) -> Iterator[Table]:
    """For each kind of annotation: the run's precision, recall and F, beside the best alternative's F."""
    if not (verdict := content.get("verdict")):
        return
    ours, against = (content["results"][verdict[key]]["labels"] for key in ("ours", "against"))
    for kind in sorted({*ours, *against}):
        worse = verdict["worse_labels"].get(kind, [])
        rows = []
        for label in sorted({*ours.get(kind, {}), *against.get(kind, {})}):
            own, other = (each.get(kind, {}).get(label, dict.fromkeys("prf", 0.0)) for each in (ours, against))
            change = f"{own['f'] - other['f']:+.1f}" + " worse" * (label in worse)
            rows.append([label, *(f"{own[key]:.1f}" for key in "prf"), f"{other['f']:.1f}", change])
        yield Table([_KINDS.get(kind, kind), "P", "R", "F", f"F, {row_name(verdict['against'])}", "change"], rows)


def worse_labels_line(content: Mapping[str, Any]) -> str:
    worse = content["verdict"]["worse_labels"]
    listed = "; ".join(f"{', '.join(labels)} ({_KINDS.get(kind, kind).lower()})" for kind, labels in worse.items())
    return f"Labels that got worse, by a point of F or more: {listed}." if worse else "No label got worse."


def curve_table(curve: Mapping[str, Any]) -> Table:
    rows = [
        [f"{point['examples']:,}", _format_stats(point["labels_alone"]), _format_stats(point["with_run"])]
        for point in curve["points"]
    ]
    return Table(["examples", "labels alone", "with the run"], rows, curve["text"])


def _format_stats(stats: Mapping[str, Any]) -> str:
    deviation = "" if stats["deviation"] is None else f" ± {stats['deviation']:.2f}"
    return f"{stats['mean']:.2f}{deviation}"


def _file_digest(path: Path) -> str:
    """Empty if the file can't be read."""
    with suppress(OSError, ValueError):
        return digest(path.read_bytes()) if path.is_file() else ""
    return ""
