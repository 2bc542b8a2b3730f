"""Writes batches of rows as CSV, JSON or Parquet, for the command line."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any, BinaryIO

import pyarrow as pa

from slicehouse import cells, frames_out

_ROW_GROUP_ROWS = 1 << 20
_ROW_GROUP_BYTES = 128 << 20


def write_csv(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    """Text is always quoted, so that an empty string differs from NULL, which is an empty field."""
    from pyarrow import csv

    schema = pa.schema(
        [field.with_type(pa.string()) if _lacks_text(field.type) else field for field in reader.schema]
    )
    with csv.CSVWriter(file, schema) as writer:
        for batch in reader:
            columns = [_spelled(column) if _lacks_text(column.type) else column for column in batch.columns]
            writer.write(pa.record_batch(columns, schema=schema))


def write_json(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    file.write(b"[")
    for number, row in enumerate(_json_objects(reader)):
        file.write(f"{',' if number else ''}\n{row}".encode())
    file.write(b"\n]\n")


def write_json_lines(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    file.writelines(f"{row}\n".encode() for row in _json_objects(reader))


def write_parquet(reader: pa.RecordBatchReader, file: BinaryIO) -> None:
    from pyarrow import parquet

    schema = frames_out.portable(reader.schema.empty_table()).schema
    with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for group in _row_groups(reader):
            writer.write_table(frames_out.portable(group), row_group_size=group.num_rows)


WRITERS: dict[str, Callable[[pa.RecordBatchReader, BinaryIO], None]] = {
    "csv": write_csv,
    "json": write_json,
    "jsonl": write_json_lines,
    "parquet": write_parquet,
}


def _row_groups(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    batches, rows, size = [], 0, 0
    for batch in reader:
        batches.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= _ROW_GROUP_ROWS or size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(batches)
            batches, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(batches)


def _lacks_text(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_interval(kind)


def _spelled(column: pa.Array[Any]) -> pa.Array[Any]:
    return pa.array(
        [None if value is None else cells.spell(value) for value in cells.values(column)], pa.string()
    )


def _json_objects(reader: pa.RecordBatchReader) -> Iterator[str]:
    keys = [f"{_json_value(name)}: " for name in frames_out.unique(reader.schema.names)]
    for batch in reader:
        for row in zip(*map(cells.values, batch.columns), strict=True):
            yield f"{{{', '.join(key + _json_value(value) for key, value in zip(keys, row, strict=True))}}}"


def _json_value(value: object) -> str:
    """A DECIMAL keeps all its digits. What JSON has no type for, NaN included, is a string."""
    if value is None:
        return "null"
    is_bare = isinstance(value, int | Decimal) or (isinstance(value, float) and math.isfinite(value))
    return cells.spell(value) if is_bare else json.dumps(cells.spell(value), ensure_ascii=False)
