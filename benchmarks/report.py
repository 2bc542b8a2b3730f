"""Markdown tables of the measurements, and verdicts on them."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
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

    def __str__(self) -> str:
        if self.on_every_scenario:
            return f"none under {self.ratio:.2g}x"
        return f"{self.ratio:g}x" + (f"; none under {self.floor:g}x" if self.floor else "")


@dataclass(frozen=True)
class Verdict:
    """One that `judge` made also has each scenario's ratio, and the ratio that is `wanted`."""

    check: str
    measured: str
    target: str
    met: bool
    ratios: dict[str, float] = field(default_factory=dict)
    wanted: float | None = None


def judge(check: str, ratios: dict[str, float], target: Target) -> Verdict:
    """Each ratio is the better the higher it is, as a peer's time divided by ours."""
    mean, least = statistics.geometric_mean(ratios.values()), min(ratios.values())
    met = (least if target.on_every_scenario else mean) >= target.ratio and least >= (target.floor or 0)
    measured = f"{mean:.2f}x" + (f", lowest {lowest(ratios)}" if len(ratios) > 1 else "")
    wanted = str(target) if len(ratios) > 1 else f"{target.ratio:g}x"
    return Verdict(check, measured, wanted, met, ratios, target.ratio)


def lowest(ratios: dict[str, float]) -> str:
    worst = min(ratios, key=ratios.__getitem__)
    return f"{ratios[worst]:.2f}x ({worst})"


def record(file: Path | None, verdicts: list[Verdict]) -> None:
    if file:
        with file.open("a") as lines:
            lines.writelines(json.dumps(asdict(verdict)) + "\n" for verdict in verdicts)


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
    return [judge(title, {scenario.label: ratio for scenario, ratio in ratios.items()}, target)]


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
