"""The OFFLOAD statement and its outcome, for `Connection.offload`."""

from collections.abc import Sequence
from dataclasses import dataclass

from slicehouse import options, sql_text
from slicehouse.errors import ProgrammingError


@dataclass(frozen=True)
class Offload:
    """What one call of `Connection.offload` moved."""

    rows: int
    """The rows that left the hot table."""
    files: int
    """The Parquet files written."""
    bytes: int
    """The size of those files."""
    external_table: str
    """The table over every row offloaded so far."""
    view: str
    """The view over the hot and the cold rows."""


def statement(table: object, where: object, to: object, partition_by: object) -> str:
    name = sql_text.table_name(options.text("table", table))
    folder = options.location("to", to).rstrip("/") + "/"
    sql = f"OFFLOAD {name} TO {sql_text.literal(folder)}"
    keys = [partition_by] if isinstance(partition_by, str) else partition_by
    if not isinstance(keys, Sequence):
        raise ProgrammingError(f"partition_by must be a list of columns, not {type(keys).__name__}")
    if keys:
        sql += f" PARTITION BY ({', '.join(_piece('an item of partition_by', key) for key in keys)})"
    return f"{sql} WHERE {_piece('where', where)}"


def _piece(name: str, value: object) -> str:
    return sql_text.fragment(name, options.text(name, value))
