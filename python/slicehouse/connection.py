"""Connections to a warehouse."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Self

from slicehouse import frames, options
from slicehouse._native import Session
from slicehouse.aws import AwsAccess
from slicehouse.errors import DataError, ProgrammingError
from slicehouse.parameters import encode as encode_parameters
from slicehouse.plan import Plan
from slicehouse.result import Result
from slicehouse.storage_options import parse as parse_storage_options
from slicehouse.unsupported import refuse


class Connection:
    """A session on a warehouse, made by `connect`. As a context manager, it closes on exit."""

    def __init__(self, session: Session) -> None:
        self._session = session
        # Python need not free objects at exit, and a temporary warehouse must not outlive the process.
        weakref.finalize(self, _close_in_owner, session, os.getpid())

    def sql(self, query: str, parameters: Sequence[object] | None = None) -> Result:
        """Run SQL now, with one of `parameters` for each `%s`. A script gives its last statement's result."""
        _check_string("the query", query)
        encoded = None if parameters is None else encode_parameters(parameters)
        with _valid_unicode():
            return Result(self._session.execute(query, encoded))

    def explain(
        self, query: str, analyze: bool = False, *, parameters: Sequence[object] | None = None
    ) -> Plan:
        """Return the plan of `query`. With `analyze`, run the query too and show what was counted."""
        _check_string("the query", query)
        keyword = "EXPLAIN ANALYZE" if analyze else "EXPLAIN"
        return Plan("\n".join(line for (line,) in self.sql(f"{keyword} {query}", parameters).fetchall()))

    def register(self, name: str, frame: object) -> None:
        """Make Arrow, pandas or polars data a table of this connection. A pandas index counts if named."""
        _check_string("the table name", name)
        with _valid_unicode():
            self._session.register(name, frames.to_stream(frame))

    def unregister(self, name: str) -> None:
        """Remove a table made by `register`."""
        _check_string("the table name", name)
        with _valid_unicode():
            self._session.unregister(name)

    def close(self) -> None:
        """End the session, and remove the warehouse if it is temporary. Closing twice does nothing."""
        self._session.close()

    def stream(self, *args: object, **kwargs: object) -> NoReturn:
        """Not supported yet: a query's batches in bounded memory."""
        refuse("Connection.stream()")

    def cursor(self, *args: object, **kwargs: object) -> NoReturn:
        """Not supported yet: a PEP 249 cursor."""
        refuse("Connection.cursor()")

    def offload(self, *args: object, **kwargs: object) -> NoReturn:
        """Not supported yet: moving rows of a hot table to external files."""
        refuse("Connection.offload()")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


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
    catalog: str | None = None,
    fleet: object | None = None,
) -> Connection:
    """Open a warehouse, creating it if need be.

    Args:
        path: The warehouse's folder. Without one, the warehouse is temporary and is removed on close.
        nodes: The number of logical nodes, fixed when the warehouse is created.
        slices_per_node: The number of slices on each node, fixed likewise.
        threads: The number of threads that run queries.
        memory_limit: Bytes, or a size such as "4GB" (powers of 1000) or "4GiB" (powers of 1024).
        read_only: Refuse statements that change the warehouse.
        storage_options: S3 settings: aws_access_key_id, aws_secret_access_key, aws_session_token,
            endpoint_url, region, profile, anonymous, allow_http. What they leave open comes from the
            AWS_* variables and profiles.
        mounts: Local folders that stand in for URLs, such as {"s3://bucket": "./fixtures"}.
        catalog: Not supported yet: "glue". External schemas live in the warehouse's own catalog.
        fleet: Not supported yet: a Dask client that runs external scans.
    """
    if catalog == "glue":
        refuse('catalog="glue"')
    if catalog is not None:
        raise ProgrammingError(f"catalog must be None or 'glue', not {catalog!r}")
    if fleet is not None:
        refuse("fleet= (scans on a Dask cluster)")
    with _valid_unicode():
        session = Session(
            None if path is None else options.folder("path", path),
            nodes=options.count("nodes", nodes),
            slices_per_node=options.count("slices_per_node", slices_per_node),
            threads=options.count("threads", threads),
            memory_limit=options.byte_size("memory_limit", memory_limit),
            read_only=options.flag("read_only", read_only),
            mounts=options.mounts(mounts),
            aws=AwsAccess(parse_storage_options(storage_options)),
        )
    return Connection(session)


def _close_in_owner(session: Session, owner: int) -> None:
    # A forked child must not remove its parent's temporary warehouse.
    if os.getpid() == owner:
        session.close()


def _check_string(what: str, value: object) -> None:
    if not isinstance(value, str):
        raise ProgrammingError(f"{what} must be a string, not {type(value).__name__}")


@contextmanager
def _valid_unicode() -> Iterator[None]:
    """Report a lone surrogate, which a Python string may hold and the core's UTF-8 may not."""
    try:
        yield
    except UnicodeEncodeError as error:
        # Not chained: the original holds the whole statement, with any keys written in it.
        raise DataError(f"a string is not valid Unicode at position {error.start}") from None
