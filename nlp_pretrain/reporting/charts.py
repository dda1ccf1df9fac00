"""The geometry of a line chart, for the report's template to draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 520, 260
LEFT, RIGHT, TOP, BOTTOM = 56, 504, 12, 220
_MAX_POINTS = 400

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    run_index: int
    points: Sequence[Point]
    marked: Point | None = None


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float
    end: float

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


class Chart:
    def __init__(self, title: str, series: Sequence[Series], max_words: float, from_zero: bool) -> None:
        self.title = title
        self.series = [Series(each.run_index, _thin(each.points), each.marked) for each in series if each.points]
        values = [y for each in self.series for _, y in [*each.points, *filter(None, [each.marked])]] or [0.0]
        self.x = Axis(ticks(0, max_words), LEFT, RIGHT)
        self.y = Axis(ticks(0 if from_zero else min(values), max(values)), BOTTOM, TOP)

    def path(self, series: Series) -> str:
        return " ".join(f"{self.x.place(x)},{self.y.place(y)}" for x, y in series.points)


def ticks(low: float, high: float) -> list[float]:
    """About five round numbers that cover a range."""
    span = max(high - low, abs(high) * 1e-3) or 1.0
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10, 20) if span / (unit * factor) <= 6)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def short_number(value: float) -> str:
    for limit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= limit:
            return f"{value / limit:.5g}{suffix}"
    return f"{value:.5g}"


def _thin(points: Sequence[Point]) -> list[Point]:
    """Means of neighbours, so that a long run's page stays small."""
    size = math.ceil(len(points) / _MAX_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(sum(x for x, _ in group) / len(group), sum(y for _, y in group) / len(group)) for group in groups]
