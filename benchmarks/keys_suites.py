"""The experiments on keys. Each makes its data, prints its tables and returns its verdicts."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import cache, keys_data, keys_stores
from benchmarks.keys_data import GRID_COLUMNS, GRID_VALUES, Source
from benchmarks.keys_stores import BLOCK_ROWS, Options, Stores, check_against_file, rows_read, scalar
from benchmarks.report import Target, Verdict, judge, print_table
from benchmarks.tpc import milliseconds

PAGE_KEY = "pageurl, customerid"
# The skew above which Redshift's manual advises VACUUM REINDEX.
REINDEX_SKEW = 1.4
GROWTH_LOADS = 5


def at_least(check: str, ratio: float, target: float) -> Verdict:
    return Verdict(check, f"{ratio:.2f}x", f"at least {target:g}x", ratio >= target)


def at_most(check: str, ratio: float, target: float) -> Verdict:
    return Verdict(check, f"{ratio:.2f}x", f"at most {target:g}x", ratio <= target)


def holds(check: str, met: bool) -> Verdict:
    return Verdict(check, "yes" if met else "no", "yes", met)


def against_duckdb(check: str, times: dict[str, dict[str, float]], ours: str) -> list[Verdict]:
    """`times` has each store's time for each query."""
    ratios = {
        query: min(peers) / each[ours]
        for query, each in times.items()
        if (peers := [time for label, time in each.items() if label.startswith("duckdb")])
    }
    return [judge(check, ratios, Target(4, on_every_scenario=True))] if ratios else []


def show(title: str, source: Source, header: list[str], rows: list[list[str]]) -> None:
    print_table(f"{title}, {source.rows:,} rows", header, rows)
    print(f"\nData: {source.shape}.", flush=True)


def pageviews(options: Options) -> list[Verdict]:
    source = keys_data.pageviews(options.rows(45_000_000))
    url = keys_data.urls()[1000].as_py()
    queries = {
        "One customer": "select count(distinct pageurl) as n from pageviews where customerid = 31415",
        "One URL": f"select count(distinct customerid) as n from pageviews where pageurl = '{url}'",
    }
    with Stores(source, options) as stores:
        ours = {
            style: stores.add(style, f"diststyle even {style} sortkey({PAGE_KEY})")
            for style in ("compound", "interleaved")
        }
        stores.add_duckdb(None)
        stores.add_duckdb(PAGE_KEY)
        times = {name: stores.time(sql) for name, sql in queries.items()}
        read = {name: [rows_read(con, sql) for con in ours.values()] for name, sql in queries.items()}
    rows = [
        [name, *(f"{count:,}" for count in read[name]), *(f"{time:,.2f}" for time in times[name].values())]
        for name in queries
    ]
    header = ["Filter", *(f"{style}, rows read" for style in ours), *(f"{s}, ms" for s in stores.open)]
    show("Page views", source, header, rows)
    compound, interleaved = read["One customer"]
    return [
        at_least("One customer: rows read, compound / interleaved", compound / max(interleaved, 1), 24),
        *against_duckdb("Page-view filters, interleaved key", times, "interleaved"),
    ]


def columns(options: Options) -> list[Verdict]:
    """Fixing j of k interleaved columns should read N^((k-j)/k) of N blocks. Reported, with no target."""
    source = keys_data.grid(options.rows(45_000_000))
    width, rows = len(GRID_COLUMNS), []
    points = [GRID_VALUES * percent // 100 for percent in (17, 43, 61, 89)]
    with Stores(source, options) as stores:
        con = stores.add("interleaved", f"diststyle even interleaved sortkey({', '.join(GRID_COLUMNS)})")
        slices = scalar(con, "select count(*) from stv_slices")
        blocks = source.rows / BLOCK_ROWS
        for fixed in (1, 2, 4):
            queries = [
                "select count(*) as n from grid where " + " and ".join(f"{name} = {point}" for name in names)
                for names in combinations(GRID_COLUMNS, fixed)
                for point in points
            ]
            check_against_file(con, source, queries[0], options)
            read = statistics.mean(rows_read(con, sql) for sql in queries) / BLOCK_ROWS
            power = (width - fixed) / width
            figures = (read, blocks**power, slices * (blocks / slices) ** power)
            rows.append([str(fixed), *(f"{figure:,.1f}" for figure in figures)])
    header = ["Fixed columns, j", "Mean blocks read", "N^((k-j)/k)", f"The same in each of {slices:g} slices"]
    show(f"Four interleaved columns, N = {blocks:,.0f} blocks", source, header, rows)
    return [
        Verdict(f"Blocks read with {fixed} of 4 columns fixed", read, f"reported beside {ideal}", True)
        for fixed, read, ideal, _ in rows
    ]


def skew(options: Options) -> list[Verdict]:
    source = keys_data.events(options.rows(5_000_000))
    data, size = pq.read_table(source.file()), -(-source.rows // GROWTH_LOADS)
    rows = []
    with keys_stores.connect(None, options.threads) as con:

        def observe(stage: str, loaded: int) -> float:
            worst = scalar(con, "select max(interleaved_skew) from svv_interleaved_columns")
            read = rows_read(con, f"select max(customerid) from events where id = {loaded - size // 2}")
            rows.append([stage, f"{worst:.2f}", f"{read:,}"])
            return worst

        con.sql(f"create table events ({source.columns}) diststyle even interleaved sortkey(id, customerid)")
        for first in range(0, source.rows, size):
            con.register("incoming", data.slice(first, size))
            con.sql("insert into events select * from incoming")
            if first == 0:
                observe("The first load", size)
        con.sql("vacuum events")
        grown = observe(f"{GROWTH_LOADS} loads and VACUUM", source.rows)
        con.sql("vacuum reindex events")
        restored = observe("VACUUM REINDEX", source.rows)
        check_against_file(con, source, "select count(*) as n from events where customerid < 99", options)
    show("A key that only grows", source, ["After", "interleaved_skew", "Rows read for a recent id"], rows)
    return [
        Verdict("Skew after growing loads", f"{grown:.2f}", f"over {REINDEX_SKEW}", grown > REINDEX_SKEW),
        Verdict("Skew after VACUUM REINDEX", f"{restored:.2f}", "at most 1.1", restored <= 1.1),
    ]


def month(options: Options) -> list[Verdict]:
    source = keys_data.sales(options.rows(20_000_000))
    sql = "select sum(amount) as total from sales where sold between '2017-03-01' and '2017-03-31'"
    with Stores(source, options) as stores:
        con = stores.add("sorted", "diststyle even sortkey(sold)")
        check_against_file(con, source, sql, options)
        read = rows_read(con, sql)
    skipped = 1 - read / source.rows
    row = ["March 2017", f"{read / BLOCK_ROWS:,.0f}", f"{source.rows / BLOCK_ROWS:,.0f}", f"{skipped:.2%}"]
    show("One month of five years", source, ["Filter", "Blocks read", "Blocks", "Skipped"], [row])
    return [Verdict("One month of five years: skipped", f"{skipped:.2%}", "at least 98%", skipped >= 0.98)]


def errors(options: Options) -> list[Verdict]:
    source = keys_data.system_errors(options.rows(282_000_000))
    sql = "select created_at, err_code, count(*) as n from system_errors group by created_at, err_code"
    with Stores(source, options) as stores:
        ours = {"no key": stores.add("no key", "diststyle even")}
        ours |= {key: stores.add(key, f"distkey({key}) sortkey({key})") for key in ("err_code", "created_at")}
        # The file is in time order, so DuckDB's table as loaded is its sorted one.
        stores.add_duckdb("created_at")
        times = stores.time(sql)
        one_step = {key: "Steps: one, within each slice" in con.explain(sql) for key, con in ours.items()}
        skews = {key: scalar(con, "select skew_rows from svv_table_info") for key, con in ours.items()}
        advice = "select count(*) from svv_alter_table_recommendations where type = 'diststyle'"
        advised = scalar(ours["err_code"], advice) > 0
    rows = [
        [label, f"{time:,.1f}", "", ""]
        if label not in ours
        else [
            label,
            f"{time:,.1f}",
            "1" if one_step[label] else "2",
            f"{skews[label]:,.2f}" if skews[label] else "",
        ]
        for label, time in times.items()
    ]
    show("System errors", source, ["Key", "Median ms", "Aggregation steps", "skew_rows"], rows)
    return [
        holds("Errors by created_at: one aggregation step", one_step["created_at"]),
        *against_duckdb("Error counts, keyed on created_at", {"count": times}, "created_at"),
        at_least("Errors by err_code: skew_rows", skews["err_code"], 4),
        holds("Errors by err_code: another distribution is advised", advised),
        at_most("Errors by err_code: time / that of no key", times["err_code"] / times["no key"], 1.1),
    ]


def load(options: Options) -> list[Verdict]:
    """Both engines load afresh, each time up to a closed and durable store."""
    source = keys_data.pageviews(options.rows(10_000_000))
    source.file()
    threads = options.threads
    loaders = {
        "slicehouse": partial(keys_stores.load, source, f"diststyle even sortkey({PAGE_KEY})", threads)
    }
    if options.with_duckdb:
        loaders["duckdb"] = partial(keys_stores.load_duckdb, source, PAGE_KEY, threads)
    runs: dict[str, list[float]] = {engine: [] for engine in loaders}
    sizes = {}
    for run in range(options.runs):
        for engine, loader in loaders.items():
            with tempfile.TemporaryDirectory(dir=cache.path(""), prefix="partial-") as scratch:
                runs[engine].append(milliseconds(partial(loader, Path(scratch))))
                sizes[engine] = keys_stores.size_on_disk(Path(scratch))
                if engine == "slicehouse" and run == 0:
                    sql = "select pageurl, sum(customerid + duration) as total from pageviews group by 1"
                    with keys_stores.connect(Path(scratch), threads) as con:
                        check_against_file(con, source, sql, options)
    times = {engine: statistics.median(each) for engine, each in runs.items()}
    rows = [[engine, f"{times[engine]:,.0f}", f"{sizes[engine] / 1e6:,.1f}"] for engine in loaders]
    show(f"Loading page views sorted by ({PAGE_KEY})", source, ["Engine", "Median ms", "MB on disk"], rows)
    if not options.with_duckdb:
        return []
    return [
        judge("COPY into a sorted table", {"time": times["duckdb"] / times["slicehouse"]}, Target(2)),
        judge("Size on disk", {"size": sizes["duckdb"] / sizes["slicehouse"]}, Target(1)),
    ]


SUITES: dict[str, Callable[[Options], list[Verdict]]] = {
    suite.__name__: suite for suite in (pageviews, columns, skew, month, errors, load)
}
