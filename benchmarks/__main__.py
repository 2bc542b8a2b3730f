"""Measure every speed target, print one Markdown table of the ratios, and draw it.

Each part is another command, whose own report goes to standard error. Its verdicts are kept in the records
file, and the table shows the latest of each part. A part that fails does not stop the others, but makes the
exit status 1. A missed target does so only with --check.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path

from benchmarks import cache, chart, report
from benchmarks.arguments import count
from benchmarks.command import processor, usable_cores
from benchmarks.report import Verdict


@dataclass(frozen=True)
class Part:
    """A module with its arguments, and those that size it for a full and for a quick run."""

    command: str
    full: str
    quick: str
    keeps_warehouses: bool = True


# Parts that read the same files are neighbours, so that the page cache still holds them.
PARTS = {
    **{
        f"tpch-sf{scale}-{place}": Part(f"tpc tpch --place {place}", f"--scale {scale}", f"--scale {quick}")
        for scale, quick in ((3, 0.01), (10, 0.1))
        for place in ("hot", "parquet")
    },
    # With so few rows, queries 12 and 90 divide by zero.
    "tpcds": Part("tpc tpcds", "--scale 1", "--scale 0.01 --skip 12,90"),
    **{
        f"{name}-{place}-{size}": Part(
            f"queries --suites {place} {flag}", f"--sizes {size}", f"--sizes {quick}"
        )
        for place in ("hot", "parquet")
        for name, flag in (("queries", ""), ("held-out", "--held-out"))
        for size, quick in (("large", "2k"), ("small", "1k"))
    },
    "growth": Part("growth", "", "--scale 0.01"),
    "offload": Part("offload --suites parquet text hot", "", "--rows 100k"),
    "keys": Part("keys", "", "--scale 0.005"),
    "unload": Part("formats --suites unload", "--rows 2M", "--rows 60k", keeps_warehouses=False),
    "interface": Part("interface --suites startup small frames_in frames_out", "", "--rows 100k"),
}
RUNS = 3
# Each further round of these takes about a minute, most of it the peers'.
LONG_PARTS = ("tpch-sf10-parquet", "queries-parquet-large", "held-out-parquet-large")


@dataclass(frozen=True)
class Record:
    """One run of a part."""

    part: str
    started: str
    seconds: float
    runs: int
    failed: bool
    verdicts: list[Verdict]

    def __str__(self) -> str:
        ending = ", FAILED" if self.failed else ""
        return f"{self.part}: {self.seconds:.0f} s at {self.started}, warm runs: {self.runs}{ending}"

    def rows(self) -> list[Verdict]:
        """The verdicts on ratios, and one for all the rest. A part that failed has met no target."""
        rows = [verdict for verdict in self.verdicts if verdict.ratios]
        if checks := [verdict for verdict in self.verdicts if not verdict.ratios]:
            missed = "; ".join(f"{check.check}, {check.measured}" for check in checks if not check.met)
            label = f"{self.part.capitalize()}: {len(checks)} other checks"
            rows.append(Verdict(label, missed, "all hold", not missed))
        if self.failed:
            return [*(replace(row, met=False) for row in rows), Verdict(self.part, "FAILED", "", False)]
        return rows


def run(name: str, arguments: argparse.Namespace) -> Record:
    part, runs = PARTS[name], arguments.runs or (1 if name in LONG_PARTS else RUNS)
    words = f"benchmarks.{part.command} {part.quick if arguments.quick else part.full}".split()
    words += ["--runs", str(runs)]
    if arguments.reuse_hot and part.keeps_warehouses:
        words.append("--reuse-hot")
    print(f"\n==> python -m {' '.join(words)}\n", file=sys.stderr, flush=True)
    started, start = f"{datetime.now():%Y-%m-%d %H:%M}", time.perf_counter()
    with tempfile.NamedTemporaryFile("r") as lines:
        status = subprocess.call([sys.executable, "-m", *words, "--record", lines.name], stdout=sys.stderr)
        verdicts = [Verdict(**json.loads(line)) for line in lines]
    return Record(name, started, time.perf_counter() - start, runs, status != 0, verdicts)


def latest_records(file: Path) -> list[Record]:
    latest = {}
    for fields in map(json.loads, file.read_text().splitlines() if file.exists() else ()):
        verdicts = [Verdict(**verdict) for verdict in fields.pop("verdicts")]
        latest[fields["part"]] = Record(**fields, verdicts=verdicts)
    return [latest[name] for name in PARTS if name in latest]


def cells(row: Verdict) -> list[str]:
    mean = f"{statistics.geometric_mean(row.ratios.values()):.2f}x" if row.ratios else ""
    lowest = report.lowest(row.ratios) if len(row.ratios) > 1 else "" if row.ratios else row.measured
    return [row.check, mean, lowest, row.target, "met" if row.met else "MISSED"]


def parse_arguments() -> argparse.Namespace:
    def parts(prefix: str) -> list[str]:
        if names := [name for name in PARTS if name.startswith(prefix)]:
            return names
        raise argparse.ArgumentTypeError(f"no part begins with {prefix!r}; choose from {', '.join(PARTS)}")

    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description=__doc__, epilog=f"parts: {', '.join(PARTS)}"
    )
    parser.add_argument("parts", nargs="*", type=parts, help="names, or their beginnings (default: all)")
    parser.add_argument("--skip", nargs="+", type=parts, default=[], metavar="PART", help="leave these out")
    parser.add_argument("--redraw", action="store_true", help="run nothing, and report from the records")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, with records of their own")
    parser.add_argument(
        "--runs", type=count, help=f"timed runs (default: {RUNS}; 1 for {', '.join(LONG_PARTS)})"
    )
    parser.add_argument(
        "--reuse-hot", action="store_true", help="keep warehouses that an earlier build loaded"
    )
    parser.add_argument("--records", type=Path, metavar="FILE", help="default: in the cache folder")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="SVG or PNG (default: beside the records)")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed or not measured")
    arguments = parser.parse_args()
    chosen = set().union(*arguments.parts or [PARTS]).difference(*arguments.skip)
    arguments.parts = [name for name in PARTS if name in chosen and not arguments.redraw]
    arguments.records = arguments.records or cache.path(f"records{'-quick' if arguments.quick else ''}.jsonl")
    arguments.chart = arguments.chart or arguments.records.with_suffix(".svg")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    for file in (arguments.records, arguments.chart):
        file.parent.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts:
        record = run(name, arguments)
        print(f"\n==> {record}", file=sys.stderr)
        with arguments.records.open("a") as lines:
            print(json.dumps(asdict(record)), file=lines)
    records = latest_records(arguments.records)
    if not records:
        raise SystemExit(f"{arguments.records} has no records")
    print(f"\n{processor()}. Threads: {usable_cores()}.\n")
    print(*(f"- {record}" for record in records), sep="\n")
    print(f"- In all: {sum(record.seconds for record in records) / 60:.1f} minutes")
    if absent := [name for name in PARTS if all(record.part != name for record in records)]:
        print(f"- Not measured: {', '.join(absent)}")
    rows = [row for record in records for row in record.rows()]
    header = ["Work", "Geometric mean", "Lowest", "Target", "Result"]
    report.print_table("The fastest peer's time divided by ours", header, list(map(cells, rows)))
    if drawn := [row for row in rows if row.ratios]:
        chart.draw(drawn, arguments.chart)
        print(f"\nDrew {arguments.chart}", file=sys.stderr)
    missed = bool(absent) or not all(row.met for row in rows)
    return int(any(record.failed for record in records) or (arguments.check and missed))


if __name__ == "__main__":
    raise SystemExit(main())
