"""Measure slicehouse under pressure: a memory limit, concurrent queries, interrupts and single-row INSERTs.

Differing answers end the run with an error. A missed target does so only with --check.
"""

import argparse
import itertools
import multiprocessing
import os
import shutil
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import slicehouse
from benchmarks import cache, report
from benchmarks.arguments import count
from benchmarks.command import run_suites, suite_parser
from benchmarks.engines import OURS
from benchmarks.report import Verdict, megabytes
from benchmarks.scenarios import quote
from benchmarks.tpc_schema import TPCH, create_table
from benchmarks.warehouse import connect_uncached
from benchmarks.worker import peak_memory_bytes

# The process may exceed the limit by this much: Python, libraries, thread stacks and the allocator's slack.
MEMORY_MARGIN = 300_000_000
# No key here is the table's DISTKEY or sort key, so nothing is done slice by slice or already in order.
LARGE_QUERIES = {
    "Self-join": """select count(*), sum(a.l_quantity + b.l_quantity), sum(length(b.l_comment || '.'))
        from lineitem a join lineitem b
        on a.l_partkey = b.l_partkey and a.l_suppkey = b.l_suppkey and a.l_shipdate = b.l_commitdate""",
    "GROUP BY": """select lines, count(*), sum(quantity), max(shipped) from (
            select count(*) as lines, sum(l_quantity) as quantity, max(l_shipdate) as shipped
            from lineitem group by l_partkey, l_suppkey, l_commitdate) groups
        group by lines order by lines""",
    "Full sort": "select * from lineitem order by l_extendedprice desc, l_orderkey, l_linenumber",
    "Window": """select count(*), sum(place * l_linenumber), sum(running), sum(previous) from (
            select l_linenumber, row_number() over w as place, lag(l_partkey) over w as previous,
                sum(l_quantity) over (w rows unbounded preceding) as running
            from lineitem
            window w as (partition by l_suppkey order by l_shipdate, l_orderkey, l_linenumber)) ranked""",
}

CLIENTS = (1, 5, 7, 32)
# Throughput within this share of one client's is taken for noise.
THROUGHPUT_FLOOR = 0.95
SHORT_QUERY_DELAY = 0.05
# Each run has a number of its own, so that no two queries are identical.
LONG_QUERY = """select l_suppkey, count(*), sum(l_extendedprice * (1 - l_discount)) from lineitem
    where l_partkey <> {} group by 1 order by 3 desc limit 5"""
SHORT_QUERY = "select count(*), sum(l_quantity) from lineitem where l_shipdate = '1995-06-17'"

STOP_DELAY = 0.2
STOPPED_STATEMENTS = {
    "Scan": "select max(md5(l_comment)) from lineitem",
    "Join": LARGE_QUERIES["Self-join"],
    "GROUP BY": LARGE_QUERIES["GROUP BY"],
    "Sort": LARGE_QUERIES["Full sort"],
    "Window": LARGE_QUERIES["Window"],
    "External scan": "select max(md5(l_comment)) from {parquet}",
    "COPY": "copy lineitem from {parquet} format as parquet",
    "INSERT": "insert into lineitem select * from lineitem",
    "UPDATE": "update lineitem set l_tax = 0",
    "DELETE": "delete from lineitem where md5(l_comment) < '8'",
    "ALTER": "alter table lineitem alter distkey l_partkey",
    "VACUUM": "vacuum lineitem to 100 percent",
    "ANALYZE": "analyze lineitem",
    "UNLOAD": "unload ('select * from lineitem') to {folder} iam_role default parquet allowoverwrite",
    "OFFLOAD": "offload lineitem to {folder}",
}
# When a statement is stopped, as shares of the time that it takes if left alone.
STOP_MOMENTS = (0.15, 0.45, 0.75)

INSERT = "insert into events values (?, ?, ?)"
SCAN = "select count(*), sum(id), max(name), sum(amount) from events where id % 3 > 0"


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def milliseconds(duration: float) -> str:
    return f"{duration * 1e3:,.1f}"


def lineitem_file(arguments: argparse.Namespace) -> Path:
    # Imported here, as DuckDB is, so that the process whose memory is measured loads neither.
    from benchmarks.tpc_data import parquet_folder

    return parquet_folder("tpch", arguments.scale) / "lineitem.parquet"


def lineitem_warehouse(arguments: argparse.Namespace) -> Path:
    def load(folder: Path) -> None:
        import pyarrow.parquet as pq

        file = lineitem_file(arguments)
        with connect_uncached(folder, threads=arguments.threads) as con:
            con.sql(create_table("lineitem", TPCH["lineitem"], pq.read_schema(file)))
            con.sql(f"copy lineitem from {quote(file)} format as parquet")

    return cache.ensure_warehouse(f"lineitem-sf{arguments.scale:g}-{OURS}", load, reuse=arguments.reuse_hot)


def as_integers(column: pa.Array) -> np.ndarray:
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column = pc.binary_length(pc.ascii_rtrim_whitespace(column))
    elif pa.types.is_date(column.type):
        column = column.cast(pa.int32())
    elif pa.types.is_decimal(column.type):
        column = column.cast(pa.decimal128(38, column.type.scale)).view(pa.decimal128(38, 0))
    return column.cast(pa.int64()).to_numpy().view(np.uint64)


def digest(batches: Iterable[pa.RecordBatch]) -> tuple[int, list[int]]:
    """The rows, and each column's sum weighted by position. Text counts by its length."""
    rows, sums = 0, np.uint64(0)
    for batch in batches:
        places = np.arange(rows + 1, rows + len(batch) + 1, dtype=np.uint64)
        sums = sums + np.array([as_integers(column) @ places for column in batch.columns])
        rows += len(batch)
    return rows, sums.tolist()


def run_limited(path: Path, sql: str, threads: int, limit: int) -> tuple[object, float, int, int]:
    """Return the answer's digest, the seconds, and the peak memory before and after."""
    with connect_uncached(path, threads=threads, memory_limit=limit, read_only=True) as con:
        before, started = peak_memory_bytes(), time.perf_counter()
        answer = digest(con.stream(sql))
        return answer, time.perf_counter() - started, before, peak_memory_bytes()


def memory(arguments: argparse.Namespace) -> list[Verdict]:
    import duckdb

    path, limit, lines, verdicts = lineitem_warehouse(arguments), arguments.memory_limit, [], []
    for label, sql in LARGE_QUERIES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            answer, taken, before, peak = process.submit(
                run_limited, path, sql, arguments.threads, limit
            ).result()
        with duckdb.connect(config={"threads": arguments.threads}) as oracle:
            oracle.execute("set enable_progress_bar = false")
            oracle.read_parquet(str(lineitem_file(arguments))).create_view("lineitem")
            if answer != digest(oracle.sql(sql).to_arrow_reader()):
                raise SystemExit(f"{label}: the answer differs from DuckDB's")
        lines.append([label, f"{taken:.1f}", megabytes(before), megabytes(peak)])
        allowed = limit + MEMORY_MARGIN
        verdicts.append(
            Verdict(
                f"{label}: peak RSS",
                f"{megabytes(peak)} MB",
                f"under {megabytes(allowed)} MB",
                peak < allowed,
            )
        )
    title = f"TPC-H SF{arguments.scale:g} lineitem under a memory_limit of {megabytes(limit)} MB"
    report.print_table(title, ["Query", "Seconds", "RSS before, MB", "Peak RSS, MB"], lines)
    return verdicts


def throughput(con: slicehouse.Connection, clients: int, queries: int) -> float:
    """Long queries a second, from the first one's start to the last one's end."""
    with ThreadPoolExecutor(clients) as pool:
        return queries / seconds(lambda: list(pool.map(con.sql, map(LONG_QUERY.format, range(queries)))))


@contextmanager
def under_load(con: slicehouse.Connection, clients: int) -> Iterator[None]:
    numbers, finished = itertools.count(), threading.Event()

    def ask() -> None:
        while not finished.is_set():
            con.sql(LONG_QUERY.format(next(numbers)))

    with ThreadPoolExecutor(max(clients, 1)) as pool:
        asking = [pool.submit(ask) for _ in range(clients)]
        try:
            yield
        finally:
            finished.set()
        for client in asking:
            client.result()


def short_latency(con: slicehouse.Connection, clients: int, samples: int) -> tuple[float, float]:
    """The median and the 95th percentile."""
    times = []
    with under_load(con, clients):
        for _ in range(samples):
            time.sleep(0.03)
            times.append(seconds(lambda: con.sql(SHORT_QUERY)))
    return statistics.median(times), statistics.quantiles(times, n=20)[-1]


def concurrency(arguments: argparse.Namespace) -> list[Verdict]:
    with connect_uncached(lineitem_warehouse(arguments), threads=arguments.threads, progress=False) as con:
        con.sql(f"{LONG_QUERY.format(0)}; {SHORT_QUERY}")
        rounds = [
            [throughput(con, clients, 2 * max(CLIENTS)) for clients in CLIENTS] for _ in range(arguments.runs)
        ]
        solo, *loaded = (short_latency(con, clients, 20 * arguments.runs) for clients in (0, *CLIENTS))
    rates = list(map(statistics.median, zip(*rounds, strict=True)))
    lines = [["0", "", *map(milliseconds, solo)]]
    lines += [
        [str(clients), f"{rate:.2f}", *map(milliseconds, latency)]
        for clients, rate, latency in zip(CLIENTS, rates, loaded, strict=True)
    ]
    header = ["Long queries at once", "Finished a second", "Short query: median ms", "95th percentile"]
    report.print_table(f"Concurrent queries on SF{arguments.scale:g}", header, lines)
    kept, delay = min(rates[1:]) / rates[0], max(tail for _, tail in loaded) - solo[0]
    return [
        Verdict(
            "Worst throughput / one client's",
            f"{kept:.2f}x",
            f"at least {THROUGHPUT_FLOOR}x",
            kept >= THROUGHPUT_FLOOR,
        ),
        Verdict(
            "Short query: worst 95th percentile over solo",
            f"{milliseconds(delay)} ms",
            f"at most {SHORT_QUERY_DELAY * 1e3:.0f} ms",
            delay <= SHORT_QUERY_DELAY,
        ),
    ]


@contextmanager
def scratch_copy(
    arguments: argparse.Namespace, statement: str
) -> Iterator[tuple[slicehouse.Connection, str]]:
    """A copy of the warehouse with rows deleted, so that VACUUM and ANALYZE have work, and the SQL for it."""
    source = lineitem_warehouse(arguments)
    with tempfile.TemporaryDirectory(dir=source.parent, prefix="partial-") as scratch:
        path = shutil.copytree(source, Path(scratch, "wh"), copy_function=link_segment)
        with connect_uncached(path, threads=arguments.threads, progress=False) as con:
            con.sql("set analyze_threshold_percent to 0; delete from lineitem where l_linenumber = 7")
            yield (
                con,
                statement.format(parquet=quote(lineitem_file(arguments)), folder=quote(f"{scratch}/out/")),
            )


def link_segment(source: str, target: str) -> None:
    (os.link if source.endswith(".seg") else shutil.copy)(source, target)


def delay_after_sigint(con: slicehouse.Connection, sql: str, moment: float) -> float | None:
    """None if the statement ended first."""
    timer = threading.Timer(moment, os.kill, [os.getpid(), signal.SIGINT])
    started = time.perf_counter()
    try:
        timer.start()
        con.sql(sql)
        timer.cancel()
        timer.join()
    except KeyboardInterrupt:
        return time.perf_counter() - started - moment
    return None


def delay_after_timeout(con: slicehouse.Connection, sql: str, moment: float) -> float | None:
    """None if the statement ended first. One that outlasts the timeout and succeeds counts as a delay."""
    con.sql(f"set statement_timeout to {max(1, round(moment * 1e3))}")
    started = time.perf_counter()
    try:
        con.sql(sql)
    except slicehouse.OperationalError as error:
        if "statement_timeout" not in str(error):
            raise
    delay = time.perf_counter() - started - moment
    return delay if delay > 0 else None


def interrupts(arguments: argparse.Namespace) -> list[Verdict]:
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    stops, lines = {"SIGINT": delay_after_sigint, "statement_timeout": delay_after_timeout}, []
    worst = dict.fromkeys(stops, (0.0, "none"))
    for label, statement in STOPPED_STATEMENTS.items():
        with scratch_copy(arguments, statement) as (con, sql):
            whole = seconds(partial(con.sql, sql))
        lines.append([label, f"{whole * 1e3:,.0f}"])
        for name, stop in stops.items():
            delays = []
            for share in STOP_MOMENTS:
                with scratch_copy(arguments, statement) as (con, sql):
                    delays.append(stop(con, sql, whole * share))
            longest = max(filter(None, delays), default=0.0)
            lines[-1].append(milliseconds(longest) if longest else "ended first")
            worst[name] = max(worst[name], (longest, label))
    header = ["Statement", "Left alone, ms", *(f"After {name}" for name in stops)]
    report.print_table(
        f"Longest of {len(STOP_MOMENTS)} delays to the stop, on SF{arguments.scale:g}", header, lines
    )
    target = f"at most {STOP_DELAY * 1e3:.0f} ms"
    return [
        Verdict(
            f"Longest delay after {name}", f"{milliseconds(delay)} ms ({label})", target, delay <= STOP_DELAY
        )
        for name, (delay, label) in worst.items()
    ]


def insert_and_scan(con: Any, rows: int, in_transaction: bool) -> tuple[float, float, object]:
    """Return the seconds of the INSERTs and of a warm scan, and the scan's answer."""

    def insert() -> None:
        if in_transaction:
            con.execute("begin")
        for number in range(rows):
            con.execute(INSERT, [number, f"event {number}", number / 4])
        if in_transaction:
            con.execute("commit")

    con.execute("create table events (id int, name varchar(20), amount float8)")
    inserting, answer = seconds(insert), con.execute(SCAN).fetchall()
    return (
        inserting,
        statistics.median(seconds(lambda: con.execute(SCAN).fetchall()) for _ in range(50)),
        answer,
    )


def inserts(arguments: argparse.Namespace) -> list[Verdict]:
    import duckdb

    def run(in_transaction: bool) -> tuple[float, ...]:
        # The system's temporary folder may be in memory, where a sync costs nothing.
        with (
            tempfile.TemporaryDirectory(dir=cache.path(""), prefix="partial-") as scratch,
            connect_uncached(Path(scratch, "wh"), threads=arguments.threads, progress=False) as con,
            duckdb.connect(Path(scratch, "events.duckdb"), config={"threads": arguments.threads}) as peer,
        ):
            ours, theirs = (
                insert_and_scan(engine, arguments.inserts, in_transaction) for engine in (con, peer)
            )
        if ours[2] != theirs[2]:
            raise SystemExit("INSERT: the answers differ")
        return ours[0], theirs[0], ours[1], theirs[1]

    cache.path("").mkdir(parents=True, exist_ok=True)
    lines, verdicts = [], []
    for label, in_transaction in (("In one transaction", True), ("Autocommitted", False)):
        runs = [run(in_transaction) for _ in range(arguments.runs)]
        times = list(map(statistics.median, zip(*runs, strict=True)))
        for step, (ours, peer) in ((label, times[:2]), (f"{label}: scan afterwards", times[2:])):
            lines.append([step, f"{ours * 1e3:,.2f}", f"{peer * 1e3:,.2f}", f"{peer / ours:.2f}x"])
            if (step == label) == in_transaction:
                verdicts.append(Verdict(step, lines[-1][-1], "at least 1x", ours <= peer))
    header = ["Median ms", OURS, "duckdb", "DuckDB / ours"]
    report.print_table(f"{arguments.inserts:,} single-row INSERTs", header, lines)
    return verdicts


SUITES = {suite.__name__: suite for suite in (memory, concurrency, interrupts, inserts)}


def main() -> int:
    parser = suite_parser("limits", __doc__, suites=SUITES)
    parser.add_argument("--scale", type=float, default=3, help="of TPC-H lineitem (default: 3)")
    parser.add_argument("--memory-limit", type=count, default=500_000_000, help="bytes (default: 500M)")
    parser.add_argument("--inserts", type=count, default=10_000, help="default: 10k")
    arguments = parser.parse_args()
    if arguments.scale <= 0:
        parser.error("--scale must be positive")
    return run_suites("Limits", arguments, [OURS, "duckdb"], lambda suite: SUITES[suite](arguments))


if __name__ == "__main__":
    raise SystemExit(main())
