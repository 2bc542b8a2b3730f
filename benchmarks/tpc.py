"""TPC-H and TPC-DS, hot or on Parquet, checked against DuckDB and timed beside the peers.

    python -m benchmarks.tpc tpch --scale 3 --place parquet --queries 1,5

Times are medians of warm runs that alternate between the engines. Hot, DuckDB's is the better of two
database files, as loaded and sorted by our sort keys. Peers are timed with their own arithmetic, not the
oracle's. Polars runs the SQL of TPC-H on its streaming engine.
"""

import argparse
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import slicehouse
from benchmarks import answers, cache
from benchmarks.arguments import count
from benchmarks.command import add_record_option, usable_cores
from benchmarks.engines import OURS, Database, Tables
from benchmarks.report import Target, Verdict, describe, judge, record
from benchmarks.scenarios import quote
from benchmarks.tpc_data import duckdb_file, parquet_folder
from benchmarks.tpc_oracle import difference
from benchmarks.tpc_queries import Query, load_queries
from benchmarks.tpc_schema import TABLES, create_table
from benchmarks.warehouse import connect_uncached
from benchmarks.worker import limit_threads

# Polars rounds each product of decimals to the scale of its factors.
POLARS_TOLERANCE = 1e-5

TITLES = {"tpch": "TPC-H", "tpcds": "TPC-DS"}
TARGETS = {
    ("tpch", "DuckDB"): Target(2, floor=0.8),
    ("tpch", "Polars"): Target(1),
    ("tpcds", "DuckDB"): Target(1, floor=0.3),
}

# Each peer's databases. The fastest counts.
Peers = dict[str, list[Database]]


@dataclass(frozen=True)
class Outcome:
    """One query's times in milliseconds, and what was wrong with its answer."""

    name: str
    rows: int
    first: float
    ours: float
    peers: dict[str, float]
    problem: str | None

    def speedup(self, peer: str) -> float:
        return self.peers[peer] / self.ours

    def __str__(self) -> str:
        verdict = f"WRONG {self.problem:.400}" if self.problem else "ok"
        peers = "".join(f" {taken:9.1f} {self.speedup(peer):7.2f}x" for peer, taken in self.peers.items())
        return f"{self.name:>5} {self.rows:6} {self.first:9.1f} {self.ours:10.1f}{peers}  {verdict}"


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def parquet_files(suite: str, scale: float) -> dict[str, Path]:
    return {name: parquet_folder(suite, scale) / f"{name}.parquet" for name in TABLES[suite]}


def open_hot(args: argparse.Namespace) -> tuple[Database, Peers]:
    def load(folder: Path) -> None:
        with connect_uncached(folder, threads=args.threads) as con:
            for name, file in parquet_files(args.suite, args.scale).items():
                con.sql(create_table(name, TABLES[args.suite][name], pq.read_schema(file)))
                con.sql(f"copy {name} from {quote(file)} format as parquet")

    files = [duckdb_file(args.suite, args.scale, sort=sort) for sort in (False, True)]
    store = cache.ensure_warehouse(f"{args.suite}-sf{args.scale:g}-{OURS}", load, reuse=args.reuse_hot)
    peers = {"DuckDB": [Tables("duckdb", args.threads, file).open() for file in files]}
    return Tables(OURS, args.threads, store).open(), peers


def open_parquet(args: argparse.Namespace) -> tuple[Database, Peers]:
    limit_threads(args.threads)
    files = parquet_files(args.suite, args.scale)
    names = ("DuckDB", "Polars") if args.suite == "tpch" else ("DuckDB",)
    peers = {name: [Tables(name.lower(), args.threads, files=files).open()] for name in names}
    return Tables(OURS, args.threads, files=files).open(), peers


def polars_difference(answer: pa.Table, reference: pa.Table) -> str | None:
    schema = answers.common_types(reference.schema, exact_decimals=False)
    got, want = (answers.checksum(table, schema, ordered=False) for table in (answer, reference))
    wrong = answers.difference(got, want, POLARS_TOLERANCE)
    return wrong and f"in Polars: {wrong}"


def measure(ours: Database, peers: Peers, suite: str, query: Query, runs: int) -> Outcome:
    start = time.perf_counter()
    rows = ours.con.sql(query.redshift).fetchall()
    first = (time.perf_counter() - start) * 1000
    problem = difference(peers["DuckDB"][0].con, suite, query, list(rows))
    texts = {"DuckDB": query.duckdb, "Polars": query.polars}
    theirs = [(peer, partial(database.ask, texts[peer])) for peer in peers for database in peers[peer]]
    answered = {peer: ask() for peer, ask in theirs}
    if "Polars" in answered:
        problem = problem or polars_difference(answered["Polars"], answered["DuckDB"])
    engines = [(OURS, partial(ours.ask, query.redshift)), *theirs]
    rounds = [[milliseconds(ask) for _, ask in engines] for _ in range(runs)]
    best: dict[str, float] = {}
    for (name, _), times in zip(engines, zip(*rounds, strict=True), strict=True):
        best[name] = min(best.get(name, math.inf), statistics.median(times))
    return Outcome(query.name, len(rows), first, best.pop(OURS), best, problem)


def summarize(outcomes: list[Outcome], errors: list[str]) -> None:
    right = [outcome for outcome in outcomes if not outcome.problem]
    wrong = [outcome.name for outcome in outcomes if outcome.problem]
    print(f"\n{len(right)} of {len(outcomes) + len(errors)} statements agree with DuckDB")
    for label, names in (("wrong", wrong), ("failed", errors)):
        if names:
            print(f"{label}: {','.join(names)}")
    if not right:
        return
    ours = statistics.geometric_mean(outcome.ours for outcome in right)
    for peer in right[0].peers:
        theirs = statistics.geometric_mean(outcome.peers[peer] for outcome in right)
        print(f"geometric means: slicehouse {ours:.1f} ms, {peer} {theirs:.1f} ms, {theirs / ours:.2f}x")
        worst = sorted((outcome.speedup(peer), outcome.name) for outcome in right)[:5]
        print("lowest speedups:", ", ".join(f"{name} ({speedup:.2f}x)" for speedup, name in worst))
    longest = max(right, key=lambda outcome: outcome.ours)
    print(f"longest: {longest.name} ({longest.ours:.0f} ms)")


def verdicts(outcomes: list[Outcome], peers: Peers, args: argparse.Namespace) -> list[Verdict]:
    title = f"{TITLES[args.suite]} SF{args.scale:g} {'hot' if args.place == 'hot' else 'on Parquet'}"
    right = {f"Q{outcome.name}": outcome for outcome in outcomes if not outcome.problem}
    return [
        judge(
            f"{title}, against {peer}",
            {q: o.speedup(peer) for q, o in right.items()},
            TARGETS[args.suite, peer],
        )
        for peer in peers
        if right
    ]


PLACES = {"hot": open_hot, "parquet": open_parquet}


def parse_arguments() -> argparse.Namespace:
    def names(text: str) -> set[str]:
        return set(text.split(","))

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suite", choices=TABLES)
    parser.add_argument("--scale", type=float, default=1, help="scale factor (default 1)")
    parser.add_argument("--place", choices=PLACES, default="hot", help="where the tables are (default hot)")
    parser.add_argument("--queries", type=names, help="run only these, as in 1,5,14a")
    parser.add_argument("--skip", type=names, default=set(), help="leave these out")
    parser.add_argument("--runs", type=count, default=3, help="warm runs of each query (default 3)")
    parser.add_argument("--threads", type=count, default=usable_cores(), help="threads for each engine")
    parser.add_argument("--explain", action="store_true", help="print each query and its plan")
    parser.add_argument(
        "--reuse-hot", action="store_true", help="keep a warehouse that an earlier build loaded"
    )
    add_record_option(parser)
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
    ours, peers = PLACES[args.place](args)
    print("query   rows  first ms slicehouse" + "".join(f" {peer:>9}  speedup" for peer in peers), flush=True)
    with ours.con:
        for query in queries:
            try:
                if args.explain:
                    print(query.redshift)
                    print(ours.con.explain(query.redshift), flush=True)
                outcomes.append(measure(ours, peers, args.suite, query, args.runs))
                print(outcomes[-1], flush=True)
            except (slicehouse.Error, duckdb.Error) as error:
                errors.append(query.name)
                source = "DuckDB " if isinstance(error, duckdb.Error) else ""
                print(f"{query.name:>5} FAILED {source}{describe(error)}", flush=True)
    summarize(outcomes, errors)
    record(args.record, verdicts(outcomes, peers, args))
    return int(bool(errors) or any(outcome.problem for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
