"""Charts of how a hot table is stored. They need matplotlib: `pip install 'slicehouse[plot]'`."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from slicehouse import extras, options, sql_text, units
from slicehouse.errors import ProgrammingError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from slicehouse.connection import Connection
    from slicehouse.parameters import Parameters

__all__ = ["blocks", "skew"]

_INK, _PALE, _ACCENT, _FAINT = "#22629c", "#d5dde5", "#bc4c00", "#59636e"
_WIDTH_INCHES = 7.5


def skew(con: Connection, table: str, *, ax: Axes | None = None) -> Axes:
    """Draw the rows that each slice stores, beside an even share.

    Args:
        con: The connection.
        table: A hot table.
        ax: Where to draw. By default, in a new pyplot figure.
    """
    extras.require("matplotlib", "plot.skew()")
    table_id, style, _ = _find(con, table)
    rows = [
        count
        for (count,) in con.sql("select rows from stv_tbl_perm where id = %s order by slice", [table_id])
    ]
    if style in ("ALL", "AUTO(ALL)"):
        # One copy is stored, and every slice reads it.
        rows = [sum(rows)] * len(rows)
    share = sum(rows) / len(rows)

    ax = _axes(ax, height=3)
    ax.bar(range(len(rows)), rows, color=[_ACCENT if count > 1.5 * share else _INK for count in rows])
    ax.axhline(share, color=_FAINT, linestyle="--", linewidth=1)
    ax.set(xlabel="slice", ylabel="rows")
    ax.locator_params(integer=True)
    ax.yaxis.set_major_formatter("{x:,.0f}")
    _title(
        ax,
        f"{table}, DISTSTYLE {style}",
        f"The fullest slice has {max(rows) / share:.2f} times an even share",
    )
    return ax


def blocks(
    con: Connection, table: str, where: str, parameters: Parameters | None = None, *, ax: Axes | None = None
) -> Axes:
    """Run a filter, and draw which blocks of each slice it read and which the zone maps let it skip.

    The count in the title is the engine's. The blocks are found again from STV_BLOCKLIST, which has no NULL
    counts, fractions of floats or text past 8 bytes; if that marks more than were read, the title says so.

    Args:
        con: The connection.
        table: A hot table.
        where: An SQL condition.
        parameters: The values for its placeholders.
        ax: Where to draw. By default, in a new pyplot figure.
    """
    extras.require("matplotlib", "plot.blocks()")
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    table_id, _, sort_key = _find(con, table)
    condition = sql_text.fragment("where", options.text("where", where))
    slices, read = _read_blocks(con, sql_text.table_name(table), table_id, condition, parameters)
    total, marked = sum(map(len, slices)), sum(map(sum, slices))
    longest = max(map(len, slices))

    ax = _axes(ax, height=1.7 + min(0.25 * len(slices), 4))
    grid = [[*marks, *[float("nan")] * (longest - len(marks))] for marks in slices]
    ax.pcolormesh(
        [edge - 0.5 for edge in range(longest + 1)],
        [edge - 0.5 for edge in range(len(slices) + 1)],
        grid,
        cmap=ListedColormap([_PALE, _INK]),
        vmin=0,
        vmax=1,
        edgecolors="white" if longest <= 150 else "face",
        linewidth=0.5 if longest <= 150 else 0,
        rasterized=longest > 150,
    )
    ax.hlines([row + 0.5 for row in range(len(slices) - 1)], -0.5, longest - 0.5, "white", linewidth=2)
    ax.set(xlabel="block", ylabel="slice", ylim=(len(slices) - 0.5, -0.5))
    ax.locator_params(integer=True, min_n_ticks=1)
    handles = [
        Patch(color=_INK, label="read" if marked == read else "may be read"),
        Patch(color=_PALE, label="skipped"),
    ]
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    summary = f"{read:,} of {units.counted(total, 'block')} read ({read / total:.0%})"
    summary += f", sort key {sort_key}" if sort_key else ", no sort key"
    if marked != read:
        summary += f"; STV_BLOCKLIST narrows them to {marked:,}"
    _title(ax, f"{table} where {' '.join(condition.split())}", summary)
    return ax


def _find(con: Connection, table: str) -> tuple[int, str, str | None]:
    """Return a table's id, distribution and sort key. A scan lets the engine resolve the name."""
    name = sql_text.table_name(options.text("table", table))
    query_id = con.sql(f"explain analyze select * from {name} limit 1").stats.query_id
    found = con.sql(
        """select table_id, diststyle, sortkey1 from svv_table_info
           where table_id in (select tbl from stl_scan where query = %s and perm_table_name = %s)""",
        [query_id, _last_part(name)],
    ).fetchall()
    if len(found) != 1:
        raise ProgrammingError(f"{name} is not a hot table with rows")
    return found[0]


def _last_part(name: str) -> str:
    *_, last = sql_text.tokens(name)
    return (last.text[1:-1].replace('""', '"') if last.kind == "quoted" else last.text).lower()


def _read_blocks(
    con: Connection, name: str, table_id: int, condition: str, parameters: Parameters | None
) -> tuple[list[list[bool]], int]:
    """Return a mark for each block of each slice, and the engine's count of the blocks that it read."""
    from slicehouse import zone_maps

    # Unlike count(*), random() cannot be answered without a scan.
    step = con.explain(
        f"select max(random()) from {name} where {condition}", True, parameters=parameters
    ).root
    while step.inputs:
        step = step.inputs[0]
    details = dict(detail.partition(": ")[::2] for detail in reversed(step.details))
    counted = re.match(r"\d+", details.get("Blocks", ""))
    read = int(counted[0]) if counted else 0

    head = con.sql(f"select * from {name} limit 0")
    fields = dict(zip(head.columns, map(zone_maps.Field, range(len(head.types)), head.types), strict=True))
    may_match = zone_maps.may_match(details.get("Filter", ""), fields)
    zones: dict[tuple[int, int], dict[int, Any]] = defaultdict(dict)
    listing = (
        "select slice, blocknum, col, minvalue, maxvalue from stv_blocklist where tbl = %s order by 1, 2"
    )
    for slice_number, block, column, low, high in con.sql(listing, [table_id]):
        zones[slice_number, block][column] = low, high
    slices: list[list[bool]] = [[] for _ in con.sql("select slice from stv_slices")]
    for (slice_number, _), zone in zones.items():
        slices[slice_number].append(read > 0 and may_match(zone))
    return slices, read


def _axes(ax: Axes | None, height: float) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(_WIDTH_INCHES, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _title(ax: Axes, subject: str, finding: str) -> None:
    subject = subject if len(subject) <= 80 else subject[:77] + "..."
    # Dollar signs in users' text are not mathematics.
    ax.set_title(f"{subject}\n{finding}", loc="left", fontsize=10, parse_math=False)
