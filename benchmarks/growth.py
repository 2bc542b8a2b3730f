"""Measure what ten times the rows, files, partitions or columns cost, and what a second thread gains.

Only slicehouse runs, and each size has a fresh process. Memory is the peak less that of the open connection.
A step is judged by the growth that its job needs, tenfold or none, divided by the growth measured.
A missed target is an error only with --check.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks import cache, queries_stores, report
from benchmarks.command import run_suites, suite_parser
from benchmarks.datasets import Dataset
from benchmarks.engines import OURS, Tables
from benchmarks.keys_data import Source
from benchmarks.queries import MIN_ROWS, PLACES, SIZES
from benchmarks.queries_main_set import QUERIES
from benchmarks.queries_model import Query
from benchmarks.queries_worker import QueryWorker
from benchmarks.report import Target, Verdict
from benchmarks.scenarios import Scenario

STEP = 10
WIDE_COLUMNS, WIDE_ROWS = 200, 500_000
# Half as much again as the job needs leaves room for a sort's logarithm, and for outgrowing the caches.
GROWTH = Target(1 / 1.5, on_every_scenario=True)
SECOND_THREAD = Target(1.8)
# Any query may fill this much of buffers and allocator pools, so less counts as this much.
BUFFER_BYTES = 50_000_000

KNOWN = {query.label: query for query in QUERIES}
STREAMED = ("plain_totals", "few_groups")
HELD_IN_MEMORY = ("many_groups", "join_large", "sort_numbers")
THREADED = (*STREAMED, *HELD_IN_MEMORY, "like", "distinct_users", "join_string_key", "window_top_two")


@dataclass(frozen=True)
class Case:
    """A query on a small and on a large input, and how many times the time and memory the job needs."""

    label: str
    text: str
    inputs: list[Tables]
    time: int = STEP
    memory: int = STEP


def rows(arguments: argparse.Namespace) -> Iterator[Case]:
    large = _large_rows(arguments)
    for place, where in PLACES.items():
        inputs = [_tables(place, size, arguments) for size in (large // STEP, large)]
        for name in (*STREAMED, *HELD_IN_MEMORY):
            # The blocks that a query reads of a hot table stay in memory.
            memory = 1 if name in STREAMED and place == "parquet" else STEP
            yield Case(f"{name} {where}", KNOWN[name].text, inputs, memory=memory)


def files(arguments: argparse.Namespace) -> Iterator[Case]:
    inputs = _folders(2_000, 2_000, arguments, partitioned=False)
    yield Case("sum per user", Scenario.PER_USER.sql("calls", "", ""), inputs, memory=1)
    yield Case("select *", "select * from calls", inputs)


def partitions(arguments: argparse.Namespace) -> Iterator[Case]:
    inputs = _folders(10_000, 100, arguments, partitioned=True)
    yield Case("sum per partition", "select day, sum(duration) from calls group by day", inputs)
    yield Case("one partition", "select sum(duration) from calls where day = 0", inputs, time=1, memory=1)


def columns(arguments: argparse.Namespace) -> Iterator[Case]:
    # Imported here, so that the measured processes do not load DuckDB.
    from benchmarks import keys_stores

    hot, external = [], []
    for width in (WIDE_COLUMNS // STEP, WIDE_COLUMNS):
        source = _wide(width, max(MIN_ROWS, round(WIDE_ROWS * arguments.scale)))
        load = partial(keys_stores.load, source, "", arguments.threads)
        store = cache.ensure_warehouse(f"{source.name}-{OURS}", load, reuse=arguments.reuse_hot)
        hot.append(Tables(OURS, arguments.threads, store))
        external.append(Tables(OURS, arguments.threads, files={"wide": source.file()}))
    for where, inputs in zip(PLACES.values(), (hot, external), strict=True):
        yield Case(f"one column {where}", "select c7 from wide", inputs, time=1, memory=1)
        yield Case(f"select * {where}", "select * from wide", inputs)


def _large_rows(arguments: argparse.Namespace) -> int:
    return max(MIN_ROWS * STEP, round(SIZES["large"] * arguments.scale))


def _tables(place: str, size: int, arguments: argparse.Namespace) -> Tables:
    if place == "hot":
        return queries_stores.hot([OURS], size, arguments.threads, reuse=arguments.reuse_hot)[OURS]
    return queries_stores.on_parquet([OURS], size, arguments.threads, QUERIES)[OURS]


def _folders(most: int, rows_each: int, arguments: argparse.Namespace, *, partitioned: bool) -> list[Tables]:
    # Imported here, so that the measured processes do not load the loopback server.
    from benchmarks.remote_files import BUCKET, ensure_files

    fewest = max(1, round(most * arguments.scale / STEP))
    roots = [ensure_files(Dataset(n * rows_each), n, partitioned) for n in (fewest, fewest * STEP)]
    return [Tables(OURS, arguments.threads, files={"calls": root / BUCKET / "calls"}) for root in roots]


def _wide(width: int, size: int) -> Source:
    names = [f"c{number}" for number in range(width)]

    def draw(random: np.random.Generator, _first: int, size: int) -> dict[str, object]:
        return {name: random.integers(0, 1000, size, dtype=np.int32) for name in names}

    declared = ", ".join(f"{name} int" for name in names)
    return Source(
        "wide", declared, "independent columns of 1,000 values", draw, size, variant=f"-columns{width}"
    )


def _cost(tables: Tables, queries: list[Query], runs: int) -> tuple[list[float], int]:
    """Return each query's median warm seconds, and the bytes that they added to the peak of a new process."""
    with QueryWorker(tables) as worker:
        worker.open()
        idle = worker.peak_memory()
        times = [[worker.run(query) for _ in range(runs + 1)] for query in queries]
        return [statistics.median(warm) for _, *warm in times], worker.peak_memory() - idle


def tenfold(
    cases: Callable[[argparse.Namespace], Iterator[Case]], arguments: argparse.Namespace
) -> list[Verdict]:
    lines, ratios = [], {}
    for case in cases(arguments):
        query = Query(case.label, case.text)
        ([short], little), ([long], much) = (_cost(tables, [query], arguments.runs) for tables in case.inputs)
        time, memory = long / short, max(much, BUFFER_BYTES) / max(little, BUFFER_BYTES)
        ratios[f"time of {case.label}"] = case.time / time
        if much > BUFFER_BYTES:
            ratios[f"memory of {case.label}"] = case.memory / memory
        times = [f"{short * 1e3:,.1f}", f"{long * 1e3:,.1f}", f"{time:.1f}x", f"{case.time}x"]
        peaks = [*map(report.megabytes, (little, much)), f"{memory:.1f}x", f"{case.memory}x"]
        lines.append([case.label, *times, *peaks])
    title = f"Ten times the {cases.__name__}"
    header = [
        "Query",
        "Small, ms",
        "Large, ms",
        "Growth",
        "Needed",
        "Small, MB",
        "Large, MB",
        "Growth",
        "Needed",
    ]
    report.print_table(title, header, lines)
    return [report.judge(f"{title}: growth needed / measured", ratios, GROWTH)]


def threads(arguments: argparse.Namespace) -> list[Verdict]:
    verdicts = []
    for place, where in PLACES.items():
        tables, queries = (
            _tables(place, _large_rows(arguments), arguments),
            [KNOWN[name] for name in THREADED],
        )
        one, two = (_cost(replace(tables, threads=count), queries, arguments.runs)[0] for count in (1, 2))
        times = dict(zip(THREADED, zip(one, two, strict=True), strict=True))
        lines = [
            [name, f"{a * 1e3:,.1f}", f"{b * 1e3:,.1f}", f"{a / b:.2f}x"] for name, (a, b) in times.items()
        ]
        title = f"One thread / two, {where}"
        report.print_table(title, ["Median ms", "One", "Two", "Gain"], lines)
        verdicts.append(report.judge(title, {name: a / b for name, (a, b) in times.items()}, SECOND_THREAD))
    return verdicts


SUITES: dict[str, Callable[[argparse.Namespace], list[Verdict]]] = {
    **{cases.__name__: partial(tenfold, cases) for cases in (rows, files, partitions, columns)},
    "threads": threads,
}


def main() -> int:
    parser = suite_parser("growth", __doc__, suites=SUITES)
    parser.add_argument("--scale", type=float, default=1, help="share of the usual sizes (default: 1)")
    arguments = parser.parse_args()
    if not 0 < arguments.scale < float("inf"):
        parser.error("--scale must be a positive number")
    return run_suites("Growth", arguments, [OURS], lambda suite: SUITES[suite](arguments))


if __name__ == "__main__":
    raise SystemExit(main())
