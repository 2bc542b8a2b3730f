"""slicehouse, with its default settings."""

import pyarrow as pa

from benchmarks import warehouse
from benchmarks.engines import Setup, Tables
from benchmarks.scenarios import Scenario, quote


def load(setup: Setup, sort_key: str | None) -> None:
    keys = "distkey (user_id)" + (f" sortkey ({sort_key})" if sort_key else "")
    with warehouse.connect(setup.dataset, setup.threads, setup.store / "calls.wh") as con:
        warehouse.run_all(con, warehouse.setup(setup.dataset) + warehouse.load(setup.dataset, "calls", keys))


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._hot = setup.store is not None
        self._con = warehouse.connect(setup.dataset, setup.threads, setup.store and setup.store / "calls.wh")
        if not self._hot:
            warehouse.run_all(self._con, warehouse.setup(setup.dataset))

    def run(self, scenario: Scenario) -> pa.Table:
        return self._con.sql(warehouse.query(scenario, hot=self._hot)).to_arrow()


class Database:
    def __init__(self, tables: Tables) -> None:
        self.con = warehouse.connect_uncached(tables.store, threads=tables.threads)
        if tables.files:
            self.con.sql("create external schema lake from data catalog database 'lake' iam_role default")
        for name, file in tables.files.items():
            self.con.sql(f"create external table lake.{name} stored as parquet location {quote(file)}")
            self.con.sql(f"create view {name} as select * from lake.{name} with no schema binding")

    def ask(self, sql: str) -> pa.Table:
        return self.con.sql(sql).to_arrow()
