"""slicehouse, with `calls` on the S3 server that the AWS variables name."""

import pyarrow as pa

import slicehouse
from benchmarks import generate, warehouse
from benchmarks.datasets import column_list
from benchmarks.engines import Setup
from benchmarks.remote_files import CALLS_URL
from benchmarks.scenarios import Scenario


def connect(threads: int, partitioning: str = "") -> slicehouse.Connection:
    con = slicehouse.connect(threads=threads)
    statements = [
        "set enable_result_cache_for_session to off",
        "create external schema spectrum from data catalog database 'telecom' "
        "iam_role default create external database if not exists",
        f"create external table spectrum.calls ({column_list('calls')}) {partitioning} "
        f"stored as parquet location '{CALLS_URL}'",
    ]
    warehouse.run_all(con, statements)
    return con


class Runner:
    def __init__(self, setup: Setup) -> None:
        self._con = connect(setup.threads)
        self._con.register("incoming", generate.phonebook(setup.dataset).read_all())
        self._con.sql("create table phonebook as select * from incoming")

    def run(self, scenario: Scenario) -> pa.Table:
        return self._con.sql(warehouse.query(scenario)).to_arrow()
