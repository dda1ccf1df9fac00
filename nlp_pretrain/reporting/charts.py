"""The geometry of a line chart, for the report's template to draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

# The SVG's size, and the edges of the plot area within it.
WIDTH = 520
HEIGHT = 260
LEFT = 56
RIGHT = 504
TOP = 12
BOTTOM = 220
_MAX_POINTS = 400

Point = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Series:
    name: str
    # Its index among the page's colours.
    colour: int
    points: Sequence[Point]
    # A point to draw a ring around.
    marked: Point | None = None


@dataclass(frozen=True, kw_only=True)
class Axis:
    ticks: list[float]
    # The SVG coordinates of the first and last ticks.
    start: float
    end: float

    def position(self, value: float) -> float:
        """The SVG coordinate of a value."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


class Chart:
    def __init__(self, title: str, series: Sequence[Series], *, x_label: str, from_zero: bool) -> None:
        self.title = title
        self.x_label = x_label
        self.series = [replace(each, points=_downsample(each.points)) for each in series if each.points]
        points = [point for each in self.series for point in each.points]
        points += [each.marked for each in self.series if each.marked]
        values = [y for _, y in points] or [0.0]
        self.x = Axis(
            ticks=ticks(0, max((x for each in series for x, _ in each.points), default=1)), start=LEFT, end=RIGHT
        )
        self.y = Axis(ticks=ticks(0 if from_zero else min(values), max(values)), start=BOTTOM, end=TOP)

    def polyline(self, series: Series) -> str:
        """The `points` attribute of the series' SVG polyline."""
        return " ".join(f"{self.x.position(x)},{self.y.position(y)}" for x, y in series.points)


def ticks(low: float, high: float) -> list[float]:
    """About five round numbers that cover a range."""
    span = max(high - low, abs(high) * 1e-3) or 1.0
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10, 20) if span / (unit * factor) <= 6)
    first = math.floor(low / step)
    return [index * step for index in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]


def short_number(value: float) -> str:
    """Such as 1.5M for 1,500,000."""
    for limit, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= limit:
            return f"{value / limit:.5g}{suffix}"
    return f"{value:.5g}"


def _downsample(points: Sequence[Point]) -> list[Point]:
    """Average consecutive points, so that a long run's page stays small."""
    size = math.ceil(len(points) / _MAX_POINTS)
    groups = (points[start : start + size] for start in range(0, len(points), size))
    return [(sum(x for x, _ in group) / len(group), sum(y for _, y in group) / len(group)) for group in groups]
