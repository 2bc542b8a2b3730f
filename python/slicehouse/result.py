"""The outcome of a statement."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from slicehouse import dbapi, options, plan
from slicehouse.stats import Stats

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    from slicehouse._native import Outcome

Row = tuple[Any, ...]

SHOWN_ROWS = 20
_FETCH_AHEAD = 1024


class Result:
    """The rows of a finished statement. They can be read many times, also after the connection closes.

    It shows as a table in a terminal and in a notebook, iterates over all its rows, and gives them to any
    Arrow consumer through `__arrow_c_stream__`.
    """

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome
        self._position = 0
        self._ahead: list[Row] = []

    @property
    def columns(self) -> list[str]:
        """The column names, which may repeat. Empty for a statement that returns no rows."""
        return self._outcome.columns

    @property
    def types(self) -> list[str]:
        """The columns' SQL types, such as `character varying(20)`."""
        return self._outcome.types

    @property
    def description(self) -> list[dbapi.Column] | None:
        """The columns as PEP 249 describes them, or None for a statement that returns no rows."""
        return list(map(dbapi.describe, self.columns, self.types)) or None

    @property
    def command(self) -> str:
        """The kind of statement, such as `SELECT` or `CREATE TABLE`."""
        return self._outcome.command

    @property
    def rowcount(self) -> int:
        """The number of rows returned or affected."""
        return self._outcome.rowcount

    @property
    def stats(self) -> Stats:
        """The time, files, rows, bytes and cost of the statement."""
        counters: dict[str, Any] = self._outcome.stats
        return Stats(*(counters[field.name] for field in fields(Stats)))

    def to_arrow(self) -> pyarrow.Table:
        """Return all rows as a pyarrow Table, without copying them."""
        import pyarrow

        return pyarrow.RecordBatchReader.from_stream(self._outcome).read_all()

    def to_pandas(self, *, coerce_float: bool = False) -> pandas.DataFrame:
        """Return all rows as a pandas DataFrame. Repeated column names are numbered: `sum`, `sum_1`.

        Args:
            coerce_float: Give DECIMAL columns as floats, which are quick but may round, not as `Decimal`s.
        """
        from slicehouse import frames_out

        return frames_out.to_pandas(self.to_arrow(), coerce_float)

    def to_polars(self) -> polars.DataFrame:
        """Return all rows as a polars DataFrame. Repeated column names are numbered: `sum`, `sum_1`."""
        from slicehouse import frames_out

        return frames_out.to_polars(self.to_arrow())

    def df(self) -> pandas.DataFrame:
        """Return `to_pandas(coerce_float=True)`, as DuckDB does under this name."""
        return self.to_pandas(coerce_float=True)

    def pl(self) -> polars.DataFrame:
        """Return `to_polars()`, as DuckDB does under this name."""
        return self.to_polars()

    def fetchone(self) -> Row | None:
        """Return the next row, or None after the last."""
        if not self._ahead:
            self._ahead = self._rows(self._position, _FETCH_AHEAD)[::-1]
        if not self._ahead:
            return None
        self._position += 1
        return self._ahead.pop()

    def fetchmany(self, size: int = 1) -> list[Row]:
        """Return the next `size` rows, or as many as are left."""
        rows = self._rows(self._position, options.size("size", size))
        self._skip(len(rows))
        return rows

    def fetchall(self) -> list[Row]:
        """Return the rows that `fetchone` and `fetchmany` have not. Calling it again gives the same rows."""
        return self._rows(self._position, self.rowcount)

    def show(self, max_rows: int | None = SHOWN_ROWS) -> None:
        """Print the first `max_rows` rows as a table. With None, print every row and cut no value short."""
        from slicehouse import display

        print(display.as_text(self, None if max_rows is None else options.size("max_rows", max_rows)))

    def _skip(self, count: int) -> None:
        self._position += count
        self._ahead = []

    def _rows(self, start: int, count: int) -> list[Row]:
        count = min(count, self.rowcount - start)
        return self._outcome.rows(start, count) if count > 0 and self.columns else []

    def __iter__(self) -> Iterator[Row]:
        for start in range(0, self.rowcount if self.columns else 0, _FETCH_AHEAD):
            yield from self._rows(start, _FETCH_AHEAD)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._outcome.__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        from slicehouse import display

        return display.as_text(self, SHOWN_ROWS)

    def _repr_html_(self) -> str | None:
        from slicehouse import display

        return display.as_html(self, SHOWN_ROWS) if self.columns and self.command != "EXPLAIN" else None

    def _repr_svg_(self) -> str | None:
        return plan.from_rows(self).to_svg() if self.command == "EXPLAIN" else None
