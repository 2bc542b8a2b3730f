"""The outcome of a statement."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from slicehouse import frames

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    from slicehouse._native import Outcome

_FETCH_AHEAD = 1024


@dataclass(frozen=True)
class Stats:
    """What a statement read, counted as it ran. The `s3_` counters cover local external files too."""

    query_id: int
    """The `query` column of SVL_S3QUERY and SVL_S3QUERY_SUMMARY."""
    elapsed_seconds: float
    files: int
    splits: int
    """The parts of files that were scanned, each as a task of its own."""
    s3_scanned_rows: int
    s3_scanned_bytes: int
    s3_returned_rows: int
    """The rows that the spectrum layer shipped to the slices, after whatever was pushed down to it."""
    s3_returned_bytes: int
    hot_scanned_rows: int


class Result:
    """The rows of a finished statement. They can be read many times, also after the connection closes."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._table: pa.Table | None = None
        self._position = 0
        self._ahead: list[tuple[Any, ...]] = []

    @property
    def columns(self) -> list[str]:
        """The column names, which may repeat. Empty for a statement that is not a query."""
        return self._outcome.columns

    @property
    def rowcount(self) -> int:
        """The number of rows returned or affected."""
        return self._outcome.rowcount

    @property
    def stats(self) -> Stats:
        """The files, rows and bytes that the statement read."""
        counters: dict[str, Any] = self._outcome.stats
        return Stats(*(counters[field.name] for field in fields(Stats)))

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._outcome.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        """Return all rows as a pyarrow Table, without copying them."""
        if self._table is None:
            import pyarrow as pa

            self._table = pa.RecordBatchReader.from_stream(self._outcome).read_all()
        return self._table

    def to_pandas(self) -> pd.DataFrame:
        """Return all rows as a pandas DataFrame. Repeated column names are numbered: `sum`, `sum_1`."""
        return frames.to_pandas(self.to_arrow())

    def to_polars(self) -> pl.DataFrame:
        """Return all rows as a polars DataFrame. Repeated column names are numbered: `sum`, `sum_1`."""
        return frames.to_polars(self.to_arrow())

    def fetchone(self) -> tuple[Any, ...] | None:
        """Return the next row, or None after the last."""
        if not self._ahead:
            self._ahead = frames.to_rows(self.to_arrow().slice(self._position, _FETCH_AHEAD))[::-1]
        if not self._ahead:
            return None
        self._position += 1
        return self._ahead.pop()

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Return the rows that `fetchone` has not returned. Calling it again gives the same rows."""
        return frames.to_rows(self.to_arrow().slice(self._position))

    def __repr__(self) -> str:
        if self.columns:
            from slicehouse.display import format_table

            return format_table(self.to_arrow())
        command = self._outcome.command
        return f"{command} {self.rowcount}" if self.rowcount > 0 else command
