"""The README's plot. It has no background, and only mid tones, so that it reads on light and dark pages."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

GREY = "#777f89"
COLOURS = "#d0700f", "#2f81f7", "#1f9d6b"
STYLE = {
    "font.size": 11,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "ytick.left": False,
    # So that the same figures give the same file.
    "svg.hashsalt": "score",
} | dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], GREY)


@rc_context(STYLE)
def draw(curves: Mapping[str, Sequence[tuple[float, float]]], level: tuple[str, float], title: str, path: Path) -> None:
    """Each curve is a list of minutes and scores. `level` is the name and score of a line across them all."""
    figure = Figure(figsize=(6.4, 3.3))
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color=GREY, alpha=0.2)
    axes.set_xlabel("minutes of pretraining (log scale)")
    axes.set_title(title, loc="left", fontsize=12)
    axes.axhline(level[1], color=GREY, linestyle=(0, (4, 3)), linewidth=1.2)
    labels = [(level[1], level[0], GREY)]
    for (name, points), colour in zip(curves.items(), COLOURS, strict=False):
        axes.plot(*zip(*points, strict=True), color=colour, marker="o", markersize=5, linewidth=2.2)
        labels.append((points[-1][1], name, colour))
    axes.margins(x=0.04, y=0.1)
    low, high = axes.get_ylim()
    height = low
    for value, name, colour in sorted(labels):
        # Labels of close scores would overlap.
        height = max(value, height + 0.07 * (high - low))
        place = {"xy": (1.015, height), "xycoords": ("axes fraction", "data"), "annotation_clip": False}
        axes.annotate(f"{value:.1f}  {name}", **place, color=colour, va="center", weight="bold")
    figure.savefig(path, transparent=True, bbox_inches="tight", metadata={"Date": None})
