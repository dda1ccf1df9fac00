"""`evaluation.json` as tables, for the console and the report. `evaluation/results.py` has its schema."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..utils.files import digest, format_size
from ..utils.stats import format_score
from .labels import change_tables, kind_name, list_labels, lost_share, unscored_line
from .tables import Table

_ROW_NAMES = {
    "none": "labels alone",
    "spacy_train": "labels alone, spacy train",
    "bow": "bag of words",
    "vectors": "static vectors",
    "source": "source pipeline",
}


def row_name(key: str) -> str:
    return _ROW_NAMES.get(key, key)


def results_table(content: Mapping[str, Any], folder: Path) -> Table:
    results = content["results"]
    metrics = list(results["none"]["scores"])
    # One metric is its own weighted sum.
    metrics = metrics[:1] if len(metrics) == 2 else metrics
    details = {name: _details(result) for name, result in results.items()}
    columns = [column for column in details["none"] if any(each[column] for each in details.values())]
    rows = []
    for name, result in results.items():
        is_stale = Path(name).name == name and result["digest"] not in (None, _file_digest(folder / name))
        cells = [row_name(name) + " (since replaced or removed)" * is_stale]
        cells += [_format_stats(result["scores"][metric]) for metric in metrics]
        rows.append(cells + [details[name][column] for column in columns])
    note = f"What was trained here had {content['steps']:,} steps"
    if content["trainer"] == "nlp-pretrain":
        note = f"Trained as a pipeline run trains (the row for spacy train had {content['steps']:,} steps)"
    note += "; ± is the standard error that the development set's size gives."
    if "deviation" in columns:
        note += f" The deviation is the score's standard deviation over {content['seeds']} seeds."
    note += " The score is weighted by training.score_weights." * (len(metrics) > 1)
    if "lost" in columns:
        note += " Lost is the share of the source's predictions, of labels that aren't scored, that are gone."
    return Table(["", *metrics, *columns], rows, note)


def _details(result: Mapping[str, Any]) -> dict[str, str]:
    """The cells after the metrics, by their columns. A column with none is left out."""
    deviation, size, speed = result["scores"]["score"]["deviation"], result["bytes"], result["words_per_second"]
    return {
        "deviation": "" if deviation is None else f"{deviation:.2f}",
        "lost": lost_share(result),
        "size": format_size(size) if size else "",
        "words/s": f"{speed:,.0f}" if speed else "",
    }


def label_tables(content: Mapping[str, Any]) -> Iterator[Table]:
    """For each kind of annotation: the run's precision, recall and F, beside the best alternative's F.

    Then the change from the source pipeline, for the labels that aren't scored.
    """
    verdict, results = content["verdict"], content["results"]
    sides = [results[verdict[key]] for key in ("ours", "against")]
    ours, against = (side["labels"] for side in sides)
    for kind in sorted({*ours, *against}):
        worse = verdict["worse_labels"].get(kind, [])
        rows = []
        for label in sorted({*ours.get(kind, {}), *against.get(kind, {})}):
            own, other = (each.get(kind, {}).get(label, dict.fromkeys("prf", 0.0)) for each in (ours, against))
            change = f"{own['f'] - other['f']:+.1f}" + " worse" * (label in worse)
            errors = (side["label_errors"].get(kind, {}).get(label) for side in sides)
            fs = (format_score(prf["f"], error, scale=1) for prf, error in zip((own, other), errors, strict=True))
            rows.append([label, f"{own['p']:.1f}", f"{own['r']:.1f}", *fs, change])
        yield Table([kind_name(kind), "P", "R", "F", f"F, {row_name(verdict['against'])}", "change"], rows)
    for key in dict.fromkeys([verdict["ours"], *results.keys() & {"pipeline"}]):
        yield from change_tables(results[key], "the run's pipeline" if key == "pipeline" else key)


def worse_labels_line(content: Mapping[str, Any]) -> str:
    verdict = content["verdict"]
    worse = verdict["worse_labels"]
    line = f"Labels that got worse: {list_labels(worse)}." if worse else "No label got worse."
    return f"{unscored_line(content['results'][verdict['ours']])} {line}".lstrip()


def curve_table(curve: Mapping[str, Any]) -> Table:
    rows = [
        [f"{point['examples']:,}", _format_stats(point["labels_alone"]), _format_stats(point["with_run"])]
        for point in curve["points"]
    ]
    return Table(["examples", "labels alone", "with the run"], rows, curve["text"])


def _format_stats(stats: Mapping[str, Any]) -> str:
    mean, error, deviation = stats["mean"], stats["standard_error"], stats["deviation"]
    if error is not None:
        return f"{mean:.2f} ± {error:.2f}"
    return f"{mean:.2f}" + ("" if deviation is None else f" (deviation {deviation:.2f})")


def _file_digest(path: Path) -> str:
    """Empty if the file can't be read."""
    with suppress(OSError, ValueError):
        return digest(path.read_bytes()) if path.is_file() else ""
    return ""
