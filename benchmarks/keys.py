"""Reproduce the experiments on sort and distribution keys, and print Markdown tables.

Differing answers end the run with an error. A missed target does so only with --check.
"""

import argparse
import platform
from importlib.metadata import version

from benchmarks import report
from benchmarks.arguments import count
from benchmarks.engines import OURS
from benchmarks.keys_stores import Options
from benchmarks.keys_suites import SUITES
from benchmarks.offload import processor, usable_cores

ENGINES = (OURS, "duckdb")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.keys", description=__doc__)
    for flag, choices in (("--suites", SUITES), ("--engines", ENGINES)):
        parser.add_argument(
            flag, nargs="+", choices=list(choices), default=list(choices), help="default: all"
        )
    parser.add_argument("--scale", type=float, default=1, help="share of the published sizes (default: 1)")
    parser.add_argument("--runs", type=count, default=3, help="timed runs of each query or load (default: 3)")
    parser.add_argument("--threads", type=count, default=usable_cores(), help="default: one for each core")
    parser.add_argument("--reuse-hot", action="store_true", help="use the warehouses the last run loaded")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    arguments = parser.parse_args()
    if OURS not in arguments.engines:
        parser.error(f"--engines must include {OURS}")
    if not 0 < arguments.scale < float("inf"):
        parser.error("--scale must be a positive number")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    options = Options(
        scale=arguments.scale,
        runs=arguments.runs,
        threads=arguments.threads,
        with_duckdb="duckdb" in arguments.engines,
        reuse_hot=arguments.reuse_hot,
    )
    print("# Sort and distribution keys\n")
    print(f"{processor()}, {platform.system()}. Threads: {options.threads}. Warm runs: {options.runs}.")
    print(", ".join(f"{name} {version(name)}" for name in arguments.engines) + ".", flush=True)
    verdicts = [verdict for suite in arguments.suites for verdict in SUITES[suite](options)]
    if verdicts:
        report.print_verdicts(verdicts)
    return int(arguments.check and not all(verdict.met for verdict in verdicts))


if __name__ == "__main__":
    raise SystemExit(main())
