"""Time the offload scenarios on slicehouse and its peers, and print Markdown tables.

Differing answers end the run with an error. A missed target does so only with --check.
"""

import argparse
import os
import platform
from importlib.metadata import version
from pathlib import Path

from benchmarks import engines, report
from benchmarks.arguments import count
from benchmarks.datasets import SQL_COLUMNS
from benchmarks.scenarios import Scenario
from benchmarks.suites import SUITES, VARIANTS, Options


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.offload", description=__doc__)
    for flag, choices in (("--suites", SUITES), ("--engines", engines.NAMES), ("--variants", VARIANTS)):
        parser.add_argument(
            flag, nargs="+", choices=list(choices), default=list(choices), help="default: all"
        )
    numbers = [scenario.number for scenario in Scenario]
    parser.add_argument(
        "--scenarios", nargs="+", type=int, choices=numbers, default=numbers, help="default: all"
    )
    parser.add_argument("--rows", type=count, help="rows of calls (default: 50M; 10M for text and variants)")
    parser.add_argument("--runs", type=count, default=3, help="warm runs of each query (default: 3)")
    parser.add_argument("--threads", type=count, default=usable_cores(), help="default: one for each core")
    parser.add_argument(
        "--sort-key",
        choices=list(SQL_COLUMNS["calls"]),
        default="phone",
        help="of hot calls (default: phone)",
    )
    parser.add_argument("--reuse-hot", action="store_true", help="use the warehouse that the last run loaded")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    return parser.parse_args()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())


def main() -> int:
    arguments = parse_arguments()
    options = Options(
        engines=[name for name in engines.NAMES if name in arguments.engines],
        scenarios=[scenario for scenario in Scenario if scenario.number in arguments.scenarios],
        variants=arguments.variants,
        rows=arguments.rows,
        runs=arguments.runs,
        threads=arguments.threads,
        sort_key=arguments.sort_key,
        reuse_hot=arguments.reuse_hot,
    )
    print("# Offload scenarios\n")
    print(f"{processor()}, {platform.system()}. Threads: {options.threads}. Warm runs: {options.runs}.")
    print(", ".join(f"{name} {version(name)}" for name in options.engines) + ".", flush=True)
    verdicts = [verdict for suite in arguments.suites for verdict in SUITES[suite](options)]
    if verdicts:
        report.print_verdicts(verdicts)
    return int(arguments.check and not all(verdict.met for verdict in verdicts))


if __name__ == "__main__":
    raise SystemExit(main())
