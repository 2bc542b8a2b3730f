"""Draws verdicts as a strip plot: a dot for each query's ratio, the geometric mean, and the target."""

import math
import re
import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.report import Verdict

ROW_INCHES = 0.25
DOT = "#8fa3b8"
RESULTS = {True: "#14609e", False: "#d1490b"}
MEAN = {"marker": "D", "markersize": 6, "markeredgecolor": "white", "markeredgewidth": 0.6, "linestyle": ""}
TARGET = {"marker": "|", "markersize": 14, "markeredgewidth": 1.6, "color": "black", "linestyle": ""}
# Text stays text, which keeps the file small, and the same figures give the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "benchmarks", "font.size": 9, "path.simplify": False}


@matplotlib.rc_context(STYLE)
def draw(rows: list[Verdict], file: Path) -> None:
    figure = Figure(figsize=(9.5, 1.3 + ROW_INCHES * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("log", base=2)
    axes.axvline(1, color="#777777", linewidth=0.8)
    # One line of round-capped stubs takes a third of the bytes that markers do.
    axes.plot(*zip(*_stubs(rows), strict=True), color=DOT, linewidth=3.5, solid_capstyle="round", snap=False)
    axes.plot([row.wanted for row in rows], range(len(rows)), **TARGET)
    for place, row in enumerate(rows):
        mean, color = statistics.geometric_mean(row.ratios.values()), RESULTS[row.met]
        axes.plot(mean, place, color=color, **MEAN)
        label = f"{mean:.2f}x" + ("" if row.met else " missed")
        axes.text(1.01, place, label, color=color, va="center", transform=axes.get_yaxis_transform())
        if place % 2 == 0:
            axes.axhspan(place - 0.5, place + 0.5, color="#f3f5f7", linewidth=0, zorder=0)
    axes.set_yticks(range(len(rows)), [row.check for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params(axis="x", numticks=15)
    axes.xaxis.set_major_formatter(lambda ratio, _: f"{ratio:g}x" if ratio >= 1 else f"1/{1 / ratio:g}")
    axes.set_xlabel("The fastest peer's time ÷ ours, unless the row names another ratio")
    axes.grid(axis="x", color="#dddddd", linewidth=0.6)
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    legend = {
        "One query": Line2D([], [], marker="o", markersize=3.5, color=DOT, linestyle=""),
        "Geometric mean, target met": Line2D([], [], color=RESULTS[True], **MEAN),
        "Missed, by the mean or by one query": Line2D([], [], color=RESULTS[False], **MEAN),
        "Target": Line2D([], [], **TARGET),
    }
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend), frameon=False)
    figure.savefig(file, metadata={"Date": None})
    if file.suffix == ".svg":
        file.write_text(_shorten(file.read_text()))


def _stubs(rows: list[Verdict]) -> list[tuple[float, float]]:
    points = []
    for place, row in enumerate(rows):
        spread = 0.6 * min(1, (len(row.ratios) - 1) / 20)
        for number, ratio in enumerate(row.ratios.values()):
            # Steps of the golden ratio fill the strip evenly.
            height = place + spread * (number * 0.618 % 1 - 0.5)
            points += [(ratio, height), (ratio, height + 0.01), (math.nan, math.nan)]
    return points


def _shorten(svg: str) -> str:
    svg = re.sub(r"(\.\d\d)\d{3,}", r"\1", svg)
    svg = re.sub(r"font-family: [^;\"]*", "font-family: sans-serif", svg)
    return re.sub(r"\s*\n\s*", "\n", svg)
