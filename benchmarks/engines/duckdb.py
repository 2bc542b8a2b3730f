"""DuckDB, with cached Parquet footers, and with text columns declared so that nothing is sniffed."""

import duckdb
import pyarrow as pa

from benchmarks.datasets import SQL_COLUMNS, Dataset
from benchmarks.engines import Setup
from benchmarks.scenarios import Scenario, quote


def load(setup: Setup, sort_key: str | None) -> None:
    order = f"order by {sort_key}" if sort_key else ""
    with _connect(setup) as con:
        con.execute(f"create table calls as from {_scan(setup.dataset, 'calls')} {order}")
        con.execute("checkpoint")


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._con = _connect(setup)
        self._con.execute("set parquet_metadata_cache = true")
        self._calls = "calls" if setup.store else _scan(setup.dataset, "calls")
        self._external_phonebook = _scan(setup.dataset, "phonebook")
        self._con.execute(f"create temp table phonebook as from {self._external_phonebook}")

    def run(self, scenario: Scenario) -> pa.Table:
        query = scenario.sql(self._calls, "phonebook", self._external_phonebook)
        return self._con.sql(query).to_arrow_table()


def _connect(setup: Setup) -> duckdb.DuckDBPyConnection:
    database = setup.store / "calls.duckdb" if setup.store else ":memory:"
    con = duckdb.connect(database, config={"threads": setup.threads, "autoinstall_known_extensions": False})
    con.execute("set enable_progress_bar = false")
    return con


def _scan(dataset: Dataset, table: str) -> str:
    file = quote(dataset.file(table))
    if not dataset.is_text:
        return f"read_parquet({file})"
    dialect = "delim = '\t', quote = '', escape = '', header = false, auto_detect = false"
    return f"read_csv({file}, columns = {SQL_COLUMNS[table]}, {dialect})"
