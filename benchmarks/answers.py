"""Compares answers of millions of rows by checksums, without sorting them."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Checksum:
    """`exact` hashes each row without its doubles; `doubles` are their sums, weighted by those hashes."""

    rows: int
    exact: int | None
    doubles: list[float | None]


def common_types(schema: pa.Schema, *, exact_decimals: bool = True) -> pa.Schema:
    """The types that every engine's answer is cast to, given the reference's."""

    def widen(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
            return pa.int64()
        if pa.types.is_decimal(kind):
            return pa.decimal128(38, kind.scale) if exact_decimals else pa.float64()
        return kind

    return pa.schema((f"c{number}", widen(kind)) for number, kind in enumerate(schema.types))


def checksum(answer: pa.Table, schema: pa.Schema, *, ordered: bool) -> Checksum:
    """Raise `pa.ArrowException` if the answer cannot take these types without loss."""
    # Imported here, so that the other engines' processes do not load DuckDB.
    from benchmarks.engines.duckdb import connect

    rows = answer.rename_columns(schema.names).cast(schema)
    if ordered:
        rows = rows.append_column("place", pa.array(np.arange(len(rows))))
    doubles = [field.name for field in rows.schema if pa.types.is_floating(field.type)]
    exact = [f"{name} is null" if name in doubles else name for name in rows.column_names]
    # Hashed one after another, so that values in the wrong column or row do not cancel out.
    digest = "0"
    for value in exact:
        digest = f"hash(xor({digest}::ubigint, hash({value})))"
    sums = ["sum(digest)", *(f"fsum({name} * (1 + digest % 1000))" for name in doubles)]
    with connect(None, pa.cpu_count()) as con:
        hashed = con.from_arrow(rows).project(f"*, {digest} as digest")
        [(total, *weighted)] = hashed.aggregate(", ".join(sums)).fetchall()
    return Checksum(len(rows), total, weighted)


def difference(got: Checksum, want: Checksum, tolerance: float = 1e-9) -> str | None:
    if got.rows != want.rows:
        return f"{got.rows:,} rows, expected {want.rows:,}"
    if got.exact != want.exact:
        return "other values, or another order"
    for ours, theirs in zip(got.doubles, want.doubles, strict=True):
        if ours != theirs and not math.isclose(ours, theirs, rel_tol=tolerance):
            return f"doubles with a weighted sum of {ours!r}, expected {theirs!r}"
    return None


def is_ordered(sql: str) -> bool:
    _, found, tail = sql.lower().rpartition("order by")
    return bool(found) and tail.count("(") == tail.count(")")
