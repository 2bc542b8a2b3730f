"""What the commands that run suites against targets have in common."""

import argparse
import os
import platform
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

from benchmarks import report
from benchmarks.arguments import count


def suite_parser(name: str, description: str | None, **lists: Iterable[str]) -> argparse.ArgumentParser:
    """Each of `lists` becomes an option that takes some of its choices."""
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    for option, choices in lists.items():
        parser.add_argument(
            f"--{option}", nargs="+", choices=list(choices), default=list(choices), help="default: all"
        )
    parser.add_argument("--runs", type=count, default=3, help="timed runs of each query or load (default: 3)")
    parser.add_argument("--threads", type=count, default=usable_cores(), help="default: one for each core")
    parser.add_argument(
        "--reuse-hot", action="store_true", help="keep warehouses that an earlier build loaded"
    )
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    add_record_option(parser)
    return parser


def add_record_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--record", type=Path, metavar="FILE", help="append the verdicts as JSON lines")


def run_suites(
    title: str,
    arguments: argparse.Namespace,
    engines: Iterable[str],
    run: Callable[[str], Iterable[report.Verdict]],
) -> int:
    """Print the report, and return the exit status."""
    print(f"# {title}\n")
    print(f"{processor()}, {platform.system()}. Threads: {arguments.threads}. Warm runs: {arguments.runs}.")
    print(", ".join(f"{name} {version(name)}" for name in engines) + ".", flush=True)
    verdicts = []
    for suite in arguments.suites:
        judged = list(run(suite))
        report.record(arguments.record, judged)
        verdicts += judged
    if verdicts:
        report.print_verdicts(verdicts)
    return int(arguments.check and not all(verdict.met for verdict in verdicts))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())
