"""Time the offload scenarios on a Dask cluster of two one-thread workers, and model a large one.

The tables are many hard links to the offload benchmark's files, so they are read from the page cache.
Differing answers end the run with an error. A missed target does so only with --check.
"""

import argparse
import logging
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import slicehouse
from benchmarks import report, warehouse
from benchmarks.arguments import count
from benchmarks.command import run_suites, suite_parser
from benchmarks.datasets import SCHEMAS, Dataset
from benchmarks.report import Verdict
from benchmarks.scenarios import Scenario, quote
from benchmarks.suites import LARGE, SMALL
from benchmarks.writers import ensure_files

WORKERS = 2
MIN_SCALING, MAX_OVERHEAD, MIN_LEAD = 1.7, 1.25, 3
# Enough for a scan of several seconds.
COPIES = {"parquet": 24, "text": 32}
# Dask DataFrame would take minutes for them all.
DATAFRAME_COPIES = 2

MODEL_BYTES = 10e12
MODEL_WORKERS = (20, 200)
MODEL_THREADS = 8
# The most that the executor gives a fragment: where few groups come back, and where its rows all come back.
FRAGMENT_BYTES, SHIPPING_FRAGMENT_BYTES = 8 << 30, 32 << 20


@dataclass(frozen=True)
class Bench:
    client: Client
    arguments: argparse.Namespace

    def dataset(self, kind: str) -> Dataset:
        rows = self.arguments.rows
        dataset = Dataset(rows or SMALL, "text") if kind == "text" else Dataset(rows or LARGE)
        ensure_files(dataset)
        return dataset

    def copies(self, kind: str) -> int:
        return self.arguments.copies or COPIES[kind]

    @property
    def scenarios(self) -> list[Scenario]:
        return [scenario for scenario in Scenario if scenario.number in self.arguments.scenarios]

    def connect(self, workers: int, **options: object) -> slicehouse.Connection:
        """With no workers, scans run in this process."""
        threads = self.arguments.threads
        con = warehouse.connect_uncached(None, nodes=1, threads=threads, fleet=self.client, **options)
        con.sql(f"set spectrum_workers_per_node to {workers}; set spectrum_mb_per_worker to 1")
        return con

    @contextmanager
    def tables(self, dataset: Dataset, copies: int) -> Iterator[tuple[slicehouse.Connection, Path]]:
        """Yield a connection to the scenarios' tables, with so many copies of `calls`, and their folder."""
        with tempfile.TemporaryDirectory(dir=dataset.folder.parent, prefix="partial-") as scratch:
            folder = Path(scratch)
            for table in SCHEMAS:
                (folder / table).mkdir()
                for number in range(copies if table == "calls" else 1):
                    file = dataset.file(table)
                    (folder / table / f"{number:05}{file.suffix}").hardlink_to(file)
            with self.connect(WORKERS, mounts={warehouse.BUCKET: folder}) as con:
                warehouse.run_all(con, warehouse.setup(dataset))
                yield con, folder

    def medians(self, scenario: Scenario, *engines: Callable[[], pa.Table]) -> list[float]:
        """Seconds for each engine, over runs that alternate between them. Every answer is compared."""
        times, want = [[] for _ in engines], None
        for _ in range(self.arguments.runs):
            for engine, own in zip(engines, times, strict=True):
                start = time.perf_counter()
                answer = engine()
                own.append(time.perf_counter() - start)
                got = sorted(zip(*(column.to_pylist() for column in answer.columns), strict=True))
                if got != (want := want or got):
                    raise SystemExit(f"{scenario.label}: the answers differ")
        return [statistics.median(own) for own in times]


def ask(con: slicehouse.Connection, scenario: Scenario, workers: int) -> pa.Table:
    con.sql(f"set spectrum_workers_per_node to {workers}")
    answer = con.sql(warehouse.query(scenario)).to_arrow()
    used = "select count(distinct worker) from svl_s3query where query = pg_last_query_id()"
    if con.sql(used).fetchall() != [(workers,)]:
        raise SystemExit(f"{scenario.label}: it did not run on {workers} workers; give it more --copies")
    return answer


def ask_dataframe(client: Client, folder: Path, is_text: bool, scenario: Scenario) -> pa.Table:
    """Dask DataFrame's best form: it reads two columns, and sums for each phone before it joins."""
    key = "user_id" if scenario is Scenario.PER_USER else "phone"
    columns, phonebook = [key, "duration"], next((folder / "phonebook").iterdir())
    if is_text:
        calls = dd.read_csv(
            str(folder / "calls/*"),
            sep="\t",
            header=None,
            usecols=[SCHEMAS["calls"].names.index(name) for name in columns],
            names=columns,
            engine="pyarrow",
        )
        teams = pd.read_csv(phonebook, sep="\t", names=SCHEMAS["phonebook"].names)
    else:
        # Twice as fast as `read_parquet`, which would decode the dictionary of phones.
        parts = [
            (file, range(start, min(start + 8, groups)))
            for file in (folder / "calls").iterdir()
            for groups in [pq.read_metadata(file).num_row_groups]
            for start in range(0, groups, 8)
        ]

        def read(part: tuple[Path, range]) -> pd.DataFrame:
            file = pq.ParquetFile(part[0], read_dictionary=["phone"])
            return file.read_row_groups(part[1], columns, use_threads=False).to_pandas()

        calls = dd.from_map(read, parts, meta=read((parts[0][0], range(1))).head(0))
        teams = pd.read_parquet(phonebook)
    sums = calls.groupby(key, observed=True)["duration"].sum(split_out=1)
    totals = client.compute(sums).result().reset_index()
    if key == "phone":
        totals = totals.merge(teams, on="phone").groupby("category")["duration"].sum().reset_index()
    return pa.Table.from_pandas(totals, preserve_index=False)


def scaling(kind: str, bench: Bench) -> list[Verdict]:
    dataset, copies = bench.dataset(kind), bench.copies(kind)
    with bench.tables(dataset, 1) as (con, _):
        for scenario in bench.scenarios:
            bench.medians(scenario, *(partial(ask, con, scenario, workers) for workers in (WORKERS, 0)))
    with bench.tables(dataset, copies) as (con, _):
        times = {
            scenario: bench.medians(scenario, *(partial(ask, con, scenario, n) for n in (1, WORKERS, 0)))
            for scenario in bench.scenarios
        }
    size = copies * dataset.file("calls").stat().st_size
    report.print_table(
        f"Scaling on {kind}, {copies * dataset.rows:,} rows, {size / 1e9:.1f} GB",
        ["Median seconds", "One worker", "Two workers", "In process", "One / two", "Two / in process"],
        [
            [s.label, *(f"{t:.2f}" for t in (one, two, local)), f"{one / two:.2f}x", f"{two / local:.2f}x"]
            for s, (one, two, local) in times.items()
        ],
    )
    gain = min(one / two for one, two, _ in times.values())
    loss = max(two / local for _, two, local in times.values())
    return [
        Verdict(f"{kind}: one worker / two", f"{gain:.2f}x", f"at least {MIN_SCALING}x", gain >= MIN_SCALING),
        Verdict(
            f"{kind}: two / in process", f"{loss:.2f}x", f"at most {MAX_OVERHEAD}x", loss <= MAX_OVERHEAD
        ),
    ]


def dataframe(bench: Bench) -> list[Verdict]:
    times = {}
    for kind in COPIES:
        dataset = bench.dataset(kind)
        with bench.tables(dataset, DATAFRAME_COPIES) as (con, folder):
            for scenario in bench.scenarios:
                theirs = partial(ask_dataframe, bench.client, folder, dataset.is_text, scenario)
                label = f"{scenario.label}; {kind}, {DATAFRAME_COPIES * dataset.rows:,} rows"
                times[label] = bench.medians(scenario, partial(ask, con, scenario, WORKERS), theirs)
    report.print_table(
        "Beside Dask DataFrame, on the same two workers",
        ["Median seconds", "slicehouse", "Dask DataFrame", "Theirs / ours"],
        [[label, f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}x"] for label, (a, b) in times.items()],
    )
    lead = min(theirs / ours for ours, theirs in times.values())
    return [Verdict("Dask DataFrame / ours", f"{lead:.1f}x", f"at least {MIN_LEAD}x", lead >= MIN_LEAD)]


def shipped(bench: Bench) -> list[Verdict]:
    dataset, rows = bench.dataset("parquet"), []
    with bench.tables(dataset, 1) as (con, _):
        for scenario in Scenario:
            results = warehouse.run_in_both_modes(con, scenario).values()
            rows.append([scenario.label, *(f"{result.stats.s3_returned_bytes:,}" for result in results)])
    title = f"Bytes sent to the leader, for {dataset.rows:,} rows of Parquet"
    report.print_table(title, ["spectrum_pushdown", "redshift", "full"], rows)
    return []


@dataclass(frozen=True)
class Cost:
    """Of one query. Leader and workers count processor time, and the leader's includes Dask's scheduler."""

    seconds: float
    leader_seconds: float
    worker_seconds: float
    fragments: int
    scanned: int
    replies: int


def cost(client: Client, con: slicehouse.Connection, sql: str, runs: int) -> Cost:
    """The median run's."""
    costs = []
    for _ in range(runs):
        before = sum(client.run(time.process_time).values())
        start = time.process_time()
        stats = con.sql(sql).stats
        busy = time.process_time() - start
        theirs = sum(client.run(time.process_time).values()) - before
        [(fragments,)] = con.sql(f"select sum(fragments) from svl_s3query where query = {stats.query_id}")
        costs.append(
            Cost(
                stats.elapsed_seconds,
                busy,
                theirs,
                fragments,
                stats.s3_scanned_bytes,
                stats.s3_returned_bytes,
            )
        )
    return sorted(costs, key=lambda each: each.seconds)[runs // 2]


def overheads(bench: Bench) -> tuple[float, float]:
    """The seconds of a scan of one tiny fragment, and the leader's for each further fragment."""
    many = 400
    with tempfile.TemporaryDirectory() as folder, bench.connect(WORKERS) as con:
        pq.write_to_dataset(pa.table({"n": range(many), "part": range(many)}), folder, ["part"])
        con.sql("set spectrum_mb_per_worker to 0")
        # Such a window has a fragment for each partition.
        con.sql("create external schema lake from data catalog database 'lake' iam_role default")
        con.sql(
            "create external table lake.t (n bigint) partitioned by (part int) "
            f"stored as parquet location {quote(folder)}; msck repair table lake.t"
        )
        ranked = "select n from lake.t where part < {} qualify rank() over (partition by part order by n) = 1"
        one, all_ = (
            cost(bench.client, con, ranked.format(1), 15),
            cost(bench.client, con, ranked.format(many), bench.arguments.runs),
        )
    return one.seconds, (all_.leader_seconds - one.leader_seconds) / (all_.fragments - one.fragments)


def model(bench: Bench) -> list[Verdict]:
    dataset, runs, copies, listed = bench.dataset("parquet"), bench.arguments.runs, 2, 2000
    fixed, per_fragment = overheads(bench)
    with bench.tables(dataset, listed) as (con, _):
        start = time.perf_counter()
        con.explain(warehouse.query(Scenario.PER_USER))
        per_file = (time.perf_counter() - start) / listed
    cases = [(Scenario.PER_USER, "full"), (Scenario.JOIN, "full"), (Scenario.JOIN, "redshift")]
    with bench.tables(dataset, copies) as (con, _):
        # A million groups make replies large enough to time their merging.
        grouped = "select user_id, duration % 20, sum(duration) from spectrum.calls group by 1, 2"
        merged = cost(bench.client, con, f"select count(*), max(sum) from ({grouped})", runs)
        measured = {}
        for scenario, mode in cases:
            con.sql(f"set spectrum_pushdown to '{mode}'")
            measured[scenario, mode] = cost(
                bench.client, con, warehouse.query(scenario), runs if mode == "full" else 1
            )

    def per_reply_byte(query: Cost) -> float:
        return (query.leader_seconds - query.fragments * per_fragment) / query.replies

    costs = [
        ["A scan of one tiny fragment", f"{fixed * 1e3:.0f} ms"],
        ["Leader and scheduler, for each fragment", f"{per_fragment * 1e3:.1f} ms"],
        ["Leader's planning, for each file and its footer", f"{per_file * 1e3:.2f} ms"],
        ["Leader, for each GB of partial groups merged", f"{per_reply_byte(merged) * 1e9:.1f} s"],
    ]
    rows = []
    for (scenario, mode), query in measured.items():
        label, ships_rows = f"{scenario.label}, {mode}", mode == "redshift"
        per_byte = query.worker_seconds / query.scanned
        costs.append([f"Worker thread, for each GB scanned: {label}", f"{per_byte * 1e9:.2f} s"])
        fragments = math.ceil(MODEL_BYTES / (SHIPPING_FRAGMENT_BYTES if ships_rows else FRAGMENT_BYTES))
        if ships_rows:
            costs.append(["Leader, for each GB of rows joined", f"{per_reply_byte(query) * 1e9:.1f} s"])
            replies = query.replies * MODEL_BYTES / query.scanned
        else:
            # Every fragment meets every group.
            replies = query.replies * fragments / query.fragments
        planning = fixed + per_file * copies * MODEL_BYTES / query.scanned
        dispatch, merging = (
            fragments * per_fragment,
            replies * per_reply_byte(query if ships_rows else merged),
        )
        for workers in MODEL_WORKERS:
            scanning = MODEL_BYTES * per_byte / (workers * MODEL_THREADS)
            total = planning + max(scanning, dispatch + merging)
            leader = "leader: " + ("merging" if merging > dispatch else "fragments")
            limit = "workers" if scanning > dispatch + merging else leader
            times = (f"{seconds:,.0f}" for seconds in (planning, scanning, dispatch, merging, total))
            rows.append([label, str(workers), f"{fragments:,}", f"{replies / 1e9:,.2f}", *times, limit])
    report.print_table("Measured costs, on Parquet", ["Cost", "Time"], costs)
    report.print_table(
        f"A model, not a measurement: seconds to scan 10 TB on workers of {MODEL_THREADS} threads",
        ["Query", "Workers", "Fragments", "Replies, GB", "Plan", "Scan", "Send", "Merge", "Total", "Limit"],
        rows,
    )
    return []


SUITES: dict[str, Callable[[Bench], list[Verdict]]] = {
    "parquet": partial(scaling, "parquet"),
    "text": partial(scaling, "text"),
    "dataframe": dataframe,
    "shipped": shipped,
    "model": model,
}


def main() -> int:
    parser = suite_parser("fleet", __doc__, suites=SUITES)
    parser.set_defaults(threads=WORKERS)
    numbers = [scenario.number for scenario in Scenario]
    parser.add_argument(
        "--scenarios", nargs="+", type=int, choices=numbers, default=[1, 2], help="default: 1 2"
    )
    parser.add_argument("--rows", type=count, help="rows of a file of calls (default: 50M; 10M for text)")
    parser.add_argument("--copies", type=count, help=f"files of calls in a scaling suite (default: {COPIES})")
    arguments = parser.parse_args()
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster) as client,
    ):
        bench = Bench(client, arguments)
        engines = ["slicehouse", "dask", "pandas"]
        return run_suites("The fleet", arguments, engines, lambda suite: SUITES[suite](bench))


if __name__ == "__main__":
    raise SystemExit(main())
