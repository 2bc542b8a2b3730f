"""Markdown tables of the measurements."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from benchmarks.engines import OURS
from benchmarks.measure import Measurement


class Labelled(Protocol):
    label: str


@dataclass(frozen=True)
class Target:
    """The speed-up wanted over the fastest peer: as a geometric mean, or on every scenario.

    Beside a geometric mean, `floor` is the least that any one scenario may have.
    """

    ratio: float
    on_every_scenario: bool = False
    floor: float | None = None


@dataclass(frozen=True)
class Verdict:
    check: str
    measured: str
    target: str
    met: bool


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print(f"\n## {title}\n")
    for label, *figures in (header, rule, *rows):
        cells = [label.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        print(f"| {' | '.join(cells)} |", flush=True)


def print_timings(
    title: str, measured: dict[str, Measurement], target: Target, scenarios: Sequence[Labelled] = ()
) -> list[Verdict]:
    """Print the times, and judge those where slicehouse and at least one peer ran.

    Give `scenarios` if an engine may lack some of them.
    """
    engines = measured.values()
    scenarios = scenarios or list(next(iter(engines)).warm)

    def cell(m: Measurement, scenario: Labelled) -> str:
        return f"{m.warm[scenario] * 1e3:,.1f} ({m.first[scenario] * 1e3:,.0f})" if scenario in m.warm else ""

    def mean_cell(m: Measurement) -> str:
        if not m.warm:
            return ""
        share = f" ({len(m.warm)} of {len(scenarios)})" if len(m.warm) < len(scenarios) else ""
        return f"{statistics.geometric_mean(m.warm.values()) * 1e3:,.1f}{share}"

    header = ["Median ms (first run)", *measured]
    rows = [[scenario.label, *(cell(m, scenario) for m in engines)] for scenario in scenarios]
    rows.append(["Geometric mean", *map(mean_cell, engines)])
    rows.append(["Peak memory, MB", *(megabytes(m.peak_memory) for m in engines)])

    ratios = _ratios(measured)
    if not ratios:
        print_table(title, header, rows)
        return []

    mean = statistics.geometric_mean(ratios.values())
    cells = [*(f"{ratios[s]:.2f}x" if s in ratios else "" for s in scenarios), f"{mean:.2f}x", ""]
    print_table(
        title, [*header, "Fastest peer / ours"], [[*row, last] for row, last in zip(rows, cells, strict=True)]
    )

    def verdict(kind: str, ratio: float, wanted: float) -> Verdict:
        return Verdict(f"{title}: {kind}", f"{ratio:.2f}x", f"at least {wanted:g}x", ratio >= wanted)

    worst = min(ratios, key=ratios.__getitem__)
    if target.on_every_scenario:
        return [verdict("worst scenario", ratios[worst], target.ratio)]
    floor = [verdict(f"worst, {worst.label}", ratios[worst], target.floor)] if target.floor else []
    return [verdict("geometric mean", mean, target.ratio), *floor]


def _ratios(measured: dict[str, Measurement]) -> dict[Labelled, float]:
    """The fastest peer's time divided by ours."""
    peers = [measurement.warm for name, measurement in measured.items() if name != OURS]
    return {
        scenario: min(theirs) / ours
        for scenario, ours in measured.get(OURS, Measurement()).warm.items()
        if (theirs := [peer[scenario] for peer in peers if scenario in peer])
    }


def print_verdicts(verdicts: list[Verdict]) -> None:
    rows = [[v.check, v.measured, v.target, "met" if v.met else "MISSED"] for v in verdicts]
    print_table("Targets", ["Check", "Measured", "Target", "Result"], rows)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f}"


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()):.300}"
