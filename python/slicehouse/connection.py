"""Connections to a warehouse."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Self

from slicehouse import errors, extras, frames_in, offload, options, plan, sql_text
from slicehouse._native import Session
from slicehouse.aws import AwsAccess
from slicehouse.cursor import Cursor
from slicehouse.errors import DataError, InterfaceError, OperationalError, ProgrammingError
from slicehouse.offload import Offload
from slicehouse.parameters import Parameters, Template, bind
from slicehouse.plan import Plan
from slicehouse.progress import Meter
from slicehouse.result import Result
from slicehouse.storage_options import parse as parse_storage_options

if TYPE_CHECKING:
    import polars
    import pyarrow


class Connection:
    """A session on a warehouse, made by `connect`. Threads may share it, and then share its transaction.

    Its own methods commit at once unless a transaction is open. As a context manager it closes on exit,
    having committed what its cursors changed if no exception was raised. PEP 249's exception classes are
    also attributes of it.
    """

    Warning = errors.Warning
    Error = errors.Error
    InterfaceError = errors.InterfaceError
    DatabaseError = errors.DatabaseError
    DataError = errors.DataError
    OperationalError = errors.OperationalError
    IntegrityError = errors.IntegrityError
    InternalError = errors.InternalError
    ProgrammingError = errors.ProgrammingError
    NotSupportedError = errors.NotSupportedError

    def __init__(
        self,
        session: Session,
        path: str | None,
        autocommit: bool,
        progress: bool | Callable[[str, int, int], None],
    ) -> None:
        self._session = session
        self._path = path
        self._autocommit = autocommit
        self._progress = progress
        self._snapshots: dict[str, frames_in.Snapshot] = {}
        self._begun_by_cursor = threading.Event()
        self._beginning = threading.Lock()
        # Python need not free objects at exit, and a temporary warehouse must not outlive the process.
        self._close = weakref.finalize(
            self, _close_in_owner, session, os.getpid(), path is not None, self._begun_by_cursor
        )

    def sql(self, query: str, parameters: Parameters | None = None) -> Result:
        """Run a statement or a script now, and return the last statement's result.

        Args:
            query: The SQL.
            parameters: A list for the `%s` or `?` placeholders, or a dict for those like `%(name)s`.
        """
        sql, values = bind(options.text("the query", query), parameters)
        meter = Meter() if self._progress is True else None
        try:
            with _valid_unicode():
                callback = self._progress if callable(self._progress) else meter
                return Result(self._session.execute(sql, values, callback))
        finally:
            if meter:
                meter.clear()
            if self._begun_by_cursor.is_set() and not self.in_transaction:
                self._begun_by_cursor.clear()

    def execute(self, query: str, parameters: Parameters | None = None) -> Result:
        """Do as `sql` does, under the name that DuckDB and sqlite3 use."""
        return self.sql(query, parameters)

    def executemany(self, query: str, rows: Iterable[Parameters]) -> Result:
        """Run a statement for each row of parameters: for all or none. INSERT ... VALUES becomes one load."""
        return self._prepare_many(query, rows)()

    def stream(
        self, query: str, parameters: Parameters | None = None, *, batch_rows: int | None = None
    ) -> pyarrow.RecordBatchReader:
        """Start a query and return its rows in batches, in bounded memory. Dropping the reader stops it.

        Args:
            query: The SQL.
            parameters: As for `sql`.
            batch_rows: The rows in each batch but the last. By default, batches come as they are made.
        """
        from slicehouse import streaming

        size = None if batch_rows is None else options.size("batch_rows", batch_rows, least=1)
        with _valid_unicode():
            stream = self._session.stream(*bind(options.text("the query", query), parameters))
        return streaming.reader(stream, size, self)

    def lazy(self, source: str, parameters: Parameters | None = None) -> polars.LazyFrame:
        """Return a polars LazyFrame that pushes down columns, filters and limits, and reads on `collect`.

        Args:
            source: The name of a table or view, or a query.
            parameters: As for `sql`.
        """
        extras.require("polars", "lazy()")
        from slicehouse import lazy

        return lazy.scan(self, options.text("source", source), parameters)

    def explain(self, query: str, analyze: bool = False, *, parameters: Parameters | None = None) -> Plan:
        """Return the plan of `query`. With `analyze`, run the query too and show what was counted."""
        # In a script, the statements after the first would be run for real.
        if len(sql_text.statements(options.text("the query", query))) > 1:
            raise ProgrammingError("explain takes one statement, not a script")
        return plan.from_rows(self.sql(f"EXPLAIN {'ANALYZE ' if analyze else ''}{query}", parameters))

    def register(self, name: str, frame: object) -> None:
        """Make data a read-only table of this connection, without a copy where the types allow.

        Args:
            name: The table's name. It hides any stored table of that name.
            frame: A pandas or polars frame or series, a dict of columns, or anything that has
                `__arrow_c_stream__`. A pandas index counts if it is named.
        """
        options.text("the table name", name)
        with _valid_unicode():
            snapshot = frames_in.snapshot(frame)
            self._session.register(name, snapshot.stream)
        self._snapshots[name.lower()] = snapshot

    def unregister(self, name: str) -> None:
        """Remove a table made by `register`."""
        with _valid_unicode():
            self._session.unregister(options.text("the table name", name))
        self._snapshots.pop(name.lower(), None)

    def offload(
        self,
        table: str,
        *,
        where: str,
        to: str | os.PathLike[str],
        partition_by: str | Sequence[str] = (),
        parameters: Parameters | None = None,
    ) -> Offload:
        """Move rows of a hot table to sorted Parquet files, and keep a view over both halves.

        It can be run again and again. If interrupted, it neither loses nor doubles a row.

        Args:
            table: The hot table.
            where: The SQL condition that picks the rows; `"true"` for all.
            to: The URL or path of a folder.
            partition_by: Columns, or SQL such as `"extract(year from day) as year"`.
            parameters: The values for the placeholders in `where`.
        """
        [row] = self.sql(offload.statement(table, where, to, partition_by), parameters)
        return Offload(*row)

    def cursor(self) -> Cursor:
        """Return a PEP 249 cursor."""
        if self.closed:
            raise InterfaceError("the connection is closed")
        return Cursor(self)

    @property
    def autocommit(self) -> bool:
        """Whether cursors commit each statement. It can be set, but not while a transaction is open."""
        return self._autocommit

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        if options.flag("autocommit", value) != self._autocommit and self.in_transaction:
            raise ProgrammingError("autocommit cannot change inside a transaction: commit or roll back first")
        self._autocommit = value

    @property
    def in_transaction(self) -> bool:
        """Whether a transaction is open."""
        return not self.closed and self._session.in_transaction

    def begin(self) -> None:
        """Open a transaction, unless one is open."""
        self.sql("BEGIN")

    def commit(self) -> None:
        """Commit the open transaction, if any. Raise OperationalError if an error had aborted it."""
        if self.sql("COMMIT").command == "ROLLBACK":
            raise OperationalError("nothing was committed: an earlier error had aborted the transaction")

    def rollback(self) -> None:
        """Discard the open transaction, if any."""
        self.sql("ROLLBACK")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run a `with` block as one transaction: commit at its end, or roll back on an exception."""
        if self.in_transaction:
            raise ProgrammingError("a transaction is already open, and they do not nest")
        self.begin()
        try:
            yield
        except BaseException:
            if self.in_transaction:
                self.rollback()
            raise
        self.commit()

    def cancel(self) -> None:
        """Stop the statements that other threads are running here. Each raises OperationalError."""
        self._session.cancel()

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return not self._close.alive

    def close(self) -> None:
        """End the session, discarding an open transaction. A temporary warehouse is removed."""
        self._close()
        self._snapshots.clear()

    def _prepare_many(self, query: str, rows: Iterable[Parameters]) -> Callable[[], Result]:
        template = Template(options.text("the query", query))
        if not isinstance(rows, Iterable) or isinstance(rows, Mapping):
            raise ProgrammingError(f"executemany takes a list of rows, not {type(rows).__name__}")
        encoded = list(map(template.encode, rows))

        def run() -> Result:
            with _valid_unicode():
                return Result(self._session.execute_many(template.sql, encoded))

        return run

    def _for_cursor(self, query: str, run: Callable[[], Result]) -> Result:
        """Run a cursor's statement, first opening the transaction that PEP 249 implies.

        Reads open none, so that `pandas.read_sql`, which never commits, leaves the connection as it was.
        """
        if self._autocommit or not sql_text.needs_transaction(options.text("the query", query)):
            return run()
        with self._beginning:
            if self.in_transaction:
                return run()
            self.begin()
            self._begun_by_cursor.set()
            try:
                return run()
            except BaseException as error:
                # The transaction holds nothing else, so there is no need to leave it aborted.
                self.rollback()
                # VACUUM and changes to external tables refuse one, and only the core can tell them all.
                if "inside a transaction block" not in str(error) or len(sql_text.statements(query)) > 1:
                    raise
            return run()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            if self._begun_by_cursor.is_set() and not self.closed:
                (self.rollback if kind else self.commit)()
        finally:
            self.close()

    def __repr__(self) -> str:
        place = "a temporary warehouse" if self._path is None else repr(self._path)
        return f"<slicehouse.Connection to {place}{', closed' if self.closed else ''}>"


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    nodes: int | None = None,
    slices_per_node: int | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    read_only: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    mounts: Mapping[str, str | os.PathLike[str]] | None = None,
    catalog: Literal["glue"] | None = None,
    autocommit: bool = False,
    progress: bool | Callable[[str, int, int], None] = True,
    fleet: object | None = None,
) -> Connection:
    """Open a warehouse, creating it if need be.

    Args:
        path: The warehouse's folder. Without one, or with `":memory:"`, the warehouse is temporary.
        nodes: The number of logical nodes, fixed when the warehouse is created.
        slices_per_node: The number of slices on each node, fixed likewise.
        threads: The number of threads that run queries.
        memory_limit: Bytes, or a size such as `"4GB"` (powers of 1000) or `"4GiB"` (powers of 1024).
        read_only: Refuse statements that change the warehouse.
        storage_options: Credentials and endpoints of object stores. What they leave open comes from the
            usual variables and profiles.
        mounts: Local folders that stand in for URLs, such as `{"s3://bucket": "./fixtures"}`. A mount of
            `"s3://"` has a subfolder for each bucket.
        catalog: `"glue"` keeps new external schemas in AWS Glue, and not in the warehouse.
        autocommit: Have cursors commit each statement, as `Connection.sql` does.
        progress: Whether long statements show a bar in a terminal or a notebook; or a function to call
            instead, with the stage, the work done and the work in all (0 if unknown).
        fleet: A `dask.distributed.Client`, on whose workers large scans then run.
    """
    options.flag("autocommit", autocommit)
    if not callable(progress):
        options.flag("progress", progress)
    folder = None if path in (None, ":memory:") else options.folder("path", path)
    session = open_session(
        folder,
        nodes=nodes,
        slices_per_node=slices_per_node,
        threads=threads,
        memory_limit=memory_limit,
        read_only=read_only,
        storage_options=storage_options,
        mounts=mounts,
        catalog=catalog,
        fleet=fleet,
    )
    return Connection(session, folder, autocommit, progress)


def open_session(
    folder: str | None,
    *,
    nodes: object,
    slices_per_node: object,
    threads: object,
    memory_limit: object,
    read_only: object,
    storage_options: Mapping[str, Any] | None,
    mounts: object,
    catalog: object,
    fleet: object = None,
    durable: bool = True,
) -> Session:
    """Check the options of `connect`, and open the core's session. Only a durable one waits for the disk."""
    if catalog not in (None, "glue"):
        raise ProgrammingError(f"catalog must be None or 'glue', not {catalog!r}")
    access = AwsAccess(parse_storage_options(storage_options))
    glue = None
    if catalog:
        from slicehouse.glue import GlueCatalog

        glue = GlueCatalog(access)
    cluster = None
    if fleet is not None:
        extras.require("distributed", "fleet=")
        from slicehouse.fleet import Fleet

        cluster = Fleet(fleet, storage_options)
    with _valid_unicode():
        return Session(
            folder,
            nodes=options.count("nodes", nodes),
            slices_per_node=options.count("slices_per_node", slices_per_node),
            threads=options.count("threads", threads),
            memory_limit=options.byte_size("memory_limit", memory_limit),
            read_only=options.flag("read_only", read_only),
            mounts=options.mounts(mounts),
            aws=access,
            glue=glue,
            fleet=cluster,
            durable=durable,
        )


def _close_in_owner(session: Session, owner: int, is_stored: bool, begun_by_cursor: threading.Event) -> None:
    # A forked child must not remove its parent's temporary warehouse.
    if os.getpid() != owner:
        return
    session.close()
    if is_stored and begun_by_cursor.is_set():
        message = "a cursor's changes were discarded: call commit(), or connect with autocommit=True"
        warnings.warn(message, errors.Warning, stacklevel=4)


@contextmanager
def _valid_unicode() -> Iterator[None]:
    """Report a lone surrogate, which a Python string may hold and the core's UTF-8 may not."""
    try:
        yield
    except UnicodeEncodeError as error:
        # Not chained: the original holds the whole statement, with any keys written in it.
        raise DataError(f"a string is not valid Unicode at position {error.start}") from None
