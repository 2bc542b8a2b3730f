"""DataFusion, with the small table first in each join: text files give it no row counts to choose by."""

import pyarrow as pa
from datafusion import SessionConfig, SessionContext

from benchmarks.datasets import SCHEMAS
from benchmarks.engines import Setup, Tables
from benchmarks.scenarios import Scenario


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._context = _context(setup.threads)
        for table, schema in SCHEMAS.items():
            name, file = f"external_{table}", str(setup.dataset.file(table))
            if setup.dataset.is_text:
                self._context.register_csv(
                    name, file, schema=schema, has_header=False, delimiter="\t", file_extension=".tsv"
                )
            else:
                self._context.register_parquet(name, file)
        self._context.sql("create table phonebook as select * from external_phonebook").collect()

    def run(self, scenario: Scenario) -> pa.Table:
        query = scenario.sql("external_calls", "phonebook", "external_phonebook", small_first=True)
        return self._context.sql(query).to_arrow_table()


class Database:
    def __init__(self, tables: Tables) -> None:
        self._context = _context(tables.threads)
        for name, file in tables.files.items():
            self._context.register_parquet(name, str(file))

    def ask(self, sql: str) -> pa.Table:
        return self._context.sql(sql).to_arrow_table()


def _context(threads: int) -> SessionContext:
    return SessionContext(SessionConfig().with_target_partitions(threads))
