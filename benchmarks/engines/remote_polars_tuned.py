"""Polars with many requests in flight. By default it reads only a few files at a time."""

import os

from benchmarks.engines import Setup, remote_polars

LIMITS = ("CONCURRENCY_BUDGET", "MAX_CONCURRENT_SCANS", "NUM_READERS_PRE_INIT", "ROW_GROUP_PREFETCH_SIZE")


class Runner(remote_polars.Runner):
    def __init__(self, setup: Setup) -> None:
        os.environ.update({f"POLARS_{limit}": "256" for limit in LIMITS})
        super().__init__(setup)
