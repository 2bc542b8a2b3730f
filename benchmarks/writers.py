"""Writes a data set's files, with each library's default settings."""

from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks import cache, generate
from benchmarks.datasets import Dataset


def ensure_files(dataset: Dataset) -> None:
    def fill(folder: Path) -> None:
        for table, rows in (("calls", generate.calls), ("phonebook", generate.phonebook)):
            file = folder / dataset.file(table).relative_to(dataset.folder)
            file.parent.mkdir()
            _WRITERS[dataset.writer](rows(dataset), str(file))

    cache.ensure(dataset.name, fill)


def _pyarrow(batches: pa.RecordBatchReader, file: str, compression: str) -> None:
    with pyarrow.parquet.ParquetWriter(file, batches.schema, compression=compression) as writer:
        for batch in batches:
            writer.write_batch(batch)


def _duckdb(batches: pa.RecordBatchReader, file: str) -> None:
    import duckdb

    with duckdb.connect() as con:
        con.from_arrow(batches.read_all()).write_parquet(file)


def _polars(batches: pa.RecordBatchReader, file: str) -> None:
    import polars as pl

    pl.DataFrame(batches.read_all()).write_parquet(file)


def _text(batches: pa.RecordBatchReader, file: str) -> None:
    # In seconds, timestamps are written without a fraction.
    schema = pa.schema(
        field.with_type(pa.timestamp("s")) if pa.types.is_timestamp(field.type) else field
        for field in batches.schema
    )
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with pyarrow.csv.CSVWriter(file, schema, write_options=options) as writer:
        for batch in batches:
            writer.write_batch(batch.cast(schema))


_WRITERS = {
    "snappy": partial(_pyarrow, compression="snappy"),
    "zstd": partial(_pyarrow, compression="zstd"),
    "duckdb": _duckdb,
    "polars": _polars,
    "text": _text,
}
