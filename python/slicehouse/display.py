"""Plain-text tables, in the style of psql."""

from __future__ import annotations

import unicodedata
from decimal import Decimal
from typing import Any

import pyarrow as pa

_MAX_ROWS = 20
_MAX_CELL = 120


def format_table(table: pa.Table) -> str:
    """Show the first rows, and how many there are in all."""
    head = table.slice(0, _MAX_ROWS)
    columns = [_column(name, values) for name, values in zip(head.column_names, head.columns, strict=True)]
    header, *rows = (" | ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    rule = "-+-".join("-" * _width(column[0]) for column in columns)
    count = f"{table.num_rows:,} row{'' if table.num_rows == 1 else 's'}"
    if table.num_rows > head.num_rows:
        count += f", first {head.num_rows} shown"
    return "\n".join([header, rule, *rows, f"({count})"])


def _column(name: str, values: pa.ChunkedArray[Any]) -> list[str]:
    kind = values.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    cells = [_one_line(text) for text in (name, *map(_text, values))]
    width = max(map(_width, cells))
    padding = [" " * (width - _width(cell)) for cell in cells]
    return [pad + cell if is_number else cell + pad for cell, pad in zip(cells, padding, strict=True)]


def _text(scalar: pa.Scalar[Any]) -> str:
    try:
        value = scalar.as_py()
    except (OverflowError, ValueError):
        # SQL dates reach beyond Python's years 1 to 9999.
        value = scalar.cast(pa.string()).as_py()
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case bytes():
            return value.hex()
        case Decimal():
            return f"{value:f}"
    return str(value)


def _one_line(text: str) -> str:
    if len(text) > _MAX_CELL:
        text = text[: _MAX_CELL - 3] + "..."
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _width(text: str) -> int:
    """Count terminal cells: two for a wide character, none for a combining one."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
