"""Conversions between Arrow data and pandas frames, polars frames and Python rows."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from slicehouse.errors import DataError, InterfaceError, ProgrammingError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa


def to_stream(data: Any) -> object:
    """Return `data` as an object with `__arrow_c_stream__`."""
    # A library that was never imported cannot have made the data.
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(data, pandas.DataFrame):
        return _from_pandas(data)
    if polars and isinstance(data, polars.LazyFrame):
        try:
            return data.collect()
        except polars.exceptions.PolarsError as error:
            raise DataError(f"cannot collect the polars LazyFrame: {error}") from error
    if hasattr(data, "__arrow_c_stream__"):
        return data
    raise ProgrammingError(f"cannot register a {type(data).__name__}: pass Arrow, pandas or polars data")


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    import pyarrow as pa

    named_levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    try:
        if named_levels:
            frame = frame.reset_index(level=named_levels)
        return pa.Table.from_pandas(frame, preserve_index=False)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise DataError(f"cannot convert the pandas DataFrame: {'; '.join(map(str, error.args))}") from error


def to_pandas(table: pa.Table) -> pd.DataFrame:
    _require("pandas")
    import pandas as pd
    import pyarrow as pa

    table = table.rename_columns(_unique(table.column_names))
    frame: pd.DataFrame = table.to_pandas(date_as_object=False)
    # pyarrow turns integers with NULLs into floats, which round a BIGINT, and booleans into objects.
    nullable = {
        pa.bool_(): pd.BooleanDtype(),
        pa.int16(): pd.Int16Dtype(),
        pa.int32(): pd.Int32Dtype(),
        pa.int64(): pd.Int64Dtype(),
    }
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and column.type in nullable:
            frame[name] = column.to_pandas(types_mapper=nullable.get)
    return frame


def to_polars(table: pa.Table) -> pl.DataFrame:
    _require("polars")
    import polars as pl

    return pl.DataFrame(table.rename_columns(_unique(table.column_names)))


def to_rows(table: pa.Table) -> list[tuple[Any, ...]]:
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            columns.append(column.to_pylist())
        except (OverflowError, ValueError) as error:
            raise DataError(f'column "{name}" holds a value that Python cannot: {error}') from error
    return list(zip(*columns, strict=True))


def _unique(names: list[str]) -> list[str]:
    """Number the repeats (`sum`, `sum_1`), as frames need distinct column names."""
    taken = set(names)
    unique: dict[str, None] = {}
    for name in names:
        candidate, number = name, 0
        while candidate in unique or (number and candidate in taken):
            number += 1
            candidate = f"{name}_{number}"
        unique[candidate] = None
    return list(unique)


def _require(package: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        raise InterfaceError(f"to_{package}() needs {package}: pip install {package}") from error
