"""The data sets: what each holds, and where its files are."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from benchmarks import cache

CALLS_SCHEMA = pa.schema(
    {"user_id": pa.int32(), "date_time": pa.timestamp("us"), "phone": pa.string(), "duration": pa.int32()}
)
PHONEBOOK_SCHEMA = pa.schema({"phone": pa.string(), "category": pa.string()})
SCHEMAS = {"calls": CALLS_SCHEMA, "phonebook": PHONEBOOK_SCHEMA}
SQL_COLUMNS = {
    "calls": {"user_id": "int", "date_time": "timestamp", "phone": "varchar(20)", "duration": "int"},
    "phonebook": {"phone": "varchar(20)", "category": "varchar(20)"},
}


@dataclass(frozen=True)
class Dataset:
    """A `calls` file and a `phonebook` file, each in a folder of its own."""

    rows: int
    writer: Literal["snappy", "zstd", "duckdb", "polars", "text"] = "snappy"
    phones: int = 20_000
    zipf_exponent: float = 1
    null_fraction: float = 0

    @property
    def is_text(self) -> bool:
        return self.writer == "text"

    @property
    def name(self) -> str:
        shape = f"phones{self.phones}-zipf{self.zipf_exponent}-nulls{self.null_fraction}"
        return f"{self.writer}-rows{self.rows}-{shape}"

    @property
    def folder(self) -> Path:
        return cache.path(self.name)

    def file(self, table: str) -> Path:
        return self.folder / table / f"{table}.{'tsv' if self.is_text else 'parquet'}"


def column_list(table: str) -> str:
    return ", ".join(f"{name} {sql_type}" for name, sql_type in SQL_COLUMNS[table].items())
