"""An embedded analytics warehouse with Amazon Redshift's architecture and SQL.

pyarrow, botocore and every optional package are imported on first use, so importing this one is quick.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from slicehouse import plot
from slicehouse._native import __version__
from slicehouse.connection import Connection, connect
from slicehouse.cursor import Cursor
from slicehouse.dbapi import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Column,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
    apilevel,
    paramstyle,
    threadsafety,
)
from slicehouse.default import default_connection, sql
from slicehouse.errors import (
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Warning,
)
from slicehouse.offload import Offload
from slicehouse.plan import Plan, Step
from slicehouse.result import Result
from slicehouse.s3_select import select_object
from slicehouse.server import Server, serve
from slicehouse.stats import Stats

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "Column",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "Offload",
    "OperationalError",
    "Plan",
    "ProgrammingError",
    "Result",
    "Server",
    "Stats",
    "Step",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "__version__",
    "apilevel",
    "connect",
    "default_connection",
    "paramstyle",
    "plot",
    "select_object",
    "serve",
    "sql",
    "threadsafety",
]


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Add `%sql` and `%%sql` to IPython, which calls this for `%load_ext slicehouse`."""
    from slicehouse.magics import register

    register(shell)
