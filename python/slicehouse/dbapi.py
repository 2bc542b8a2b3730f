"""The module globals, type objects and constructors that PEP 249 asks for."""

import datetime
from typing import Final, NamedTuple

apilevel: Final = "2.0"
"""The version of the DB-API."""
threadsafety: Final = 2
"""Threads may share the module and connections, but not cursors."""
paramstyle: Final = "pyformat"
"""Placeholders are `%s` or `%(name)s`. A `?` works too."""

_FIXED_SIZES = {"boolean": 1, "smallint": 2, "integer": 4, "bigint": 8, "real": 4, "double precision": 8}


class Column(NamedTuple):
    """An item of a `description`."""

    name: str
    """The column's name."""
    type_code: str
    """The SQL type, such as `numeric(9,2)`. It equals `STRING`, `BINARY`, `NUMBER` or `DATETIME`."""
    display_size: int | None = None
    """Always None."""
    internal_size: int | None = None
    """The bytes of an integer, a float or a boolean; the most bytes of text or binary data."""
    precision: int | None = None
    """The digits of a DECIMAL."""
    scale: int | None = None
    """The digits of a DECIMAL that follow the point."""
    null_ok: bool | None = None
    """Always None, for unknown."""


def describe(name: str, sql_type: str) -> Column:
    base, _, modifiers = sql_type.partition("(")
    match [int(number) for number in modifiers.partition(")")[0].split(",") if number.isdigit()]:
        case [precision, scale]:
            return Column(name, sql_type, precision=precision, scale=scale)
        case [length]:
            return Column(name, sql_type, internal_size=length)
    return Column(name, sql_type, internal_size=_FIXED_SIZES.get(base))


class TypeObject:
    """Equals the `type_code` of every SQL type in one family."""

    def __init__(self, name: str, *first_words: str) -> None:
        self._name = name
        self._first_words = first_words

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other.replace("(", " ").partition(" ")[0] in self._first_words
        return self is other

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"slicehouse.{self._name}"


STRING: Final = TypeObject("STRING", "character", "unknown")
"""Equals the type codes of CHAR and VARCHAR."""
BINARY: Final = TypeObject("BINARY", "binary", "varbyte")
"""Equals the type code of VARBYTE."""
NUMBER: Final = TypeObject("NUMBER", "smallint", "integer", "bigint", "numeric", "real", "double", "boolean")
"""Equals the type codes of the numbers and of BOOLEAN."""
DATETIME: Final = TypeObject("DATETIME", "date", "time", "timestamp", "interval")
"""Equals the type codes of dates, times, timestamps and intervals."""
ROWID: Final = TypeObject("ROWID")
"""Equals no type code: rows have no visible id."""

Date: Final = datetime.date
"""Makes a DATE parameter: `datetime.date`."""
Time: Final = datetime.time
"""Makes a TIME parameter: `datetime.time`."""
Timestamp: Final = datetime.datetime
"""Makes a TIMESTAMP parameter: `datetime.datetime`."""
Binary: Final = bytes
"""Makes a VARBYTE parameter: `bytes`."""


def DateFromTicks(ticks: float) -> datetime.date:
    """Return the local date at so many seconds after the epoch."""
    return TimestampFromTicks(ticks).date()


def TimeFromTicks(ticks: float) -> datetime.time:
    """Return the local time at so many seconds after the epoch."""
    return TimestampFromTicks(ticks).time()


def TimestampFromTicks(ticks: float) -> datetime.datetime:
    """Return the local date and time at so many seconds after the epoch."""
    return datetime.datetime.fromtimestamp(ticks)
