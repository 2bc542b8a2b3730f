"""Markdown tables of the measurements."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.engines import OURS
from benchmarks.measure import Measurement


@dataclass(frozen=True)
class Target:
    """The speed-up wanted over the fastest peer: as a geometric mean, or on every scenario."""

    ratio: float
    on_every_scenario: bool = False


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


def print_timings(title: str, measured: dict[str, Measurement], target: Target) -> list[Verdict]:
    """Print the times, and judge them if slicehouse and at least one peer ran."""
    engines = measured.values()
    scenarios = list(next(iter(engines)).warm)
    header = ["Median ms (first run)", *measured]
    rows = [
        [
            scenario.label,
            *(f"{m.warm[scenario] * 1e3:,.1f} ({m.first[scenario] * 1e3:,.0f})" for m in engines),
        ]
        for scenario in scenarios
    ]
    rows.append(
        ["Geometric mean", *(f"{statistics.geometric_mean(m.warm.values()) * 1e3:,.1f}" for m in engines)]
    )
    rows.append(["Peak memory, MB", *(megabytes(m.peak_memory) for m in engines)])

    peers = [measurement for name, measurement in measured.items() if name != OURS]
    if OURS not in measured or not peers:
        print_table(title, header, rows)
        return []

    ratios = [min(peer.warm[s] for peer in peers) / measured[OURS].warm[s] for s in scenarios]
    mean = statistics.geometric_mean(ratios)
    cells = [*(f"{ratio:.2f}x" for ratio in (*ratios, mean)), ""]
    print_table(
        title, [*header, "Fastest peer / ours"], [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    )
    kind, ratio = ("worst scenario", min(ratios)) if target.on_every_scenario else ("geometric mean", mean)
    return [
        Verdict(f"{title}: {kind}", f"{ratio:.2f}x", f"at least {target.ratio:g}x", ratio >= target.ratio)
    ]


def print_verdicts(verdicts: list[Verdict]) -> None:
    rows = [[v.check, v.measured, v.target, "met" if v.met else "MISSED"] for v in verdicts]
    print_table("Targets", ["Check", "Measured", "Target", "Result"], rows)


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f}"
