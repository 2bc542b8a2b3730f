"""Cursors, as PEP 249 has them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from slicehouse import options, sql_text
from slicehouse.errors import InterfaceError, ProgrammingError

if TYPE_CHECKING:
    import pandas

    from slicehouse.connection import Connection
    from slicehouse.dbapi import Column
    from slicehouse.parameters import Parameters
    from slicehouse.result import Result, Row


class Cursor:
    """Runs statements and steps through their rows, made by `Connection.cursor`.

    Unless the connection has `autocommit`, the first statement that changes something opens a transaction,
    which lasts until `Connection.commit` or `rollback`. As a context manager, a cursor closes on exit.
    """

    arraysize: int = 1
    """The number of rows that `fetchmany` returns by default."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._result: Result | None = None
        self._closed = False

    @property
    def connection(self) -> Connection:
        """The connection that made this cursor."""
        return self._connection

    @property
    def result(self) -> Result | None:
        """The whole result of the last statement, with its `stats` and `to_arrow()`."""
        return self._result

    @property
    def description(self) -> list[Column] | None:
        """The columns of the last statement, or None if it returned no rows."""
        return None if self._result is None else self._result.description

    @property
    def rowcount(self) -> int:
        """The rows that the last statement returned or affected; -1 before the first."""
        return -1 if self._result is None else self._result.rowcount

    @property
    def rownumber(self) -> int | None:
        """The number of rows fetched so far, or None if there are none to fetch."""
        return self._result._position if self._result is not None and self._result.columns else None

    def execute(self, operation: str, parameters: Parameters | None = None) -> Self:
        """Run a statement or a script, with `parameters` as for `Connection.sql`."""
        self._reset()
        self._result = self._connection._for_cursor(
            operation, lambda: self._connection.sql(operation, parameters)
        )
        return self

    def executemany(self, operation: str, seq_of_parameters: Iterable[Parameters]) -> Self:
        """Run a statement once for each row of parameters, as `Connection.executemany` does."""
        self._reset()
        run = self._connection._prepare_many(operation, seq_of_parameters)
        self._result = self._connection._for_cursor(operation, run)
        return self

    def fetchone(self) -> Row | None:
        """Return the next row, or None after the last."""
        return self._rows().fetchone()

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """Return the next `size` rows, by default `arraysize`, or as many as are left."""
        return self._rows().fetchmany(self.arraysize if size is None else size)

    def fetchall(self) -> list[Row]:
        """Return the rows that are left."""
        return self.fetchmany(self._rows().rowcount)

    def fetch_dataframe(self, num: int | None = None) -> pandas.DataFrame:
        """Return the next `num` rows, or all that are left, for pandas. The name is redshift_connector's."""
        from slicehouse import frames_out

        result = self._rows()
        table = result.to_arrow().slice(result._position, None if num is None else options.size("num", num))
        frame = frames_out.to_pandas(table, coerce_float=False)
        result._skip(table.num_rows)
        return frame

    def write_dataframe(self, frame: object, table: str) -> None:
        """Append a frame to a table, matching columns by position. The name is redshift_connector's."""
        self._reset()
        source = f"slicehouse_frame_{id(self):x}"
        target = sql_text.table_name(options.text("table", table))
        self._connection.register(source, frame)
        try:
            self.execute(f"INSERT INTO {target} SELECT * FROM {source}")
        finally:
            self._connection.unregister(source)

    def setinputsizes(self, sizes: object) -> None:
        """Do nothing, as PEP 249 allows."""

    def setoutputsize(self, size: object, column: object = None) -> None:
        """Do nothing, as PEP 249 allows."""

    def close(self) -> None:
        """Free the rows and refuse further use. An open transaction stays open."""
        self._closed, self._result = True, None

    def _check_open(self) -> None:
        if self._closed or self._connection.closed:
            raise InterfaceError(f"the {'cursor' if self._closed else 'connection'} is closed")

    def _reset(self) -> None:
        self._check_open()
        self._result = None

    def _rows(self) -> Result:
        self._check_open()
        if self._result is None or not self._result.columns:
            raise ProgrammingError("there are no rows to fetch: the cursor's last statement was not a query")
        return self._result

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row:
        if (row := self.fetchone()) is None:
            raise StopIteration
        return row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
