"""The report's section on errors, from `errors.json` or from that part of `evaluation.json`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .labels import kind_name
from .tables import Table

_NONE = "none"


@dataclass(frozen=True, kw_only=True)
class ErrorRow:
    # The numbers of its labels in the filter. Labels are users' text, so none goes into a class or a selector.
    filters: list[int]
    expected: str
    predicted: str
    detail: str
    before: str
    marked: str
    after: str


@dataclass(frozen=True, kw_only=True)
class ErrorSection:
    note: str
    confusions: Table
    # Each label's name in the filter.
    options: list[str]
    rows: list[ErrorRow]


def error_section(found: Mapping[str, Any], scored_on: str) -> ErrorSection:
    errors = found["errors"]
    has_several_kinds = len({error["kind"] for error in errors}) > 1

    def named(error: Mapping[str, Any], key: str) -> str:
        return f"{error[key]} ({kind_name(error['kind']).lower()})" if has_several_kinds else str(error[key])

    def labels(error: Mapping[str, Any]) -> list[str]:
        return list(dict.fromkeys(named(error, key) for key in ("expected", "predicted") if error[key] is not None))

    def confused_with(each: Mapping[str, Any]) -> str:
        if each["predicted"] != each["expected"]:
            return str(each["predicted"] or _NONE)
        return f"{each['predicted']}, with {'another head' if each['kind'] == 'dep' else 'other bounds'}"

    counts = Counter(label for error in errors for label in labels(error))
    numbers = {label: number for number, label in enumerate(sorted(counts, key=str.casefold))}
    shown = f" Of those, {len(errors):,} are shown." if len(errors) < found["count"] else ""
    return ErrorSection(
        note=f"{found['count']:,} in {found['texts']:,} {scored_on}.{shown} Some may be errors in the labels.",
        confusions=Table(
            ["Your label", "Predicted", "Times"],
            [
                [named(each, "expected") if each["expected"] else _NONE, confused_with(each), f"{each['count']:,}"]
                for each in found["confusions"]
            ],
        ),
        options=[f"{label}: {counts[label]:,}" for label in numbers],
        rows=[
            ErrorRow(
                filters=[numbers[label] for label in labels(error)],
                **{key: str(error[key] or _NONE) for key in ("expected", "predicted")},
                **{key: str(error[key]) for key in ("detail", "before", "marked", "after")},
            )
            for error in errors
        ],
    )
