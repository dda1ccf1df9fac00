"""The labels that are not scored, and their change from the source pipeline. A run and `evaluate` both have them."""

from collections.abc import Iterator, Mapping
from typing import Any

from .tables import Table

_KINDS = {"ents": "Entity", "dep": "Dependency", "cats": "Category", "tag": "Tag", "pos": "POS", "morph": "Feature"}
_COUNTS = {"source": "in the source", "kept": "kept", "replaced": "replaced", "added": "added"}


def kind_name(kind: str) -> str:
    return _KINDS.get(kind, kind)


def list_labels(by_kind: Mapping[str, list[str]]) -> str:
    return "; ".join(f"{', '.join(labels)} ({kind_name(kind).lower()})" for kind, labels in by_kind.items())


def unscored_line(result: Mapping[str, Any]) -> str:
    """`result` is a run's summary, or a row of an evaluation. The line is empty if every label is scored."""
    unscored = result["unscored_labels"]
    return f"Not scored, since the scored texts have none: {list_labels(unscored)}." if unscored else ""


def change_tables(result: Mapping[str, Any], name: str) -> Iterator[Table]:
    """For each kind of annotation that has changed. `name` is what the result is called."""
    for kind, changes in result["source_changes"].items():
        if all(each["source"] == each["kept"] and not each["added"] for each in changes.values()):
            continue
        rows = [
            [label, *(f"{each[key]:,}" for key in _COUNTS), f"{each['lost']:,}" + " worse" * each["is_worse"]]
            for label, each in changes.items()
        ]
        note = (
            f"What became of the source pipeline's predictions in {name}, for the labels that aren't scored. "
            "One is replaced if your labels have another entity there."
        )
        yield Table([kind_name(kind), *_COUNTS.values(), "lost"], rows, note)


def lost_share(result: Mapping[str, Any]) -> str:
    """Of the source's predictions of those labels. It is empty if there are none."""
    rows = [each for changes in result["source_changes"].values() for each in changes.values()]
    total = sum(each["source"] for each in rows)
    return f"{sum(each['lost'] for each in rows) / total:.0%}" if total else ""
