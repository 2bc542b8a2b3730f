"""Time scans of a distant S3 beside Polars, count listings of partitions, and print Markdown tables.

The S3 is a loopback server that delays each answer. Polars runs with its defaults, and tuned to keep
256 requests in flight. Differing answers end the run with an error. A missed target does so only with
--check.
"""

import argparse
import time

from benchmarks import remote_files, report
from benchmarks.arguments import count
from benchmarks.command import run_suites, suite_parser
from benchmarks.datasets import Dataset
from benchmarks.engines import OURS, Setup
from benchmarks.measure import measure
from benchmarks.report import Target, Verdict
from benchmarks.scenarios import Scenario

ENGINES = (OURS, "polars")
SCENARIOS = [Scenario.PER_USER, Scenario.JOIN]
LARGE_FILES, LARGE_FILE_ROWS = 10, 5_000_000
SMALL_FILES, SMALL_FILE_ROWS = 2_000, 2_000
PARTITIONS, PARTITION_ROWS = 10_000, 100


def large(arguments: argparse.Namespace) -> list[Verdict]:
    return _scan(LARGE_FILES, _scaled(LARGE_FILE_ROWS, arguments), arguments)


def small(arguments: argparse.Namespace) -> list[Verdict]:
    return _scan(_scaled(SMALL_FILES, arguments), SMALL_FILE_ROWS, arguments)


def _scan(files: int, rows_each: int, arguments: argparse.Namespace) -> list[Verdict]:
    dataset = Dataset(files * rows_each)
    root = remote_files.ensure_files(dataset, files)
    setups = {engine: Setup(f"remote_{engine}", dataset, arguments.threads) for engine in arguments.engines}
    if "polars" in setups:
        setups["polars, tuned"] = Setup("remote_polars_tuned", dataset, arguments.threads)
    with remote_files.serve(root, arguments.latency / 1e3) as server:
        measured = measure(setups, SCENARIOS, arguments.runs)
        traffic = server.take_traffic()
    title = f"{files:,} files of {rows_each:,} rows, {arguments.latency} ms away"
    verdicts = report.print_timings(title, measured, Target(1, on_every_scenario=True))
    queries = len(setups) * len(SCENARIOS) * (arguments.runs + 1)
    print(
        f"\nFor the mean query, the server answered {traffic.requests / queries:,.0f} requests "
        f"in {traffic.server_seconds / queries * 1e3:,.0f} ms of processor time."
    )
    return verdicts


def partitions(arguments: argparse.Namespace) -> list[Verdict]:
    """The folders that a query on three partitions lists."""
    if OURS not in arguments.engines:
        return []
    # Imported here, so that Polars' process does not load slicehouse.
    from benchmarks.engines import remote_slicehouse

    total = _scaled(PARTITIONS, arguments)
    root = remote_files.ensure_files(Dataset(total * PARTITION_ROWS), total, partitioned=True)
    days = [0, total // 2, total - 1]
    clauses = {
        "A filter": f"where day in ({', '.join(map(str, days))})",
        "An expression": f"where day + 1 in ({', '.join(str(day + 1) for day in days)})",
        "A hot table's keys": "join wanted using (day)",
    }
    rows, verdicts = [], []
    with (
        remote_files.serve(root, arguments.latency / 1e3) as server,
        remote_slicehouse.connect(arguments.threads, "partitioned by (day int)") as con,
    ):
        con.sql("msck repair table spectrum.calls; create table wanted (day int)")
        con.sql("insert into wanted values (%s), (%s), (%s)", days)
        for label, clause in clauses.items():
            server.take_traffic()
            start = time.perf_counter()
            [(found,)] = con.sql(f"select count(duration) from spectrum.calls {clause}").fetchall()
            seconds = time.perf_counter() - start
            if found != len(days) * PARTITION_ROWS:
                raise SystemExit(f"{label}: counted {found} rows, not {len(days) * PARTITION_ROWS}")
            traffic = server.take_traffic()
            listed = traffic.listed_prefixes
            met = sorted(listed) == sorted(f"calls/day={day}/" for day in days)
            rows.append([label, f"{len(listed):,}", f"{traffic.requests:,}", f"{seconds * 1e3:,.0f}"])
            verdicts.append(Verdict(f"Listings, pruned by {label.lower()}", str(len(listed)), "those 3", met))
    header = ["Pruned by", "Listings", "Requests", "ms, one run"]
    report.print_table(f"3 of {total:,} partitions, {arguments.latency} ms away", header, rows)
    return verdicts


def _scaled(size: int, arguments: argparse.Namespace) -> int:
    return max(round(size * arguments.scale), 3)


SUITES = {suite.__name__: suite for suite in (large, small, partitions)}


def main() -> int:
    parser = suite_parser("remote", __doc__, suites=SUITES, engines=ENGINES)
    parser.add_argument("--scale", type=float, default=1, help="share of the full sizes (default: 1)")
    parser.add_argument("--latency", type=count, default=30, help="ms before each answer (default: 30)")
    arguments = parser.parse_args()
    if arguments.reuse_hot:
        parser.error("--reuse-hot does not apply: this command keeps no warehouse")
    if not 0 < arguments.scale < float("inf"):
        parser.error("--scale must be a positive number")
    return run_suites("Distant files", arguments, arguments.engines, lambda suite: SUITES[suite](arguments))


if __name__ == "__main__":
    raise SystemExit(main())
