"""Reproduce the experiments on sort and distribution keys, and print Markdown tables.

Differing answers end the run with an error. A missed target does so only with --check.
"""

import argparse

from benchmarks.command import run_suites, suite_parser
from benchmarks.engines import OURS
from benchmarks.keys_stores import Options
from benchmarks.keys_suites import SUITES

ENGINES = (OURS, "duckdb")


def parse_arguments() -> argparse.Namespace:
    parser = suite_parser("keys", __doc__, suites=SUITES, engines=ENGINES)
    parser.add_argument("--scale", type=float, default=1, help="share of the published sizes (default: 1)")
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
    return run_suites(
        "Sort and distribution keys", arguments, arguments.engines, lambda suite: SUITES[suite](options)
    )


if __name__ == "__main__":
    raise SystemExit(main())
