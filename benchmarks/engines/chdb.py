"""chDB, with columns declared so that they are Nullable only where the data has NULLs."""

import pyarrow as pa
from chdb.session import Session

from benchmarks.datasets import SQL_COLUMNS, Dataset
from benchmarks.engines import Setup
from benchmarks.scenarios import Scenario, quote

TYPES = {"int": "Int32", "timestamp": "DateTime", "varchar(20)": "String"}


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._session = Session()
        self._session.query(f"set max_threads = {setup.threads}, max_parsing_threads = {setup.threads}")
        self._calls = _scan(setup.dataset, "calls")
        self._external_phonebook = _scan(setup.dataset, "phonebook")
        self._session.query(
            f"create table phonebook engine = Memory as select * from {self._external_phonebook}"
        )

    def run(self, scenario: Scenario) -> pa.Table:
        query = scenario.sql(self._calls, "phonebook", self._external_phonebook)
        return pa.ipc.open_file(self._session.query(query, "Arrow").bytes()).read_all()


def _scan(dataset: Dataset, table: str) -> str:
    wrapper = "Nullable({})" if dataset.null_fraction and table == "calls" else "{}"
    columns = ", ".join(f"{name} {wrapper.format(TYPES[kind])}" for name, kind in SQL_COLUMNS[table].items())
    file_format = "TabSeparated" if dataset.is_text else "Parquet"
    return f"file({quote(dataset.file(table))}, {file_format}, {quote(columns)})"
