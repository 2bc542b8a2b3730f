"""Turns what users register into Arrow streams, sharing its memory where the types allow."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from slicehouse.errors import DataError, ProgrammingError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

_CONVERSION_ERRORS = (ValueError, TypeError, OverflowError, NotImplementedError)


@dataclass(frozen=True)
class Snapshot:
    stream: object
    """Has `__arrow_c_stream__`."""
    guard: object = None
    """While this lives, pandas copies a column before it writes to it, which keeps `stream` as it was."""


def snapshot(data: Any) -> Snapshot:
    # A library that was never imported cannot have made the data.
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        frame = data.to_frame() if isinstance(data, pandas.Series) else data
        return Snapshot(_from_pandas(frame), frame.copy(deep=False))
    if polars and isinstance(data, polars.DataFrame | polars.LazyFrame | polars.Series):
        return Snapshot(_from_polars(data.to_frame() if isinstance(data, polars.Series) else data))
    if arrow and isinstance(data, arrow.RecordBatchReader):
        # Read here, so that an error in the reader keeps its class.
        return Snapshot(data.read_all())
    if hasattr(data, "__arrow_c_stream__"):
        return Snapshot(data)
    if isinstance(data, Mapping):
        return Snapshot(_from_columns(data))
    raise ProgrammingError(
        f"cannot register a {type(data).__name__}: pass Arrow, pandas or polars data, or a dict of columns"
    )


def _from_columns(columns: Mapping[object, Any]) -> pa.Table:
    import pyarrow as pa

    try:
        return pa.table({str(name): values for name, values in columns.items()})
    except _CONVERSION_ERRORS as error:
        raise DataError(f"cannot make a table of the dict: {error}") from error


def _from_polars(data: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame:
    import polars as pl

    try:
        frame = data.collect() if isinstance(data, pl.LazyFrame) else data
        for name, dtype in frame.schema.items():
            # polars exports these in forms that are not Arrow's.
            if dtype == pl.Object:
                texts = [None if value is None else str(value) for value in frame[name]]
                frame = frame.with_columns(pl.Series(name, texts, pl.String))
            elif dtype == pl.Null:
                frame = frame.with_columns(frame[name].cast(pl.String))
            elif str(dtype) in ("Int128", "UInt128"):
                frame = frame.with_columns(frame[name].cast(pl.Decimal(38, 0)))
    except pl.exceptions.PolarsError as error:
        raise DataError(f"cannot read the polars {type(data).__name__}: {error}") from error
    return frame


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    import pyarrow as pa

    columns: list[tuple[object, pd.Series[Any] | pd.Index[Any]]] = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    columns += frame.items()
    names, arrays = [], []
    for label, column in columns:
        parts = label if isinstance(label, tuple) else [label]
        names.append("_".join(str(part) for part in parts if part != ""))
        try:
            arrays.append(_from_pandas_column(column))
        except _CONVERSION_ERRORS as error:
            raise DataError(f'cannot convert the pandas column "{names[-1]}": {error}') from error
    return pa.table(arrays, names=names)


def _from_pandas_column(column: pd.Series[Any] | pd.Index[Any]) -> pa.Array[Any] | pa.ChunkedArray[Any]:
    import numpy as np
    import pandas as pd
    import pyarrow as pa

    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes, categories = pd.Categorical(column).codes, _from_pandas_column(dtype.categories)
        if isinstance(categories, pa.ChunkedArray):
            categories = categories.combine_chunks()
        return pa.DictionaryArray.from_arrays(_from_numpy(codes, codes < 0), categories)
    if isinstance(dtype, pd.PeriodDtype | pd.IntervalDtype):
        return _as_text(column)
    if isinstance(dtype, pd.SparseDtype) or pd.api.types.is_object_dtype(dtype):
        return _from_objects(column.astype(object))
    if isinstance(dtype, np.dtype) and dtype.kind in "fMm":
        # NumPy finds NaN and NaT several times faster than pyarrow.
        values = column.to_numpy()
        return _from_numpy(values, np.isnan(values))
    array: pa.Array[Any] | pa.ChunkedArray[Any] = pa.array(column, from_pandas=True)
    return array


def _from_numpy(values: Any, missing: Any) -> pa.Array[Any]:
    import numpy as np
    import pyarrow as pa

    validity = pa.py_buffer(np.packbits(~missing, bitorder="little").data) if missing.any() else None
    native = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    buffers: list[Any] = [validity, pa.py_buffer(native.view(np.uint8).data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(native.dtype), len(values), buffers)


def _from_objects(column: pd.Series[Any] | pd.Index[Any]) -> pa.Array[Any] | pa.ChunkedArray[Any]:
    """Give the values their common type, or else make them text."""
    import pandas as pd
    import pyarrow as pa

    try:
        array = pa.array(column, from_pandas=True)
    except _CONVERSION_ERRORS:
        if pd.api.types.infer_dtype(column) == "integer":
            return pa.array(column, pa.decimal128(38, 0), from_pandas=True)
        return _as_text(column)
    # pyarrow gives every value the kind of the first, which would drop times of day and zones.
    if pa.types.is_date(array.type) or pa.types.is_timestamp(array.type):
        kinds = {
            (hasattr(value, "hour"), getattr(value, "tzinfo", None) is None) for value in column.dropna()
        }
        if len(kinds) > 1:
            return _as_text(column)
    return _as_text(column) if isinstance(array.type, pa.BaseExtensionType) else array


def _as_text(column: pd.Series[Any] | pd.Index[Any]) -> pa.Array[Any] | pa.ChunkedArray[Any]:
    import pyarrow as pa

    texts = [None if missing else str(value) for value, missing in zip(column, column.isna(), strict=True)]
    return pa.array(texts, pa.string())
