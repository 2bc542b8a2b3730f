"""Time the offload scenarios on slicehouse and its peers, and print Markdown tables.

Differing answers end the run with an error. A missed target does so only with --check.
"""

import argparse

from benchmarks import engines
from benchmarks.arguments import count
from benchmarks.command import run_suites, suite_parser
from benchmarks.datasets import SQL_COLUMNS
from benchmarks.scenarios import Scenario
from benchmarks.suites import SUITES, VARIANTS, Options


def parse_arguments() -> argparse.Namespace:
    parser = suite_parser("offload", __doc__, suites=SUITES, engines=engines.NAMES, variants=VARIANTS)
    numbers = [scenario.number for scenario in Scenario]
    parser.add_argument(
        "--scenarios", nargs="+", type=int, choices=numbers, default=numbers, help="default: all"
    )
    parser.add_argument("--rows", type=count, help="rows of calls (default: 50M; 10M for text and variants)")
    parser.add_argument(
        "--sort-key",
        choices=list(SQL_COLUMNS["calls"]),
        default="phone",
        help="of hot calls (default: phone)",
    )
    return parser.parse_args()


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
    return run_suites("Offload scenarios", arguments, options.engines, lambda suite: SUITES[suite](options))


if __name__ == "__main__":
    raise SystemExit(main())
