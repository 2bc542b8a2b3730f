"""A result as a table: plain text in the style of psql, or HTML."""

from __future__ import annotations

import shutil
import sys
import unicodedata
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import pyarrow as pa

from slicehouse import cells, plan, units

if TYPE_CHECKING:
    from slicehouse.result import Result

_MAX_CELL = 120
# Wide enough for a timestamp with its zone.
_NARROWEST_CUT = 32
_SEPARATOR = " | "
_FAINT = "opacity:0.6"
_COUNTING_COMMANDS = {"INSERT", "UPDATE", "DELETE", "MERGE", "COPY", "UNLOAD"}


@dataclass
class _TextColumn:
    lines: list[str]
    """The name, then the values."""
    is_number: bool = False

    @property
    def width(self) -> int:
        return max(map(_width, self.lines))

    def cut(self, width: int) -> None:
        if not self.is_number:
            self.lines = [_cut(line, width) for line in self.lines]

    def padded(self) -> list[str]:
        width = self.width
        padding = (" " * (width - _width(line)) for line in self.lines)
        return [
            pad + line if self.is_number else line + pad
            for line, pad in zip(self.lines, padding, strict=True)
        ]


def as_text(result: Result, max_rows: int | None) -> str:
    """Show the first rows, fitted to the terminal if there is one, or all of every row."""
    if not result.columns:
        counted = result.rowcount or result.command in _COUNTING_COMMANDS
        count = f"{units.counted(result.rowcount, 'row')}; " if counted else ""
        return f"{result.command} ({count}{result.stats})".lstrip()
    if result.command == "EXPLAIN":
        return "\n".join(map(cells.printable, plan.from_rows(result).split("\n")))

    head = result.to_arrow().slice(0, max_rows)
    columns = [
        _TextColumn(
            [cells.printable(cells.spell(value)) for value in (name, *cells.values(column))],
            _is_number(column.type),
        )
        for name, column in zip(head.column_names, head.columns, strict=True)
    ]
    hidden = 0 if max_rows is None else _fit(columns, _terminal_width())
    header, *rows = (
        _SEPARATOR.join(row).rstrip() for row in zip(*map(_TextColumn.padded, columns), strict=True)
    )
    rule = "-+-".join("-" * column.width for column in columns)
    return "\n".join([header, rule, *rows, f"({_footer(result, head.num_rows, hidden)})"])


def as_html(result: Result, max_rows: int) -> str:
    """Show the first rows. Colours are left to the notebook's theme."""
    head = result.to_arrow().slice(0, max_rows)
    sides = ("right" if _is_number(kind) else "left" for kind in head.schema.types)
    styles = [f"text-align:{side};padding:0.3em 0.7em" for side in sides]
    header = "".join(
        f'<th style="{style}">{_html_text(name)}<br>'
        f'<small style="font-weight:normal;{_FAINT}">{escape(sql_type)}</small></th>'
        for name, sql_type, style in zip(result.columns, result.types, styles, strict=True)
    )
    body = "".join(
        f"<tr>{''.join(map(_html_cell, row, styles))}</tr>\n"
        for row in zip(*map(cells.values, head.columns), strict=True)
    )
    # Without these classes, a notebook typesets whatever lies between two dollar signs as mathematics.
    return (
        '<div class="slicehouse tex2jax_ignore mathjax_ignore" style="overflow-x:auto">\n'
        '<table style="margin:0;font-variant-numeric:tabular-nums">\n'
        f"<thead><tr>{header}</tr></thead>\n<tbody>\n{body}</tbody>\n</table>\n"
        f'<small style="{_FAINT}">{escape(_footer(result, head.num_rows))}</small>\n</div>'
    )


def _html_cell(value: object, style: str) -> str:
    if value is None:
        return f'<td style="{style};{_FAINT}"><i>NULL</i></td>'
    return f'<td style="{style};white-space:pre-wrap">{_html_text(cells.spell(value))}</td>'


def _html_text(text: str) -> str:
    return escape(cells.printable(cells.shorten(text, _MAX_CELL)))


def _footer(result: Result, shown_rows: int, hidden_columns: int = 0) -> str:
    parts = [units.counted(result.rowcount, "row")]
    if shown_rows < result.rowcount:
        parts.append(f"first {shown_rows:,} shown")
    if hidden_columns:
        parts.append(f"{units.counted(hidden_columns, 'column')} hidden")
    return f"{', '.join(parts)}; {result.stats}"


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _terminal_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout and sys.stdout.isatty() else sys.maxsize


def _fit(columns: list[_TextColumn], room: int) -> int:
    """Cut long values, then replace the middle columns by dots. Return how many were replaced."""

    def excess() -> int:
        return sum(column.width + len(_SEPARATOR) for column in columns) - len(_SEPARATOR) - room

    for column in columns:
        column.cut(_MAX_CELL)
    for column in sorted(columns, key=lambda column: -column.width):
        if excess() > 0:
            column.cut(max(column.width - excess(), _NARROWEST_CUT))
    if excess() <= 0 or len(columns) <= 2:
        return 0

    dots, count = _TextColumn(["..."] * len(columns[0].lines)), len(columns)
    room -= dots.width + len(_SEPARATOR)
    while excess() > 0 and len(columns) > 2:
        del columns[len(columns) // 2]
    hidden = count - len(columns)
    columns.insert((len(columns) + 1) // 2, dots)
    return hidden


def _cut(text: str, width: int) -> str:
    if len(text) <= width and _width(text) <= width:
        return text
    text = text[: width - 3]
    while _width(text) > width - 3:
        text = text[:-1]
    return text + "..."


def _width(text: str) -> int:
    """Count terminal cells: two for a wide character, none for a combining one."""
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
