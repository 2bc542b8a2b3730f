"""Values as text, spelled as SQL spells them."""

from __future__ import annotations

import datetime
import math
from decimal import Decimal
from typing import Any

import pyarrow as pa


def values(column: pa.Array[Any] | pa.ChunkedArray[Any]) -> list[object]:
    """Return Python values, with text for the dates beyond Python's years 1 to 9999."""
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):
        return list(column.cast(pa.string()).to_pylist())


def spell(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case bytes():
            return value.hex()
        case Decimal():
            return f"{value:f}"
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
        case pa.MonthDayNano():
            return _interval(*value)
    return str(value)


def printable(text: str) -> str:
    """Escape line breaks, and whatever else could steer a terminal or is not allowed in XML."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def _interval(months: int, days: int, nanoseconds: int) -> str:
    years = int(months / 12)
    counts = {"year": years, "mon": months - 12 * years, "day": days}
    parts = [f"{count} {unit}{'' if count == 1 else 's'}" for unit, count in counts.items() if count]
    if nanoseconds or not parts:
        clock = datetime.datetime.min + datetime.timedelta(microseconds=abs(nanoseconds) // 1000)
        parts.append(f"{'-' if nanoseconds < 0 else ''}{clock.time()}")
    return " ".join(parts)
