"""Time the server beside PostgreSQL, both on loopback and through psycopg, and the start of the fixture.

Differing answers end the run with an error. A missed target does so only with --check.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import psycopg

import slicehouse
from benchmarks import report
from benchmarks.arguments import count
from benchmarks.command import run_suites, suite_parser
from benchmarks.engines import OURS
from benchmarks.postgres import postgres

MOST_SLOWDOWN = 2
MOST_START_SECONDS = 0.1
ROUND_TRIPS = 500
STARTS = 10
CREATE = """create table {table} as
    select n::bigint as id, (n % 100)::int as quantity, (n % 10000 * 0.25)::decimal(9,2) as price,
           n::float8 / 8 as weight, date '2024-01-01' + (n % 365)::int as day,
           ('customer ' || n % 1000)::varchar(20) as name
    from generate_series(1, {rows}) as s(n)"""

Client = psycopg.Connection[Any]


@dataclass(frozen=True)
class Task:
    """`run` is timed, and `answer` turns what it gave into something to compare."""

    label: str
    run: Callable[[Client], Any]
    repeats: int = 1
    answer: Callable[[Any], object] = sorted


def fetch(client: Client, sql: str, parameters: list[int] | None = None, **options: bool) -> list[Any]:
    return client.execute(sql, parameters, **{"prepare": False, **options}).fetchall()


def latency(rows: int) -> Iterator[Task]:
    lookup = partial(fetch, sql="select name from small where id = %s", parameters=[7])
    yield Task("select 1", partial(fetch, sql="select 1"), ROUND_TRIPS)
    yield Task("One row of 1,000, by a parameter", lookup, ROUND_TRIPS)
    yield Task("The same, prepared", partial(lookup, prepare=True), ROUND_TRIPS)


def transfer(rows: int) -> Iterator[Task]:
    sql = "select * from large"
    yield Task(f"{rows:,} rows as text", partial(fetch, sql=sql))
    yield Task(f"{rows:,} rows as binary", partial(fetch, sql=sql, binary=True))
    # Without making Python objects, which is most of the time above, and the same for both servers.
    yield Task(
        f"{rows:,} rows, received only",
        lambda client: client.execute(sql, prepare=False).rowcount,
        answer=int,
    )


COMPARISONS = {suite.__name__: suite for suite in (latency, transfer)}


@contextmanager
def clients(rows: int, threads: int) -> Iterator[tuple[Client, Client]]:
    with (
        slicehouse.serve(port=0, threads=threads) as server,
        postgres() as url,
        psycopg.connect(server.url, autocommit=True) as ours,
        psycopg.connect(url, autocommit=True) as peer,
    ):
        ours.execute("set enable_result_cache_for_session to off")
        for client in (ours, peer):
            client.execute(CREATE.format(table="small", rows=1000))
            client.execute(CREATE.format(table="large", rows=rows))
        peer.execute("vacuum analyze")
        yield ours, peer


def seconds(run: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    # Kept until the clock is read, so that freeing the rows is not timed.
    _result = run(*arguments)
    return time.perf_counter() - started


def measure(task: Task, pair: tuple[Client, Client], runs: int) -> list[float]:
    """Return each server's median seconds, after a first run whose answers are compared."""
    if task.answer(task.run(pair[0])) != task.answer(task.run(pair[1])):
        raise SystemExit(f"{task.label}: the answers differ")
    rounds = [[seconds(task.run, client) for client in pair] for _ in range(runs * task.repeats)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def compare(name: str, arguments: argparse.Namespace) -> list[report.Verdict]:
    lines, verdicts = [], []
    with clients(arguments.rows if name == "transfer" else 1, arguments.threads) as pair:
        peer_name = f"PostgreSQL {pair[1].info.server_version // 10000}"
        for task in COMPARISONS[name](arguments.rows):
            ours, peer = measure(task, pair, arguments.runs)
            ratio = f"{ours / peer:.2f}x"
            lines.append([task.label, f"{ours * 1e3:,.3f}", f"{peer * 1e3:,.3f}", ratio])
            is_met = ours <= MOST_SLOWDOWN * peer
            verdicts.append(report.Verdict(task.label, ratio, f"at most {MOST_SLOWDOWN}x", is_met))
    report.print_table(name.capitalize(), ["Median ms", OURS, peer_name, "Ours / PostgreSQL"], lines)
    return verdicts


def fixture_stages() -> list[float]:
    """Do as the fixture and a test would, and return the seconds of each stage."""
    with tempfile.TemporaryDirectory() as folder:
        marks = [time.perf_counter()]
        with slicehouse.serve(port=0, folders=[folder], mounts={"s3://": folder}) as server:
            marks.append(time.perf_counter())
            with psycopg.connect(server.url, autocommit=True) as client:
                client.execute("select 1")
            marks.append(time.perf_counter())
        marks.append(time.perf_counter())
    return [end - start for start, end in pairwise(marks)]


def fixture(runs: int) -> list[report.Verdict]:
    rounds = [fixture_stages() for _ in range(runs * STARTS)]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    labels = ["Start a warehouse and its endpoint", "Connect and select 1", "Stop and remove it"]
    lines = [[label, f"{median * 1e3:,.1f}"] for label, median in zip(labels, medians, strict=True)]
    report.print_table("Fixture", ["Median ms", OURS], lines)
    target = f"under {MOST_START_SECONDS * 1e3:g} ms"
    return [report.Verdict(labels[0], f"{lines[0][1]} ms", target, medians[0] < MOST_START_SECONDS)]


def run_suite(name: str, arguments: argparse.Namespace) -> list[report.Verdict]:
    return fixture(arguments.runs) if name == "fixture" else compare(name, arguments)


def main() -> int:
    parser = suite_parser("server", __doc__, suites=[*COMPARISONS, "fixture"])
    parser.add_argument("--rows", type=count, default=1_000_000, help="rows to transfer (default: 1M)")
    arguments = parser.parse_args()
    return run_suites("The server", arguments, [OURS, "psycopg"], partial(run_suite, arguments=arguments))


if __name__ == "__main__":
    raise SystemExit(main())
