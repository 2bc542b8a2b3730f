"""The temporary warehouse behind `slicehouse.sql`."""

import os
import threading

from slicehouse.connection import Connection, connect
from slicehouse.parameters import Parameters
from slicehouse.result import Result

_lock = threading.Lock()
_connection: Connection | None = None


def _forget() -> None:
    """A forked child has none of the threads that its parent's connection, or the lock's holder, ran on."""
    global _lock, _connection
    _lock, _connection = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)


def default_connection() -> Connection:
    """Return the connection behind `sql`. It is made on first use, and again if it was closed."""
    global _connection
    with _lock:
        if _connection is None or _connection.closed:
            _connection = connect()
        return _connection


def sql(query: str, parameters: Parameters | None = None) -> Result:
    """Run SQL on the default connection, for a look at files with no warehouse of one's own."""
    return default_connection().sql(query, parameters)
