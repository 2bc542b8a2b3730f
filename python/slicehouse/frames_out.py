"""Turns the Arrow tables of results into pandas and polars frames."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from slicehouse import extras

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

_MICROSECONDS_PER_DAY = 86_400_000_000
_DAYS_PER_MONTH = 30
_ROWS_PER_THREAD = 250_000


def to_pandas(table: pa.Table, coerce_float: bool) -> pd.DataFrame:
    extras.require("pandas", "to_pandas()")
    import pandas as pd

    table = portable(table)
    if coerce_float:
        table = _converted(table, pa.types.is_decimal, _floats, pa.float64())
    # pyarrow would turn integers with NULLs into floats, which round a BIGINT, and booleans into objects.
    nullable: dict[pa.DataType, pd.api.extensions.ExtensionDtype] = {
        pa.bool_(): pd.BooleanDtype(),
        pa.int16(): pd.Int16Dtype(),
        pa.int32(): pd.Int32Dtype(),
        pa.int64(): pd.Int64Dtype(),
    }
    masked = {
        position: name
        for position, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True))
        if column.null_count and column.type in nullable
    }
    frame: pd.DataFrame = table.drop_columns(list(masked.values())).to_pandas(date_as_object=False)
    for position, name in masked.items():
        frame.insert(position, name, table[name].to_pandas(types_mapper=nullable.get))
    return frame


def to_polars(table: pa.Table) -> pl.DataFrame:
    extras.require("polars", "to_polars()")
    import polars as pl

    def convert(part: pa.Table) -> pl.DataFrame:
        # A reader, unlike a table, is taken batch by batch, with no copy to join them.
        return pl.DataFrame(part.to_reader())

    table = portable(table)
    threads = min(pl.thread_pool_size(), table.num_rows // _ROWS_PER_THREAD)
    if threads < 2 or pa.string() not in table.schema.types:
        return convert(table)
    # Only text takes work, since polars has another layout for it, and polars does that work on one thread.
    size = -(-table.num_rows // threads)
    with ThreadPoolExecutor(threads) as pool:
        parts = pool.map(convert, (table.slice(start, size) for start in range(0, table.num_rows, size)))
        return pl.concat(parts, rechunk=False)


def portable(table: pa.Table) -> pa.Table:
    """Number repeated names and turn intervals into durations, since frames and Parquet have neither."""
    table = _converted(table, pa.types.is_interval, _durations, pa.duration("us"))
    return table.rename_columns(unique(table.column_names))


def unique(names: list[str]) -> list[str]:
    """Number the repeats: `sum`, `sum_1`."""
    taken = set(names)
    numbered: dict[str, None] = {}
    for name in names:
        candidate, number = name, 0
        while candidate in numbered or (number and candidate in taken):
            number += 1
            candidate = f"{name}_{number}"
        numbered[candidate] = None
    return list(numbered)


def _converted(
    table: pa.Table,
    applies: Callable[[pa.DataType], bool],
    convert: Callable[[pa.Array[Any]], pa.Array[Any]],
    kind: Any,
) -> pa.Table:
    for position, field in enumerate(table.schema):
        if applies(field.type):
            chunks = list(map(convert, table.column(position).chunks))
            table = table.set_column(position, field.name, pa.chunked_array(chunks, kind))
    return table


def _floats(decimals: pa.Array[Any]) -> pa.Array[Any]:
    """Divide by the power of ten. Arrow's cast multiplies by its inverse, and gives 19.990000000000002."""
    import pyarrow.compute as pc

    unscaled = decimals.view(pa.decimal128(decimals.type.precision, 0)).cast(pa.float64())
    return pc.divide(unscaled, 10.0**decimals.type.scale)


def _durations(intervals: pa.Array[Any]) -> pa.Array[Any]:
    """Count 30 days to a month, as SQL does when it compares intervals."""
    import pyarrow.compute as pc

    def field(kind: pa.DataType, index: int) -> Any:
        # Arrow has no accessors for the 4 bytes of months, 4 of days and 8 of nanoseconds.
        count, (validity, data) = 128 // kind.bit_width, intervals.buffers()
        buffers: list[Any] = [None, data]
        words = pa.Array.from_buffers(kind, count * (intervals.offset + len(intervals)), buffers)
        rows: Any = pa.Array.from_buffers(
            pa.list_(kind, count), len(intervals), [validity], offset=intervals.offset, children=[words]
        )
        return pc.list_element(rows, index).cast(pa.int64())

    days = pc.add(pc.multiply(field(pa.int32(), 0), _DAYS_PER_MONTH), field(pa.int32(), 1))
    microseconds: pa.Array[Any] = pc.add(
        pc.multiply_checked(days, _MICROSECONDS_PER_DAY), pc.divide(field(pa.int64(), 1), 1000)
    )
    return microseconds.cast(pa.duration("us"))
