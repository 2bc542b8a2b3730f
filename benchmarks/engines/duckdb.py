"""DuckDB, with cached Parquet footers, and with text columns declared so that nothing is sniffed."""

from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks.datasets import SQL_COLUMNS, Dataset
from benchmarks.engines import Setup, Tables
from benchmarks.scenarios import Scenario, quote


def load(setup: Setup, sort_key: str | None) -> None:
    order = f"order by {sort_key}" if sort_key else ""
    with _connect(setup) as con:
        con.execute(f"create table calls as from {_scan(setup.dataset, 'calls')} {order}")
        con.execute("checkpoint")


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._con = _connect(setup)
        self._calls = "calls" if setup.store else _scan(setup.dataset, "calls")
        self._external_phonebook = _scan(setup.dataset, "phonebook")
        self._con.execute(f"create temp table phonebook as from {self._external_phonebook}")

    def run(self, scenario: Scenario) -> pa.Table:
        query = scenario.sql(self._calls, "phonebook", self._external_phonebook)
        return self._con.sql(query).to_arrow_table()


class Database:
    def __init__(self, tables: Tables) -> None:
        self.con = connect(tables.store, tables.threads)
        for name, file in tables.files.items():
            self.con.execute(f"create view {name} as from read_parquet({quote(file)})")

    def ask(self, sql: str) -> pa.Table:
        rows = self.con.sql(sql)
        return pa.table({}) if rows is None else rows.to_arrow_table()


def connect(file: Path | None, threads: int) -> duckdb.DuckDBPyConnection:
    con = duckdb.connect(
        file or ":memory:", config={"threads": threads, "autoinstall_known_extensions": False}
    )
    con.execute("set enable_progress_bar = false")
    con.execute("set parquet_metadata_cache = true")
    return con


def _connect(setup: Setup) -> duckdb.DuckDBPyConnection:
    return connect(setup.store and setup.store / "calls.duckdb", setup.threads)


def _scan(dataset: Dataset, table: str) -> str:
    file = quote(dataset.file(table))
    if not dataset.is_text:
        return f"read_parquet({file})"
    dialect = "delim = '\t', quote = '', escape = '', header = false, auto_detect = false"
    return f"read_csv({file}, columns = {SQL_COLUMNS[table]}, {dialect})"
