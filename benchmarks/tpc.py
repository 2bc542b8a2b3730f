"""TPC-H and TPC-DS on hot tables, checked and timed against DuckDB.

    python -m benchmarks.tpc tpch --scale 1 --queries 1,5

Times are medians of warm runs that alternate between the engines. DuckDB's is the better of two database
files, as loaded and sorted by our sort keys, and is for its own arithmetic, not the oracle's.
"""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import duckdb
import pyarrow.parquet as pq

import slicehouse
from benchmarks.arguments import count
from benchmarks.tpc_data import duckdb_file, parquet_folder
from benchmarks.tpc_oracle import difference
from benchmarks.tpc_queries import Query, load_queries
from benchmarks.tpc_schema import TABLES, create_table


@dataclass(frozen=True)
class Outcome:
    """One query's times in milliseconds, and what was wrong with its answer."""

    name: str
    rows: int
    first: float
    ours: float
    duckdb: float
    problem: str | None

    @property
    def speedup(self) -> float:
        return self.duckdb / self.ours

    def __str__(self) -> str:
        verdict = f"WRONG {self.problem:.400}" if self.problem else "ok"
        times = f"{self.first:9.1f} {self.ours:10.1f} {self.duckdb:9.1f} {self.speedup:7.2f}x"
        return f"{self.name:>5} {self.rows:6} {times}  {verdict}"


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def load(con: slicehouse.Connection, suite: str, scale: float, queries: list[Query]) -> None:
    """Load the tables that the queries name, unless an earlier run left them in the warehouse."""
    words = {word for query in queries for word in re.findall(r"\w+", query.text.lower())}
    present = {row[0].strip() for row in con.sql("select tablename from pg_table_def").fetchall()}
    folder = parquet_folder(suite, scale)
    start = time.perf_counter()
    missing = [name for name in TABLES[suite] if name in words - present]
    for name in missing:
        file = folder / f"{name}.parquet"
        location = file.as_posix().replace("'", "''")
        con.sql("begin")
        con.sql(create_table(name, TABLES[suite][name], pq.read_schema(file)))
        con.sql(f"copy {name} from '{location}' format as parquet")
        con.sql("commit")
    print(f"loaded {len(missing)} tables in {time.perf_counter() - start:.1f} s")


def measure(
    con: slicehouse.Connection, peers: list[duckdb.DuckDBPyConnection], suite: str, query: Query, runs: int
) -> Outcome:
    def ours(sql: str) -> object:
        return con.sql(sql).to_arrow()

    def theirs(peer: duckdb.DuckDBPyConnection, sql: str) -> object:
        return peer.sql(sql).to_arrow_table()

    start = time.perf_counter()
    rows = con.sql(query.redshift).fetchall()
    first = (time.perf_counter() - start) * 1000
    problem = difference(peers[0], suite, query, list(rows))
    engines = [partial(ours, query.redshift), *(partial(theirs, peer, query.duckdb) for peer in peers)]
    for warm_up in engines[1:]:
        warm_up()
    rounds = [[milliseconds(engine) for engine in engines] for _ in range(runs)]
    our_time, *peer_times = map(statistics.median, zip(*rounds, strict=True))
    return Outcome(query.name, len(rows), first, our_time, min(peer_times), problem)


def summarize(outcomes: list[Outcome], errors: list[str]) -> None:
    right = [outcome for outcome in outcomes if not outcome.problem]
    wrong = [outcome.name for outcome in outcomes if outcome.problem]
    print(f"\n{len(right)} of {len(outcomes) + len(errors)} statements agree with DuckDB")
    for label, names in (("wrong", wrong), ("failed", errors)):
        if names:
            print(f"{label}: {','.join(names)}")
    if right:
        ours = statistics.geometric_mean(outcome.ours for outcome in right)
        theirs = statistics.geometric_mean(outcome.duckdb for outcome in right)
        print(f"geometric means: slicehouse {ours:.1f} ms, DuckDB {theirs:.1f} ms, {theirs / ours:.2f}x")
        worst = sorted(right, key=lambda outcome: outcome.speedup)[:5]
        print("lowest speedups:", ", ".join(f"{o.name} ({o.speedup:.2f}x)" for o in worst))
        longest = max(right, key=lambda outcome: outcome.ours)
        print(f"longest: {longest.name} ({longest.ours:.0f} ms)")


def parse_arguments() -> argparse.Namespace:
    def names(text: str) -> set[str]:
        return set(text.split(","))

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=TABLES)
    parser.add_argument("--scale", type=float, default=1, help="scale factor (default 1)")
    parser.add_argument("--queries", type=names, help="run only these, as in 1,5,14a")
    parser.add_argument("--skip", type=names, default=set(), help="leave these out")
    parser.add_argument("--runs", type=count, default=3, help="warm runs of each query (default 3)")
    parser.add_argument("--threads", type=count, default=os.cpu_count(), help="threads for each engine")
    parser.add_argument("--explain", action="store_true", help="print each query and its plan")
    parser.add_argument("--warehouse", help="keep the tables here between runs of one suite and scale")
    args = parser.parse_args()
    if args.scale <= 0:
        parser.error("--scale must be positive")
    return args


def main() -> int:
    args = parse_arguments()

    def listed(query: Query, names: set[str]) -> bool:
        return query.name in names or str(query.number) in names

    queries = [
        query
        for query in load_queries(args.suite, args.scale)
        if (args.queries is None or listed(query, args.queries)) and not listed(query, args.skip)
    ]
    if not queries:
        sys.exit("no such query")
    outcomes, errors = [], []
    with ExitStack() as stack:
        files = [duckdb_file(args.suite, args.scale, sort=sort) for sort in (False, True)]
        peers = [
            stack.enter_context(duckdb.connect(file, read_only=True, config={"threads": args.threads}))
            for file in files
        ]
        location = [args.warehouse] if args.warehouse else []
        con = stack.enter_context(slicehouse.connect(*location, threads=args.threads))
        con.sql("set enable_result_cache_for_session to off")
        load(con, args.suite, args.scale, queries)
        print("query   rows  first ms slicehouse    DuckDB  speedup", flush=True)
        for query in queries:
            try:
                if args.explain:
                    print(query.redshift)
                    print(con.explain(query.redshift), flush=True)
                outcomes.append(measure(con, peers, args.suite, query, args.runs))
                print(outcomes[-1], flush=True)
            except (slicehouse.Error, duckdb.Error) as error:
                errors.append(query.name)
                source = "DuckDB " if isinstance(error, duckdb.Error) else ""
                message = " ".join(str(error).split())
                print(f"{query.name:>5} FAILED {source}{type(error).__name__}: {message:.300}", flush=True)
    summarize(outcomes, errors)
    return int(bool(errors) or any(outcome.problem for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
