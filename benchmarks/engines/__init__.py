"""The engines under test. Each is imported only in the process that runs it."""

import importlib
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Protocol

import pyarrow as pa

from benchmarks.datasets import Dataset
from benchmarks.scenarios import Scenario

OURS = "slicehouse"
NAMES = (OURS, "duckdb", "polars", "chdb", "datafusion")


class Runner(Protocol):
    def run(self, scenario: Scenario) -> pa.Table:
        """Plan and run the query. Nothing but metadata may be kept from an external file between runs."""


@dataclass(frozen=True)
class Setup:
    """What an engine's `Runner` is made from. With `store`, `calls` is a hot table in that folder."""

    engine: str
    dataset: Dataset
    threads: int
    store: Path | None = None


class Database(Protocol):
    def ask(self, sql: str) -> pa.Table:
        """Plan and run a statement. Nothing but metadata may be kept from a file between runs."""


@dataclass(frozen=True)
class Tables:
    """What an engine's `Database` is made from: a store of hot tables, or Parquet files by table name."""

    engine: str
    threads: int
    store: Path | None = None
    files: dict[str, Path] = field(default_factory=dict)

    def open(self) -> Database:
        return module(self.engine).Database(self)


def module(engine: str) -> ModuleType:
    """Return the module with the engine's `Runner` and `Database`, and its `load` if it has hot tables."""
    return importlib.import_module(f"{__name__}.{engine}")
