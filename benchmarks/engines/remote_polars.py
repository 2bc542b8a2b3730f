"""Polars, with `calls` on the S3 server that the AWS variables name."""

import polars as pl
import pyarrow as pa

from benchmarks import generate
from benchmarks.engines import Setup, polars
from benchmarks.remote_files import CALLS_URL
from benchmarks.scenarios import Scenario


class Runner(polars.Runner):
    def __init__(self, setup: Setup) -> None:
        self._phonebook = pl.DataFrame(generate.phonebook(setup.dataset).read_all()).lazy()

    def run(self, scenario: Scenario) -> pa.Table:
        # A frame that was kept would not list the folder again, and so would miss new files.
        self._calls = pl.scan_parquet(f"{CALLS_URL}*.parquet", credential_provider=None)
        return super().run(scenario)
