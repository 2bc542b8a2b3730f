"""Polars' streaming engine, through its expression API for the scenarios and its SQL for the rest."""

import polars as pl
import pyarrow as pa

from benchmarks.datasets import SCHEMAS, Dataset
from benchmarks.engines import Setup, Tables
from benchmarks.scenarios import Scenario

# Polars sums Int32 as Int32, which would wrap.
TOTAL = pl.col("duration").cast(pl.Int64).sum()


class Runner:
    def __init__(self, setup: Setup) -> None:
        _check_threads(setup.threads)
        self._calls = _scan(setup.dataset, "calls")
        self._external_phonebook = _scan(setup.dataset, "phonebook")
        self._phonebook = self._external_phonebook.collect().lazy()

    def run(self, scenario: Scenario) -> pa.Table:
        return self._plan(scenario).collect(engine="streaming").to_arrow()

    def _plan(self, scenario: Scenario) -> pl.LazyFrame:
        calls = self._calls
        if scenario is Scenario.PER_USER:
            return calls.group_by("user_id").agg(TOTAL)
        if scenario is Scenario.SUM_THEN_JOIN:
            calls = calls.group_by("phone").agg(TOTAL)
        phonebook = self._external_phonebook if scenario is Scenario.EXTERNAL_JOIN else self._phonebook
        return calls.join(phonebook, on="phone").group_by("category").agg(TOTAL)


class Database:
    def __init__(self, tables: Tables) -> None:
        _check_threads(tables.threads)
        self._frames = {name: pl.scan_parquet(file) for name, file in tables.files.items()}

    def ask(self, sql: str) -> pa.Table:
        return pl.SQLContext(self._frames).execute(sql).collect(engine="streaming").to_arrow()


def _check_threads(threads: int) -> None:
    if pl.thread_pool_size() != threads:
        raise RuntimeError("POLARS_MAX_THREADS must be set before polars is imported")


def _scan(dataset: Dataset, table: str) -> pl.LazyFrame:
    if not dataset.is_text:
        return pl.scan_parquet(dataset.file(table))
    schema = pl.DataFrame(SCHEMAS[table].empty_table()).schema
    return pl.scan_csv(dataset.file(table), schema=schema, separator="\t", has_header=False, quote_char=None)
