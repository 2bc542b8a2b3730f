"""chDB, with columns declared so that they are Nullable only where the data has NULLs."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from chdb.session import Session

from benchmarks.datasets import SQL_COLUMNS, Dataset
from benchmarks.engines import Setup, Tables
from benchmarks.scenarios import Scenario, quote

TYPES = {"int": "Int32", "timestamp": "DateTime", "varchar(20)": "String"}
STANDARD_SQL = "join_use_nulls = 1, group_by_use_nulls = 1, prefer_column_name_to_alias = 1"


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._session = _session(setup.threads)
        self._calls = _scan(setup.dataset, "calls")
        self._external_phonebook = _scan(setup.dataset, "phonebook")
        self._session.query(
            f"create table phonebook engine = Memory as select * from {self._external_phonebook}"
        )

    def run(self, scenario: Scenario) -> pa.Table:
        query = scenario.sql(self._calls, "phonebook", self._external_phonebook)
        return _ask(self._session, query)


class Database:
    def __init__(self, tables: Tables) -> None:
        self._session = _session(tables.threads)
        self._session.query(f"set {STANDARD_SQL}, output_format_arrow_compression_method = 'none'")
        for name, file in tables.files.items():
            scan = f"file({quote(file)}, Parquet, {quote(self._columns(file))})"
            self._session.query(f"create view {name} as select * from {scan}")

    def _columns(self, file: Path) -> str:
        metadata = pq.read_metadata(file)
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        inferred = self.ask(
            f"describe file({quote(file)}) settings schema_inference_make_columns_nullable = 0"
        )
        columns = []
        for number, column in enumerate(inferred.to_pylist()):
            has_nulls = any(group.column(number).statistics.null_count for group in groups)
            columns.append(("{name} Nullable({type})" if has_nulls else "{name} {type}").format(**column))
        return ", ".join(columns)

    def ask(self, sql: str) -> pa.Table:
        return _ask(self._session, sql)


def _session(threads: int) -> Session:
    session = Session()
    session.query(f"set max_threads = {threads}, max_parsing_threads = {threads}")
    return session


def _ask(session: Session, sql: str) -> pa.Table:
    return pa.ipc.open_file(session.query(sql, "Arrow").bytes()).read_all()


def _scan(dataset: Dataset, table: str) -> str:
    wrapper = "Nullable({})" if dataset.null_fraction and table == "calls" else "{}"
    columns = ", ".join(f"{name} {wrapper.format(TYPES[kind])}" for name, kind in SQL_COLUMNS[table].items())
    file_format = "TabSeparated" if dataset.is_text else "Parquet"
    return f"file({quote(dataset.file(table))}, {file_format}, {quote(columns)})"
