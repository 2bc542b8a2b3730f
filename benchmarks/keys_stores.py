"""Loading one table into each engine, and timing a query on several such stores."""

import re
import statistics
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import duckdb
import pyarrow as pa

import slicehouse
from benchmarks import cache, warehouse
from benchmarks.engines import duckdb as duckdb_engine
from benchmarks.keys_data import Source
from benchmarks.scenarios import quote
from benchmarks.tpc import milliseconds

BLOCK_ROWS = 4096
DUCKDB_FILE = "rows.duckdb"

Store = slicehouse.Connection | duckdb.DuckDBPyConnection


@dataclass(frozen=True)
class Options:
    scale: float
    runs: int
    threads: int
    with_duckdb: bool
    reuse_hot: bool

    def rows(self, published: int) -> int:
        return max(BLOCK_ROWS, round(published * self.scale))


def connect(folder: Path | None, threads: int) -> slicehouse.Connection:
    return warehouse.connect_uncached(folder, threads=threads)


def connect_duckdb(folder: Path, threads: int) -> duckdb.DuckDBPyConnection:
    return duckdb_engine.connect(folder / DUCKDB_FILE, threads)


def load(source: Source, attributes: str, threads: int, folder: Path) -> None:
    with connect(folder, threads) as con:
        con.sql(f"create table {source.table} ({source.columns}) {attributes}")
        con.sql(f"copy {source.table} from {quote(source.file())} format as parquet")


def load_duckdb(source: Source, sort_key: str | None, threads: int, folder: Path) -> None:
    order = f"order by {sort_key}" if sort_key else ""
    with connect_duckdb(folder, threads) as con:
        con.execute(f"create table {source.table} as from read_parquet({quote(source.file())}) {order}")
        con.execute("checkpoint")


class Stores(ExitStack):
    """One table under several designs, each loaded into the cache folder and open until exit."""

    def __init__(self, source: Source, options: Options) -> None:
        super().__init__()
        self.source = source
        self.options = options
        self.open: dict[str, Store] = {}

    def _folder_name(self, engine: str, design: str) -> str:
        return "-".join([engine, version(engine), *re.findall(r"\w+", design), self.source.name])

    def add(self, label: str, attributes: str) -> slicehouse.Connection:
        name, threads = self._folder_name("slicehouse", attributes), self.options.threads
        fill = partial(load, self.source, attributes, threads)
        folder = cache.ensure_warehouse(name, fill, reuse=self.options.reuse_hot)
        con = self.open[label] = self.enter_context(connect(folder, threads))
        return con

    def add_duckdb(self, sort_key: str | None) -> None:
        if self.options.with_duckdb:
            name, threads = self._folder_name("duckdb", sort_key or "unsorted"), self.options.threads
            folder = cache.ensure(name, partial(load_duckdb, self.source, sort_key, threads))
            label = "duckdb sorted" if sort_key else "duckdb as loaded"
            self.open[label] = self.enter_context(connect_duckdb(folder, threads))

    def time(self, sql: str) -> dict[str, float]:
        """Compare the answers, then return each store's median milliseconds over alternating runs."""
        compare(sql, {label: ask(store, sql) for label, store in self.open.items()})
        queries = [partial(ask, store, sql) for store in self.open.values()]
        rounds = [[milliseconds(query) for query in queries] for _ in range(self.options.runs)]
        return dict(zip(self.open, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def ask(store: Store, sql: str) -> pa.Table:
    if isinstance(store, slicehouse.Connection):
        return store.sql(sql).to_arrow()
    return store.sql(sql).to_arrow_table()


def compare(sql: str, answers: dict[str, pa.Table]) -> None:
    def in_order(answer: pa.Table) -> pa.Table:
        return answer.sort_by([(name, "ascending") for name in answer.column_names])

    (first, expected), *others = answers.items()
    expected = in_order(expected)
    for label, answer in others:
        if not in_order(answer.cast(expected.schema)).equals(expected):
            raise SystemExit(f"{first} and {label} give different answers to: {sql}")


def check_against_file(con: slicehouse.Connection, source: Source, sql: str, options: Options) -> None:
    """Compare with DuckDB reading the Parquet file, where only our side needs a store."""
    if options.with_duckdb:
        with duckdb.connect(config={"threads": options.threads}) as duck:
            duck.execute("set enable_progress_bar = false")
            duck.read_parquet(str(source.file())).create_view(source.table)
            compare(sql, {"slicehouse": ask(con, sql), "duckdb": ask(duck, sql)})


def scalar(con: slicehouse.Connection, sql: str) -> float:
    [(value,)] = con.sql(sql).fetchall()
    return float(value or 0)


def rows_read(con: slicehouse.Connection, sql: str) -> int:
    con.sql(sql)
    return int(scalar(con, "select sum(rows_pre_filter) from stl_scan where query = pg_last_query_id()"))


def size_on_disk(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
