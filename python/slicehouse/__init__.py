"""An embedded analytics warehouse with Amazon Redshift's architecture and SQL.

pyarrow, botocore, pandas and polars are imported on first use, so that importing this package is quick.
"""

from slicehouse._native import __version__
from slicehouse.connection import Connection, connect
from slicehouse.default import sql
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
from slicehouse.plan import Plan
from slicehouse.result import Result, Stats
from slicehouse.unsupported import select_object, serve

__all__ = [
    "Connection",
    "DataError",
    "DatabaseError",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "Plan",
    "ProgrammingError",
    "Result",
    "Stats",
    "Warning",
    "__version__",
    "connect",
    "select_object",
    "serve",
    "sql",
]
