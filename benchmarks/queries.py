"""Time further queries on a web log and on tables to group and join, and print Markdown tables.

Answers are checked against DuckDB's, if it is among the engines. A peer that fails or differs is left out
of that query; if slicehouse does, the exit status is 1. A missed target has that effect only with --check.
A peer that is far behind another gets a single warm run.
"""

import argparse

from benchmarks import engines, queries_held_out, queries_main_set, queries_stores, report
from benchmarks.arguments import count
from benchmarks.command import run_suites, suite_parser
from benchmarks.engines import OURS
from benchmarks.queries_measure import Problem, measure

SIZES = {"small": 100_000, "large": 10_000_000}
PLACES = {"hot": "hot", "parquet": "on Parquet"}
TARGET = report.Target(2, floor=0.8)
MIN_ROWS = 1000


def size(text: str) -> int:
    rows = SIZES.get(text) or count(text)
    if rows < MIN_ROWS:
        raise argparse.ArgumentTypeError(f"at least {MIN_ROWS:,} rows are needed")
    return rows


def parse_arguments() -> argparse.Namespace:
    parser = suite_parser("queries", __doc__, suites=PLACES, engines=engines.NAMES)
    parser.add_argument(
        "--sizes",
        nargs="+",
        type=size,
        default=list(SIZES.values()),
        help="small (100k rows), large (10M), or a number of rows (default: small large)",
    )
    parser.add_argument("--queries", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--held-out", action="store_true", help="run the third that is kept aside instead")
    parser.add_argument("--explain", action="store_true", help="print each query and our plan")
    arguments = parser.parse_args()
    known = {q.label: q for q in (queries_held_out if arguments.held_out else queries_main_set).QUERIES}
    if unknown := [name for name in arguments.queries or () if name not in known]:
        parser.error(f"no query is named {unknown[0]}; choose from {', '.join(known)}")
    arguments.queries = [known[name] for name in arguments.queries or known]
    return arguments


def run(place: str, rows: int, arguments: argparse.Namespace) -> tuple[list[report.Verdict], list[Problem]]:
    queries = [query for query in arguments.queries if place == "hot" or not query.changes]
    if place == "hot":
        setups = queries_stores.hot(arguments.engines, rows, arguments.threads, reuse=arguments.reuse_hot)
    else:
        setups = queries_stores.on_parquet(arguments.engines, rows, arguments.threads, queries)
    if not queries or not setups:
        return [], []
    measured, problems = measure(setups, queries, arguments.runs, explain=arguments.explain)
    title = (
        f"{'Held-out queries' if arguments.held_out else 'Further queries'} {PLACES[place]}, {rows:,} rows"
    )
    verdicts = report.print_timings(title, measured, TARGET, queries)
    for problem in problems:
        print(f"\nNo time for {problem.engine} on {problem.query.label}: {problem.reason}", flush=True)
    return verdicts, problems


def main() -> int:
    arguments = parse_arguments()
    failures = []

    def run_place(place: str) -> list[report.Verdict]:
        verdicts = []
        for rows in arguments.sizes:
            judged, problems = run(place, rows, arguments)
            verdicts += judged
            failures.extend(problem.query.label for problem in problems if problem.engine == OURS)
        return verdicts

    status = run_suites("Further queries", arguments, arguments.engines, run_place)
    if failures:
        raise SystemExit(f"{OURS} failed or was wrong on: {', '.join(dict.fromkeys(failures))}")
    return status


if __name__ == "__main__":
    raise SystemExit(main())
