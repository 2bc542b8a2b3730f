"""The temporary warehouse behind `slicehouse.sql`."""

import threading
from collections.abc import Sequence

from slicehouse.connection import Connection, connect
from slicehouse.result import Result

_lock = threading.Lock()
_connection: Connection | None = None


def sql(query: str, parameters: Sequence[object] | None = None) -> Result:
    """Run SQL on a temporary warehouse that is made on first use and lasts until the process ends."""
    global _connection
    with _lock:
        if _connection is None:
            _connection = connect()
    return _connection.sql(query, parameters)
