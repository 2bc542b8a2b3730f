"""Time the Python interface beside DuckDB's: starting up, a small query, frames in and out, and executemany.

Differing answers end the run with an error. A missed target does so only with --check.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import polars as pl

import slicehouse
from benchmarks import report
from benchmarks.arguments import count
from benchmarks.command import run_suites, suite_parser
from benchmarks.engines import OURS

ENGINES = (OURS, "duckdb")
SMALL_ROWS = 1000
SMALL_REPEATS = 200
INSERTED_ROWS = 10_000
SUMMARY = "select count(*), sum(id), sum(quantity), max(price), max(seen), max(name) from {}"


@dataclass(frozen=True)
class Task:
    """`run` is timed. Each function takes an engine's connection; `answer` also takes what `run` gave."""

    label: str
    run: Callable[[Any], Any]
    answer: Callable[[Any, Any], object] = lambda con, value: value
    prepare: Callable[[Any], object] = lambda con: None
    repeats: int = 1


def make_frame(rows: int) -> pl.DataFrame:
    random = np.random.default_rng(0)
    names = pl.Series([f"customer {number}" for number in range(1000)])
    return pl.DataFrame(
        {
            "id": np.arange(rows),
            "quantity": random.integers(1, 100, rows, dtype=np.int32),
            "price": random.random(rows),
            "seen": (np.arange(rows) * 1_000_000).astype("datetime64[us]"),
            "name": names.gather(random.integers(0, len(names), rows)),
        }
    )


def summary(con: Any, table: str) -> object:
    return con.execute(SUMMARY.format(table)).fetchall()


def store(con: Any, frame: object) -> None:
    con.register("frame", frame)
    con.execute("drop table if exists stored; create table stored as select * from frame")


def start(con: Any) -> object:
    engine = OURS if isinstance(con, slicehouse.Connection) else "duckdb"
    program = f"import {engine}; print({engine}.connect().execute('select 1').fetchall())"
    return subprocess.check_output([sys.executable, "-c", program])


def startup(rows: int) -> Iterator[Task]:
    yield Task("Start Python, import, connect, select 1", start, repeats=5)


def small(rows: int) -> Iterator[Task]:
    prepare = partial(store, frame=make_frame(SMALL_ROWS))
    queries = {
        "Group": "select quantity, count(*), max(name) from stored group by quantity order by quantity",
        "Fetch": "select * from stored order by id",
    }
    for verb, query in queries.items():
        yield Task(
            f"{verb} {SMALL_ROWS:,} rows",
            lambda con, query=query: con.execute(query).fetchall(),
            prepare=prepare,
            repeats=SMALL_REPEATS,
        )


def frames_in(rows: int) -> Iterator[Task]:
    def query(con: Any, frame: object) -> object:
        con.register("frame", frame)
        return summary(con, "frame")

    polars_frame = make_frame(rows)
    for library, frame in {"pandas": polars_frame.to_pandas(), "polars": polars_frame}.items():
        yield Task(f"Query {rows:,} rows of {library}", partial(query, frame=frame))
        yield Task(
            f"Store {rows:,} rows of {library}",
            partial(store, frame=frame),
            lambda con, _: summary(con, "stored"),
        )


def frames_out(rows: int) -> Iterator[Task]:
    def totals(con: Any, frame: pd.DataFrame | pl.DataFrame) -> object:
        return frame.shape, frame["id"].sum(), frame["seen"].max(), frame["name"].max()

    prepare = partial(store, frame=make_frame(rows))
    yield Task(f"{rows:,} rows to pandas", lambda con: con.sql("select * from stored").df(), totals, prepare)
    yield Task(f"{rows:,} rows to polars", lambda con: con.sql("select * from stored").pl(), totals, prepare)


def executemany(rows: int) -> Iterator[Task]:
    frame = make_frame(min(rows, INSERTED_ROWS))
    values = frame.rows()

    def insert(con: Any) -> None:
        con.execute("begin; delete from stored")
        con.executemany("insert into stored values (?, ?, ?, ?, ?)", values)
        con.execute("commit")

    label = f"Insert {len(values):,} rows by executemany"
    yield Task(label, insert, lambda con, _: summary(con, "stored"), partial(store, frame=frame))


SUITES = {suite.__name__: suite for suite in (startup, small, frames_in, frames_out, executemany)}


def measure(task: Task, runs: int, threads: int) -> list[float]:
    """Return each engine's median seconds, after a first run whose answers are compared."""
    with (
        slicehouse.connect(threads=threads, progress=False) as ours,
        duckdb.connect(config={"threads": threads}) as peer,
    ):
        ours.sql("set enable_result_cache_for_session to off")
        peer.execute("set enable_progress_bar = false")
        answers = []
        for con in (ours, peer):
            task.prepare(con)
            answers.append(task.answer(con, task.run(con)))
        if answers[0] != answers[1]:
            raise SystemExit(f"{task.label}: the answers differ")
        rounds = [[seconds(task, con) for con in (ours, peer)] for _ in range(runs * task.repeats)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def seconds(task: Task, con: Any) -> float:
    started = time.perf_counter()
    task.run(con)
    return time.perf_counter() - started


def run_suite(name: str, arguments: argparse.Namespace) -> list[report.Verdict]:
    lines, ratios = [], {}
    for task in SUITES[name](arguments.rows):
        ours, peer = measure(task, arguments.runs, arguments.threads)
        ratios[task.label] = peer / ours
        lines.append([task.label, f"{ours * 1e3:,.2f}", f"{peer * 1e3:,.2f}", f"{peer / ours:.2f}x"])
    title = f"Python interface: {name.replace('_', ' ')}"
    report.print_table(title, ["Median ms", *ENGINES, "DuckDB / ours"], lines)
    return [report.judge(title, ratios, report.Target(1, on_every_scenario=True))]


def main() -> int:
    parser = suite_parser("interface", __doc__, suites=SUITES)
    parser.add_argument("--rows", type=count, default=10_000_000, help="rows of the frames (default: 10M)")
    arguments = parser.parse_args()
    versions = [*ENGINES, "pandas", "polars", "pyarrow"]
    return run_suites("The Python interface", arguments, versions, partial(run_suite, arguments=arguments))


if __name__ == "__main__":
    raise SystemExit(main())
